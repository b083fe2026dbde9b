"""Runs SQLAlchemy statements on the driver's own cursor.

Each is compiled once. SQLAlchemy's own execution would add some 60 µs a statement, more than a prediction's whole share
of a commit. Columns hold only integers, floats, text and bytes, so no value needs converting. A statement must be a
constant of its module, as it is the key to its compiled text.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, Dialect, Insert, Table
from sqlalchemy.sql.compiler import SQLCompiler


class Compiler:
    def __init__(self, dialect: Dialect) -> None:
        self.postgres = dialect.name == "postgresql"
        self._named = type(dialect)(paramstyle="pyformat" if self.postgres else "named")  # type: ignore[call-arg]
        self._dialect = dialect
        self.by_name = cache(self._by_name)
        self.by_position = cache(self._by_position)

    def _by_name(self, statement: ClauseElement, names: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
        """The text and its constants. An insert or an update sets the columns that are among `names`."""
        compiled = statement.compile(dialect=self._named, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        return compiled.string, {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}

    def _by_position(self, statement: Insert) -> str:
        return statement.compile(dialect=type(self._dialect)(paramstyle="format" if self.postgres else "qmark")).string  # type: ignore[call-arg]


class Transaction:
    __slots__ = ("_compiler", "_cursor")

    def __init__(self, cursor: Any, compiler: Compiler) -> None:
        self._cursor = cursor
        self._compiler = compiler

    def _execute(self, statement: ClauseElement, parameters: dict[str, Any]) -> Any:
        text, constants = self._compiler.by_name(statement, tuple(parameters))
        return self._cursor.execute(text, constants | parameters)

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

    def many(self, statement: Insert, rows: Iterable[Sequence[Any]]) -> None:
        """Inserts whole rows, whose values are in the order of the table's columns."""
        if self._compiler.postgres and type(statement) is Insert:
            table = statement.table
            assert isinstance(table, Table)
            with self._cursor.copy(f"COPY {table.name} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types([_POSTGRES_TYPES[column.type.python_type] for column in table.c])
                for row in rows:
                    copy.write_row(row)
        else:
            self._cursor.executemany(self._compiler.by_position(statement), rows)

    @contextmanager
    def savepoint(self, undo_on: type[Exception]) -> Iterator[None]:
        """Undoes just what was done inside, when that raises `undo_on`."""
        self._cursor.execute("SAVEPOINT part")
        try:
            yield
        except undo_on:
            self._cursor.execute("ROLLBACK TO SAVEPOINT part")
            self._cursor.execute("RELEASE SAVEPOINT part")
            raise
        self._cursor.execute("RELEASE SAVEPOINT part")


_POSTGRES_TYPES = {int: "int8", str: "text", bytes: "bytea"}
