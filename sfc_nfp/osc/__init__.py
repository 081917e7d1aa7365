"""Commands for `openstack sfc`. They need no Neutron package, only the client."""
