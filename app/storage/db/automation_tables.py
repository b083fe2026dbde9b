"""The tables of policies, background jobs and webhooks, in the conventions of `tables`."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Table, Text

from app.storage.db.tables import Name, _id, _key, _model_id, _required, metadata

policies = Table("policies", metadata, _model_id(), _required("policy", Text))

# `holder` is the process that last claimed the job. Until `held_until` it runs or rests, and none may claim it.
jobs = Table(
    "jobs",
    metadata,
    _model_id(),
    _key("kind", Name),
    _required("claim"),
    _required("holder"),
    _required("held_until"),
    _required("seen"),
    Column("due_at", BigInteger),
    _required("state", Text),
    sqlite_with_rowid=False,
)

# The secret is kept as it is, since signing needs it.
webhooks = Table(
    "webhooks",
    metadata,
    _id(),
    _required("url", Text),
    _required("secret", Text),
    _required("types", Text),
    Column("model", Name),
    _required("created_at"),
    _required("failed_attempts"),
    _required("given_up"),
    sqlite_autoincrement=True,
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("webhook_id", BigInteger, ForeignKey("webhooks.id", ondelete="CASCADE"), primary_key=True),
    Column("event_id", BigInteger, ForeignKey("events.id"), primary_key=True),
    _required("attempts"),
    Column("attempted_at", BigInteger),
    Column("due_at", BigInteger),
    Column("status", BigInteger),
    Column("error", Text),
    Index("deliveries_due_at_index", "webhook_id", "due_at", "event_id"),
    sqlite_with_rowid=False,
)
