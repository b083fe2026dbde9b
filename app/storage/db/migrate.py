"""Brings a database to this release's schema. Any number of processes may do so at once."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError, OperationalError

from app.errors import Conflict, Invalid, Unavailable
from app.logs import log
from app.storage.db import redo_log
from app.storage.db.database import LOCK_TIMEOUT, Database
from app.storage.db.engines import is_locked, is_outage, reason_of
from app.storage.db.transaction import RawCursor

# The wheel carries the migrations inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parents[2]
MIGRATIONS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"

_POSTGRES_LOCK = int.from_bytes(b"aftercas")
# No other application is likely to have a table of either name.
_OWN_TABLES = {"caller_ids", "pending_actuals"}

# By Postgres's SQLSTATE.
_ADVICE = {
    "42501": "The role needs CREATE on a schema of its search_path, as in `GRANT CREATE ON SCHEMA public TO ROLE`, "
    "and must own Aftercast's tables.",
    "3F000": "Create the schema that the search_path names, and grant the role USAGE and CREATE on it.",
    "42P07": "Give Aftercast a database or a schema of its own.",
}


def migrate(database: Database) -> None:
    revisions = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
    try:
        if database.embedded:
            _create_private(Path(str(database.engine.url.database)))
        with database.engine.connect() as connection:
            revision = _revision(connection)
            if revision is not None and revision not in revisions:
                raise Conflict(
                    "newer_database",
                    f"The database was written by a newer release (schema {revision}; this one knows up to "
                    f"{revisions[-1]}), and is left untouched. Upgrade Aftercast.",
                )
            if database.embedded:
                _use_write_ahead_log(connection)
            if revision != revisions[-1]:
                if revision is not None:
                    log.warning("Upgrading the database from schema %s. A long ledger takes a while.", revision)
                _upgrade(connection, database.embedded)
    except Exception as error:
        # A wrong password or name comes as an outage does, and waiting would not help.
        if is_outage(database.engine, getattr(error, "orig", None) or error):
            raise Unavailable("database_unavailable", f"The database can't be used: {reason_of(error)}.") from error
        if not isinstance(error, DBAPIError):
            raise
        advice = _ADVICE.get(getattr(error.orig, "sqlstate", ""), "")
        raise Invalid("bad_database", f"The database can't be set up: {reason_of(error)}. {advice}".strip()) from error


def version_table(connection: Connection) -> str:
    """Alembic's usual table, unless another application in the same database has taken that name."""
    tables = set(inspect(connection).get_table_names())
    is_taken = "alembic_version" in tables and tables.isdisjoint(_OWN_TABLES)
    return "aftercast_version" if is_taken or "aftercast_version" in tables else "alembic_version"


def _create_private(path: Path) -> None:
    """The file holds users' rows, so it is for its owner alone. SQLite gives its log the same mode."""
    try:
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise Unavailable("database_unavailable", f"Cannot create {path}: {error.strerror}.") from error


def _revision(connection: Connection) -> str | None:
    table = version_table(connection)
    if not inspect(connection).has_table(table):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {table}").scalar()


def _use_write_ahead_log(connection: Connection) -> None:
    """SQLite does not wait for its lock when two processes change the journal mode at once."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except OperationalError as error:
            if not is_locked(error.orig or error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _begin_after_other_upgrade(connection: Connection) -> None:
    """Upgrading a long ledger takes a while, so SQLite's lock is waited for as long as its log goes on changing."""
    wal = Path(f"{connection.engine.url.database}-wal")
    while True:
        before = time.time()
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return
        except OperationalError as error:
            if not is_locked(error.orig or error) or not wal.exists() or wal.stat().st_mtime < before:
                raise


@contextmanager
def _without(package: str) -> Iterator[None]:
    """Importing the package fails meanwhile, unless it is loaded already."""
    modules: dict[str, object] = sys.modules  # type: ignore[assignment]
    modules.setdefault(package, None)
    try:
        yield
    finally:
        if modules[package] is None:
            del modules[package]


def _upgrade(connection: Connection, embedded: bool) -> None:
    # Alembic takes a while to import, and most starts have nothing to migrate.
    with _without("pygments"):  # Its template engine would load 5 MB of highlighters, and does without.
        from alembic import command
        from alembic.config import Config

    if embedded:
        _begin_after_other_upgrade(connection)
    else:
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})")
    if embedded and inspect(connection).has_table(redo_log.table.name):
        # Its statements were written for the tables as they are now.
        raw = RawCursor(connection.connection.cursor(), "sqlite")
        for model_id in redo_log.committed(raw):
            while redo_log.finish_record(raw, model_id):
                pass
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
    connection.commit()
