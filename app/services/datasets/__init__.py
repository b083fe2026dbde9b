"""Storing, reading and deleting datasets."""
