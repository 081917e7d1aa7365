"""What runs in the Neutron server: the API, the database, and the agents' RPC endpoint."""
