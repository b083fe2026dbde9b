"""How each database is opened, so that a commit is durable and a failure shows quickly."""

from pathlib import Path

import apsw
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.dialects import registry
from sqlalchemy.exc import ArgumentError

from app.errors import Invalid
from app.storage.db import sqlite_driver

registry.register("sqlite.apsw", sqlite_driver.__name__, "Dialect")

SQLITE_LOG_BYTES = 32 * 2**20
# Twice this stores 1,000 rows some 10% faster, but scattered ids 25% slower. At 32 kB a lone commit slows too.
SQLITE_PAGE_BYTES = 8192

SQLITE_PRAGMAS = (
    f"page_size = {SQLITE_PAGE_BYTES}",
    # Each checkpoint holds up the requests of one commit, which at SQLite's default are more than one in a hundred.
    f"wal_autocheckpoint = {SQLITE_LOG_BYTES // 2 // SQLITE_PAGE_BYTES}",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "foreign_keys = ON",
    "secure_delete = ON",  # What is erased is overwritten, and does not linger in free pages.
    f"journal_size_limit = {SQLITE_LOG_BYTES}",
)

# Parameters are users' rows, which must stay out of error messages and so out of the log.
_ENGINE_OPTIONS = {"pool_size": 8, "pool_use_lifo": True, "pool_reset_on_return": None, "hide_parameters": True}

_SQLITE_OUTAGES = {
    apsw.SQLITE_BUSY,
    apsw.SQLITE_CANTOPEN,
    apsw.SQLITE_CORRUPT,
    apsw.SQLITE_FULL,
    apsw.SQLITE_IOERR,
    apsw.SQLITE_LOCKED,
    apsw.SQLITE_NOMEM,
    apsw.SQLITE_NOTADB,
    apsw.SQLITE_PROTOCOL,
    apsw.SQLITE_READONLY,
}


def open_engine(address: str) -> Engine:
    """Connections are in the driver's autocommit mode: `Database` says BEGIN and COMMIT itself."""
    if address.partition("://")[0].partition("+")[0] in ("postgresql", "postgres"):
        from app.storage.db import postgres

        return postgres.open_engine(address, **_ENGINE_OPTIONS)
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _sqlite(url)
    raise Invalid("bad_database", "The database must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME.")


def _sqlite(url: URL) -> Engine:
    path = Path(str(url.database)).expanduser().absolute()
    engine = create_engine(URL.create("sqlite+apsw", database=str(path)), max_overflow=-1, **_ENGINE_OPTIONS)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite_driver.Connection, record: object) -> None:
        for pragma in SQLITE_PRAGMAS:
            connection.cursor().execute(f"PRAGMA {pragma}")

    return engine


def is_locked(error: BaseException) -> bool:
    return getattr(error, "result", 0) == apsw.SQLITE_BUSY


def is_full(error: BaseException) -> bool:
    return getattr(error, "result", 0) == apsw.SQLITE_FULL or getattr(error, "sqlstate", "") == "53100"


def is_outage(engine: Engine, error: BaseException) -> bool:
    """Whether the database is down, locked, full or read-only, as against given a wrong statement."""
    if engine.name == "sqlite":
        return getattr(error, "result", 0) in _SQLITE_OUTAGES
    from app.storage.db import postgres

    return postgres.is_outage(error)


def reason_of(error: BaseException) -> str:
    """The driver's message, as one line without a full stop."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
