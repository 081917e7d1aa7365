"""Turns a plan into an OpenFlow program. Nothing here sends a message."""
