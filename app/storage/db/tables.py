"""The schema, for SQLite and Postgres alike. Times are microseconds since 1970, UTC: SQLite drops offsets."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "uq": "%(table_name)s_%(column_0_name)s_unique",
        "ix": "%(table_name)s_%(column_0_name)s_index",
    }
)

# Names and ids sort by code point on both databases, whatever the locale.
Name = Text().with_variant(Text(collation="C"), "postgresql")


def _id() -> Column[int]:
    """With `sqlite_autoincrement` an id is never used again, so caches and versions may hold on to it."""
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _model_id() -> Column[int]:
    return Column("model_id", BigInteger, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True)


def _required(name: str, kind: Any = BigInteger, key: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, key=key)


def _key(name: str, kind: Any = BigInteger, key: str | None = None) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False, key=key)


# A dataset with no name holds the ledger rows that a refit was trained on.
datasets = Table(
    "datasets",
    metadata,
    _id(),
    Column("name", Name, unique=True),
    _required("rows"),
    _required("created_at"),
    _required("description", Text),
    sqlite_autoincrement=True,
)

# The rows of one upload or append. One that belongs to no dataset is swept away once its lease has run out.
segments = Table(
    "segments",
    metadata,
    _id(),
    Column("dataset_id", BigInteger, ForeignKey("datasets.id", ondelete="SET NULL"), index=True),
    _required("first_row"),
    _required("lease_until"),
    _required("chunk_rows", Text),
    sqlite_autoincrement=True,
)

chunks = Table(
    "chunks",
    metadata,
    Column("segment_id", BigInteger, ForeignKey("segments.id", ondelete="CASCADE"), primary_key=True),
    _key("number"),
    _key("column_number"),
    _required("data", LargeBinary),
)

# A model with no name is deleted, and waits to be swept away.
models = Table(
    "models",
    metadata,
    _id(),
    Column("name", Name, unique=True),
    _required("revision"),
    Column("live_version", BigInteger),
    _required("next_version"),
    _required("tick", key="write_counter"),
    _required("next_position"),
    _required("pending"),
    sqlite_autoincrement=True,
)

# `dataset_id` has no foreign key: a version outlives its dataset.
versions = Table(
    "versions",
    metadata,
    _model_id(),
    _key("number"),
    _required("status", Text),
    _required("progress", Double),
    Column("lease_until", BigInteger, index=True),
    _required("created_at"),
    Column("dataset_id", BigInteger, index=True),
    Column("recorded_id", BigInteger),
    _required("recipe", Text, key="spec"),
    Column("report", Text),
    Column("data", LargeBinary),
)

promotions = Table(
    "promotions",
    metadata,
    _model_id(),
    _key("revision"),
    _required("version"),
    _required("promoted_at"),
)

# `key` holds the model's id and the first position. `version` is null in a merged block of several versions. The large
# values come last and in order of use, as SQLite reads a row from its start.
blocks = Table(
    "blocks",
    metadata,
    _key("key", BigInteger().with_variant(Integer, "sqlite")),
    _required("last"),
    _required("rows"),
    Column("version", BigInteger),
    _required("earliest"),
    _required("latest"),
    *(_required(name, LargeBinary) for name in ("runs", "entries", "times")),
    Column("ids", LargeBinary),
    _required("inputs", LargeBinary),
)

caller_ids = Table(
    "caller_ids", metadata, _model_id(), _key("id", Name), _required("position"), sqlite_with_rowid=False
)

# A model that a large write has, on SQLite. Its blocks and ids from `next_position` on are that write's, and unseen.
reservations = Table(
    "reservations", metadata, _model_id(), _required("token"), _required("lease_until"), sqlite_with_rowid=False
)

actuals = Table("actuals", metadata, _model_id(), _key("page"), _required("reports", LargeBinary))

pending_actuals = Table(
    "pending_actuals",
    metadata,
    _model_id(),
    _key("id", Name),
    _required("recorded_at"),
    _required("reports", LargeBinary),
    Index("pending_actuals_recorded_at_index", "model_id", "recorded_at"),
    sqlite_with_rowid=False,
)

# A subject's last report, or nothing, and its predictions. Pages of positions lead the other way.
subjects = Table(
    "subjects",
    metadata,
    _model_id(),
    _key("subject", Name),
    _required("report", LargeBinary),
    _required("members", LargeBinary),
    sqlite_with_rowid=False,
)

subject_pages = Table(
    "subject_pages",
    metadata,
    _model_id(),
    _key("page"),
    _required("links", LargeBinary),
    _required("names", LargeBinary),
)

# Rows that were skipped and got no prediction, numbered within the write that recorded them.
refusals = Table(
    "refusals",
    metadata,
    _model_id(),
    _key("version"),
    _key("time"),
    _key("write_counter"),
    _key("number"),
    Column("id_hash", BigInteger),
    _required("cause", Text),
    Column("column", Text),
    _required("bins", LargeBinary),
    sqlite_with_rowid=False,
)

refused_ids = Table("refused_ids", metadata, _model_id(), _key("hash"), sqlite_with_rowid=False)

refusal_totals = Table(
    "refusal_totals",
    metadata,
    _model_id(),
    _key("version"),
    _key("hour"),
    _key("cause", Name),
    _required("rows"),
    sqlite_with_rowid=False,
)

# The model's write_counter when a partition of its ledger last had an actual reported or an entry pruned.
partitions = Table(
    "runs",
    metadata,
    _model_id(),
    _key("run", key="partition"),
    _required("tick", key="write_counter"),
    sqlite_with_rowid=False,
)

# When predictions with times of their own were recorded: those from position `first` up to `stop`.
history_loads = Table(
    "history_loads", metadata, _model_id(), _key("stop"), _required("first"), _required("at"), sqlite_with_rowid=False
)

# What pruning with `keep_totals` leaves of a version's predictions, and of its alarm.
pruned_totals = Table(
    "pruned_totals", metadata, _model_id(), _key("version"), _key("write_counter"), _required("data", LargeBinary)
)
pruned_alarms = Table("pruned_alarms", metadata, _model_id(), _key("version"), _required("data", LargeBinary))

# The model's write_counter at its last erasure.
erasures = Table("erasures", metadata, _model_id(), _required("write_counter"), sqlite_with_rowid=False)

fingerprints = Table(
    "fingerprints", metadata, _model_id(), _key("version"), _key("subject", Name), _required("data", LargeBinary)
)

replies = Table(
    "replies",
    metadata,
    _key("owner", Name),
    _key("key", Name),
    Column("created_at", BigInteger, nullable=False, index=True),
    _required("request_hash", Text),
    Column("reply", LargeBinary),
    Column("model", Name),
)

# The body of a large reply, under the token of the reservation that wrote it.
_piece = (_key("owner", Name), _key("key", Name), _key("token"), _key("start"), _required("data", LargeBinary))
reply_pieces = Table("reply_pieces", metadata, *_piece)

api_keys = Table(
    "api_keys",
    metadata,
    _id(),
    _required("name", Name),
    _required("hash", Text),
    _required("scopes", Text),
    _required("created_at"),
    Column("revoked_at", BigInteger),
    Column("model", Name),
    Index(
        "api_keys_name_index",
        "name",
        unique=True,
        sqlite_where=text("revoked_at IS NULL"),
        postgresql_where=text("revoked_at IS NULL"),
    ),
    sqlite_autoincrement=True,
)

sessions = Table(
    "dashboard_sessions", metadata, _key("token_hash", Name), _required("signature", Text), _required("expires_at")
)

# `model` is a name, as an event outlives its model.
events = Table(
    "events",
    metadata,
    _id(),
    _required("type", Name),
    Column("at", BigInteger, nullable=False, index=True),
    Column("model", Name),
    Column("version", BigInteger),
    Column("actor", Text),
    Column("reason", Text),
    _required("text", Text),
    _required("data", Text),
    Index("events_model_index", "model", "id"),
    Index("events_type_index", "type", "id"),
    sqlite_autoincrement=True,
)

# One row, which the readiness check rewrites to learn whether the database takes writes.
probes = Table("probes", metadata, _key("id"), _required("probed_at"))
