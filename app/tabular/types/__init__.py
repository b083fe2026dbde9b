"""Type inference, and conversion of cells to typed columns."""
