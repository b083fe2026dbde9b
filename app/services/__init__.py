"""One module for each use case. Each owns its transactions, and every way in calls the same ones."""
