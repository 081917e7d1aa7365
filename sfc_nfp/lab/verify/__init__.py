"""Sends the same traffic through the serial chain and through the plan, and compares."""
