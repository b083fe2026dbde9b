"""Reading, exporting and pruning recorded predictions."""
