"""APSW as a DB-API module (PEP 249) and an SQLAlchemy dialect.

Its wheels carry a current SQLite on every platform. Python's `sqlite3` uses the system's, and before 3.51.3 that can
lose commits when two connections write and checkpoint at once (sqlite.org/wal.html, "The WAL-Reset Bug").
"""

import sys
from collections.abc import Iterable
from typing import Any

import apsw
from sqlalchemy import URL
from sqlalchemy.dialects.sqlite.base import SQLiteDialect
from sqlalchemy.util import immutabledict

from app.errors import Unavailable

MIN_VERSION = (3, 51, 3)
BUSY_MILLISECONDS = 5000

paramstyle = "qmark"
sqlite_version_info = tuple(map(int, apsw.sqlite_lib_version().split(".")))
Error = apsw.Error
Binary = memoryview


class Cursor:
    """Each statement runs to its end at once, so that none keeps a snapshot open."""

    description: Any = None

    def __init__(self, connection: apsw.Connection, described: bool) -> None:
        self.connection, self.rowcount = connection, -1
        self._rows: list[Any] = []
        self._cursor = connection.cursor()
        if described:
            self._cursor.exec_trace = self._describe

    def _describe(self, cursor: apsw.Cursor, statement: str, parameters: object) -> bool:
        """APSW forgets the columns when a statement ends, which one with no rows does before `execute` returns."""
        self.description = cursor.description or None
        return True

    def execute(self, statement: str, parameters: Any = None) -> "Cursor":
        self._rows = self._cursor.execute(statement, parameters).fetchall()
        self.rowcount = self.connection.changes()
        return self

    def executemany(self, statement: str, rows: Iterable[Any]) -> None:
        before = self.connection.total_changes()
        self._rows = self._cursor.executemany(statement, rows).fetchall()
        self.rowcount = self.connection.total_changes() - before

    @property
    def lastrowid(self) -> int:
        return self.connection.last_insert_rowid()

    def fetchone(self) -> Any:
        return self._rows.pop(0) if self._rows else None

    def fetchmany(self, size: int = 1) -> list[Any]:
        rows, self._rows = self._rows[:size], self._rows[size:]
        return rows

    def fetchall(self) -> list[Any]:
        rows, self._rows = self._rows, []
        return rows

    def close(self) -> None:
        self._cursor.close()


class Connection:
    """Always in autocommit mode: a transaction lasts from the caller's own BEGIN."""

    def __init__(self, path: str) -> None:
        self.sqlite = open_file(path)

    def cursor(self, described: bool = True) -> Cursor:
        """One that is not `described` is quicker, and does not name its columns."""
        return Cursor(self.sqlite, described)

    def commit(self) -> None:
        if self.sqlite.in_transaction:
            self.sqlite.execute("COMMIT")

    def rollback(self) -> None:
        if self.sqlite.in_transaction:
            self.sqlite.execute("ROLLBACK")

    def close(self) -> None:
        self.sqlite.close()


connect = Connection


def open_file(path: str) -> apsw.Connection:
    if sqlite_version_info < MIN_VERSION:
        detail = f"This apsw was built with SQLite {apsw.sqlite_lib_version()}, which can lose commits."
        raise Unavailable("database_unavailable", f"{detail} Install its wheel from PyPI, or use Postgres.")
    connection = apsw.Connection(path, statementcachesize=256)
    connection.set_busy_timeout(BUSY_MILLISECONDS)
    return connection


class Dialect(SQLiteDialect):
    driver = "apsw"
    supports_statement_cache = True
    returns_native_bytes = True
    dbapi_exception_translation_map = immutabledict(ConstraintError="IntegrityError", Error="OperationalError")

    @classmethod
    def import_dbapi(cls) -> Any:
        return sys.modules[__name__]

    def create_connect_args(self, url: URL) -> Any:
        return [url.database], {}

    def _get_server_version_info(self, connection: object) -> Any:
        return sqlite_version_info
