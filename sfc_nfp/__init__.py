"""Runs a serial service chain as the fastest plan that behaves like it, on OVS-DPDK."""
