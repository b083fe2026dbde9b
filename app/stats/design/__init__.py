"""From a table to the design matrix, a chunk at a time."""
