"""OpenDaylight: its RESTCONF client, its planner, and the supervisor that follows it."""
