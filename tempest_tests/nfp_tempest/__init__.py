"""A tempest plug-in for networking-sfc with the nfp driver."""
