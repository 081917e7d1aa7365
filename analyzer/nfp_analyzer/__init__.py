"""Rule files in, a plan out. Pure functions over frozen data; nothing here talks to a switch."""
