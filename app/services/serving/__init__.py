"""Predictions and actuals, micro-batched and committed in groups."""
