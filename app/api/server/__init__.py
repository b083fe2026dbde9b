"""The extensions of uvicorn's HTTP protocol: timeouts and the fast path."""
