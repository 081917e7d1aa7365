"""Delivers programs to a running Open vSwitch on this host, and reads back what they count."""
