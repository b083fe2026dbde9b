"""Penalised curves, level effects and surfaces: the terms `s(...)` of a generalised additive model."""
