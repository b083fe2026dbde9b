"""Recorded predictions and their actuals."""
