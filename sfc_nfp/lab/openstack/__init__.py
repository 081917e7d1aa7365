"""A real Keystone, Neutron and ML2/OVS on the lab's switches. `cloud` is the way in."""
