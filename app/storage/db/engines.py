"""How each database is opened, so that a commit is durable and a failure shows quickly."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from app.errors import Invalid

SQLITE_LOG_BYTES = 32 * 2**20
# Larger pages store a table faster, and a lone prediction or scattered ids more slowly.
SQLITE_PAGE_BYTES = 8192

SQLITE_PRAGMAS = (
    f"page_size = {SQLITE_PAGE_BYTES}",
    # Each checkpoint holds up the requests of one commit, which at SQLite's default are more than one in a hundred.
    f"wal_autocheckpoint = {SQLITE_LOG_BYTES // 2 // SQLITE_PAGE_BYTES}",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "foreign_keys = ON",
    f"journal_size_limit = {SQLITE_LOG_BYTES}",
)

# A server that has vanished is noticed in seconds, not after TCP's two hours.
POSTGRES_OPTIONS = {
    "application_name": "aftercast",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "20000",
}

# Parameters are users' rows, which must stay out of error messages and so out of the log.
_ENGINE_OPTIONS = {"pool_size": 8, "pool_use_lifo": True, "pool_reset_on_return": None, "hide_parameters": True}

_SQLITE_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


def open_engine(address: str) -> Engine:
    """Connections are in the driver's autocommit mode: `Database` says BEGIN and COMMIT itself."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgres(url)
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _sqlite(url)
    raise Invalid("bad_database", "The database must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME.")


def _sqlite(url: URL) -> Engine:
    path = Path(str(url.database)).expanduser().absolute()
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "check_same_thread": False, "cached_statements": 256},
        max_overflow=-1,
        **_ENGINE_OPTIONS,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        for pragma in SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(url: URL) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**POSTGRES_OPTIONS, **url.query}),
        connect_args={"autocommit": True},
        max_overflow=16,
        pool_timeout=10,
        **_ENGINE_OPTIONS,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        connection.execute("SET lock_timeout = '30s'")
        # A prepared plan outlives the time when its table was tiny. The penalty on scans would set off the JIT.
        connection.execute("SET enable_seqscan = off; SET jit = off")
        # The server's side of the same: a replica whose machine vanishes must not keep a model's lock for two hours.
        connection.execute(
            "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5"
        )
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )

    @event.listens_for(engine, "do_execute")
    def use_binary(cursor: Any, statement: str, parameters: Any, context: Any) -> None:
        """As text, stored columns would come back in hexadecimal, at twice their size."""
        cursor.format = int(context.execution_options.get("binary", False))

    return engine


def is_locked(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def is_full(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL or getattr(error, "sqlstate", "") == "53100"


def is_outage(engine: Engine, error: BaseException) -> bool:
    """Whether the database is down, locked, full or read-only, as against given a wrong statement."""
    if engine.name == "sqlite":
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_OUTAGES
    import psycopg

    return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.errors.ReadOnlySqlTransaction)
