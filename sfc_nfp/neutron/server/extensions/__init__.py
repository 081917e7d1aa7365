"""Neutron finds an API extension by the names of its file and class."""
