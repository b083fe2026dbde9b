"""Fitting, refitting, promoting and deleting versions."""
