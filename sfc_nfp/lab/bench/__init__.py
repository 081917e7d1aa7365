"""Measurements in the lab. docs/performance.md gives the method."""
