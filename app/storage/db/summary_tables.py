"""The tables of ledgers' summaries, in the conventions of `tables`. They are a cache: any row may be deleted."""

from sqlalchemy import Index, LargeBinary, Table, Text

from app.storage.db.tables import Name, _key, _model_id, _required, metadata

# A value that was worked out from the partitions `first` to `last`, in the state whose digest is `stamp`.
summaries = Table(
    "summaries",
    metadata,
    _model_id(),
    _key("kind", Name),
    _key("level"),
    _key("first"),
    _required("last"),
    _required("size"),
    _required("stamp", LargeBinary),
    _required("data", LargeBinary),
    Index("summaries_first_index", "model_id", "first", "last", "size"),
)

# `kind` is a digest, of the `epoch` too. That changes with whatever puts all of a model's summaries out of date.
summary_kinds = Table(
    "summary_kinds",
    metadata,
    _model_id(),
    _key("kind", Name),
    _required("epoch", Text),
    _required("used_at"),
    sqlite_with_rowid=False,
)

# The reports that were asked for, whose summaries are kept up to date. `request` is JSON.
watched_reports = Table(
    "watched_reports",
    metadata,
    _model_id(),
    _key("key", Name),
    _required("request", Text),
    _required("used_at"),
)
