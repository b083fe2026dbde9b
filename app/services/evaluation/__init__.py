"""Comparing versions and formulas on the same rows."""
