"""A real OpenDaylight in the lab."""
