"""Runs port chains on a compute host, as an extension of Neutron's Open vSwitch agent."""

import gc

# Neutron's modules are loaded by now, and stay. One search of them for garbage would stop every
# thread for as long as a change to a chain takes, and loading this package would set one off.
gc.freeze()
