"""Connections, transactions, the schema and its migrations."""
