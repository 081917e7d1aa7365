"""Runs port chains on a compute host, as an extension of Neutron's Open vSwitch agent."""
