"""Aftercast: fit regressions, record every prediction, and score them after the fact."""
