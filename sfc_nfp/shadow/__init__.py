"""Compares what the functions of a serial chain do with what its plan would have done."""
