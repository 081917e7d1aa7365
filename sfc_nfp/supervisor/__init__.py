"""Keeps chains right on a running switch. Start at `supervisor.py`."""
