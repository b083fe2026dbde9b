"""The one store of ledgers' summaries: in memory, and in the database for other replicas and the next start."""
