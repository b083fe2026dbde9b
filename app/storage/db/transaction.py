"""An open transaction. Statements go through SQLAlchemy, but for those that a prediction or an actual runs.

Those go through `tx.raw`, the driver's own cursor, as SQLAlchemy's execution would add some 60 µs a statement: more
than a prediction's whole share of a commit. Columns hold only integers, floats, text and bytes, so no value needs
converting. Such a statement must be a constant of its module, as it is the key to its compiled text.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from sqlalchemy import ClauseElement, Connection, Insert, Table, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.dialects.postgresql import psycopg
from sqlalchemy.sql.compiler import SQLCompiler

_POSTGRES_TYPES = {int: "int8", str: "text", bytes: "bytea"}
# Postgres takes an upsert's rows as one array for each column, unless they are few or large.
_MIN_ARRAY_ROWS, _MAX_ARRAY_ROWS, _MAX_ARRAY_BYTES = 8, 2000, 2**20


class _Statements:
    dialect: str

    def _execute(self, statement: Any, parameters: dict[str, Any]) -> Any:
        raise NotImplementedError

    def run(self, statement: ClauseElement, /, **parameters: Any) -> int:
        """Gives the number of rows changed."""
        return int(self._execute(statement, parameters).rowcount)

    def rows(self, statement: ClauseElement, /, **parameters: Any) -> list[Any]:
        rows: list[Any] = self._execute(statement, parameters).fetchall()
        return rows

    def value(self, statement: ClauseElement, /, **parameters: Any) -> Any:
        """The first value of the first row, or None."""
        rows = self._execute(statement, parameters).fetchall()
        return rows[0][0] if rows else None


class RawCursor(_Statements):
    def __init__(self, cursor: Any, dialect: str) -> None:
        self.cursor, self.dialect = cursor, dialect

    def _execute(self, statement: ClauseElement, parameters: dict[str, Any]) -> Any:
        sql, constants = compiled(self.dialect, statement, tuple(parameters))
        return self.cursor.execute(sql, constants | parameters)

    def many(self, statement: Insert, rows: Iterable[Sequence[Any]]) -> None:
        """Inserts whole rows, whose values are in the order of the table's columns. Their keys are distinct."""
        if self.dialect == "sqlite":
            self.cursor.executemany(positional(self.dialect, statement), rows)
        elif type(statement) is Insert:
            table = statement.table
            assert isinstance(table, Table)
            with self.cursor.copy(f"COPY {table.name} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types([_POSTGRES_TYPES[column.type.python_type] for column in table.c])
                for row in rows:
                    copy.write_row(row)
        else:
            left = iter(rows)
            while some := list(islice(left, _MAX_ARRAY_ROWS)):
                self._upsert(statement, some)

    def _upsert(self, statement: Insert, rows: list[Sequence[Any]]) -> None:
        """COPY can't replace rows, and a statement for each costs more than a small row does."""
        columns = list(map(list, zip(*rows, strict=True)))
        size = sum(sum(map(len, column)) for column in columns if isinstance(column[0], bytes))
        if len(rows) >= _MIN_ARRAY_ROWS and size <= _MAX_ARRAY_BYTES:
            self.cursor.execute(_from_arrays(statement), columns)
        else:
            self.cursor.executemany(positional(self.dialect, statement), rows)


class Transaction(_Statements):
    read_only = False

    def __init__(self, connection: Connection, raw: RawCursor) -> None:
        self.connection, self.raw, self.dialect = connection, raw, raw.dialect

    def _execute(self, statement: Any, parameters: dict[str, Any]) -> Any:
        return self.connection.execute(
            statement, parameters, execution_options={"preserve_rowcount": True, "binary": True}
        )

    @contextmanager
    def savepoint(self, undo_on: type[Exception]) -> Iterator[None]:
        """Undoes just what was done inside, when that raises `undo_on`."""
        self.raw.cursor.execute("SAVEPOINT part")
        try:
            yield
        except undo_on:
            self.raw.cursor.execute("ROLLBACK TO SAVEPOINT part")
            self.raw.cursor.execute("RELEASE SAVEPOINT part")
            raise
        self.raw.cursor.execute("RELEASE SAVEPOINT part")


@cache
def compiled(dialect: str, statement: ClauseElement, names: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    """The text and its constants. An insert or an update sets the columns that are among `names`."""
    compiler = statement.compile(dialect=_dialect(dialect, "named", "pyformat"), column_keys=list(names))
    assert isinstance(compiler, SQLCompiler)
    return compiler.string, {name: bind.value for bind, name in compiler.bind_names.items() if not bind.required}


@cache
def positional(dialect: str, statement: Insert) -> str:
    return statement.compile(dialect=_dialect(dialect, "qmark", "format")).string


@cache
def _from_arrays(statement: Insert) -> str:
    """Its parameters are binary, by psycopg's `%b`. They are written as text, so the style must leave `%` alone."""
    columns = list(statement.table.c)
    arrays = ", ".join(f"CAST(%b AS {_POSTGRES_TYPES[column.type.python_type]}[])" for column in columns)
    whole = statement.from_select(columns, text(f"SELECT * FROM unnest({arrays})").columns(*columns))
    return whole.compile(dialect=_dialect("postgresql", "qmark", "qmark")).string


def _dialect(name: str, sqlite_style: str, postgres_style: str) -> Any:
    kinds: Any = {"sqlite": sqlite.dialect, "postgresql": psycopg.dialect}
    return kinds[name](paramstyle=sqlite_style if name == "sqlite" else postgres_style)
