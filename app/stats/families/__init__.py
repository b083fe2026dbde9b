"""The distributions that a response may have."""
