"""Requests and replies, typed."""
