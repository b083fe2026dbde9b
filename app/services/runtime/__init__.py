"""Where work runs: threads, worker processes and Dask."""
