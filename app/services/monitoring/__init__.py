"""Performance, drift and concerns."""
