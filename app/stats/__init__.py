"""Regression, metrics and drift, on NumPy and SciPy alone."""
