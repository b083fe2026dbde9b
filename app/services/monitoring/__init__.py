"""Performance, drift and evaluations."""
