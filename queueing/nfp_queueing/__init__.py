"""Queue models and sizing. Knows nothing of packets."""
