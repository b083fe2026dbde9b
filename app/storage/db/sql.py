"""The few expressions that SQLite and Postgres spell differently."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Boolean, Column, ColumnElement, Insert, LargeBinary, Table, Text, bindparam
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def now() -> int:
    return time.time_ns() // 1000


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_keys(values: Iterable[str]) -> str:
    """The list for `Among`. In order, a long one is looked up in half the time."""
    return as_json(sorted(values))


def given(name: str, kind: Any = BigInteger) -> ColumnElement[Any]:
    """A parameter of a statement."""
    return bindparam(name, type_=kind)


class DatabaseTime(FunctionElement[int]):
    """The database's own clock, which all replicas share."""

    type = BigInteger()
    inherit_cache = True


@compiles(DatabaseTime, "sqlite")
def _sqlite_time(element: DatabaseTime, compiler: SQLCompiler, **options: Any) -> str:
    return "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)"


@compiles(DatabaseTime, "postgresql")
def _postgres_time(element: DatabaseTime, compiler: SQLCompiler, **options: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)"


class Among(FunctionElement[bool]):
    """The rows whose primary key ends in one of a JSON list's values, and starts as `scope` says.

    That takes one parameter and one prepared statement, however long the list.
    """

    type = Boolean()
    inherit_cache = True

    def __init__(self, scope: ColumnElement[bool], column: Column[Any], parameter: str) -> None:
        super().__init__(scope, column, given(parameter, Text))
        self.column = column

    def self_group(self, against: Any = None) -> "Among":
        # SQLite's dialect would compare this with 1, and so hide it from the index.
        return self


@compiles(Among, "sqlite")
def _sqlite_among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    scope, column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{scope} AND {column} IN (SELECT value FROM json_each({values}))"


@compiles(Among, "postgresql")
def _postgres_among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    """One lookup for each value. Given a choice, a planner that takes the scope for small reads all of it.

    It would also take any other index that starts with the scope. Only the primary key has the order that is asked for,
    and the planner would drop that order after a plain `=`.
    """
    scope, column, values = (compiler.process(clause, **options) for clause in element.clauses)
    cast = "::BIGINT" if isinstance(element.column.type, BigInteger) else ""
    equal = f"{column} BETWEEN wanted{cast} AND wanted{cast}"
    place = f"SELECT ctid FROM {element.column.table.name} WHERE {scope} AND {equal} ORDER BY {column} LIMIT 1"
    return f"ctid = ANY(ARRAY(SELECT ({place}) FROM json_array_elements_text({values}::JSON) AS wanted))"


class AtOrBefore(Among):
    """For each of a JSON list's integers, the row of `scope` with the greatest primary key that does not exceed it."""

    inherit_cache = True


@compiles(AtOrBefore)
def _at_or_before(element: AtOrBefore, compiler: SQLCompiler, **options: Any) -> str:
    scope, column, values = (compiler.process(clause, **options) for clause in element.clauses)
    before = f"FROM {element.column.table.name} WHERE {scope} AND {column} <= CAST(wanted.value AS BIGINT)"
    nearest = f"SELECT (SELECT {column} {before} ORDER BY {column} DESC LIMIT 1)"
    if compiler.dialect.name == "sqlite":
        return f"{column} IN ({nearest} FROM json_each({values}) AS wanted)"
    return f"{column} = ANY(ARRAY({nearest} FROM json_array_elements_text({values}::JSON) AS wanted))"


class JoinedBytes(FunctionElement[bytes]):
    """The aggregate of a column's bytes, end to end in the order that its rows are found. NULL for no rows."""

    type = LargeBinary()
    inherit_cache = True


@compiles(JoinedBytes)
def _joined_bytes(element: JoinedBytes, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    if compiler.dialect.name == "sqlite":
        return f"CAST(group_concat({column}, '') AS BLOB)"
    return f"string_agg({column}, '')"


def insert_or_skip(table: Table, **values: Any) -> dict[str, Insert]:
    """By dialect, an insert that does nothing where it would break a unique constraint."""
    return {name: insert.values(values).on_conflict_do_nothing().inline() for name, insert in _inserts(table)}


def upsert(table: Table, add: str | None = None) -> dict[str, Insert]:
    """By dialect, an insert of whole rows that replaces those with the same primary key, or adds to `add`."""
    others = [column.key for column in table.c if not column.primary_key]
    return {
        name: insert.on_conflict_do_update(
            index_elements=table.primary_key,
            set_={key: table.c[key] + insert.excluded[key] if key == add else insert.excluded[key] for key in others},
        )
        for name, insert in _inserts(table)
    }


def _inserts(table: Table) -> list[tuple[str, sqlite.Insert | postgresql.Insert]]:
    return [("sqlite", sqlite.insert(table)), ("postgresql", postgresql.insert(table))]
