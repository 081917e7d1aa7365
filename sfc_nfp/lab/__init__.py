"""Builds any chain on one machine, out of real programs in private network namespaces."""
