"""A redo log, with which a change to many rows on SQLite takes effect in one commit and is made in many.

A writer first appends its statements as records, which change nothing. Then one transaction appends the commit record.
From then on anyone may apply the records, each in a transaction that also removes it, and the commit record goes last.
While that one is there the model's tables are half changed, and may not be read. With none, the records are garbage.

A record is the text of a statement and a MessagePack list of its parameters, so applying one needs no other knowledge.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import LargeBinary, Table, Text, delete, insert, select

from app.storage.db.sql import given
from app.storage.db.tables import _key, _model_id, _required, metadata, models
from app.storage.db.transaction import RawCursor

RECORD_ROWS = 2000
RECORD_BYTES = 2**20
_COMMIT = 2**62

table = Table(
    "redo_log", metadata, _model_id(), _key("number"), _required("statement", Text), _required("data", LargeBinary)
)

_MINE = table.c.model_id == given("model")
_THIS = _MINE & (table.c.number == given("record"))
_APPEND = insert(table)
_FIRST = select(*table.c["number", "statement", "data"]).where(_MINE).order_by(table.c.number).limit(1)
_REMOVE = delete(table).where(_THIS)
_EXISTS = select(table.c.number).where(_THIS)
_COMMITTED = select(models.c.id, models.c.name).where(
    models.c.id.in_(select(table.c.model_id).where(table.c.number == _COMMIT))
)

_encode = msgspec.msgpack.Encoder().encode


class Record(NamedTuple):
    statement: str
    data: bytes
    rows: int

    @property
    def work(self) -> float:
        """About 1 for as much as one transaction should do."""
        return max(self.rows / RECORD_ROWS, len(self.data) / RECORD_BYTES)


def records_of(statement: str, rows: Iterable[Any]) -> Iterator[Record]:
    """`rows` are the parameters of each execution."""
    packed, size = [], 0
    for row in map(_encode, rows):
        packed.append(msgspec.Raw(row))
        size += len(row)
        if size >= RECORD_BYTES or len(packed) == RECORD_ROWS:
            yield Record(statement, _encode(packed), len(packed))
            packed, size = [], 0
    if packed:
        yield Record(statement, _encode(packed), len(packed))


def execute(raw: RawCursor, statement: str, data: bytes) -> None:
    raw.cursor.executemany(statement, msgspec.msgpack.decode(data))


def append(raw: RawCursor, model_id: int, number: int, record: Record) -> None:
    raw.run(_APPEND, model_id=model_id, number=number, statement=record.statement, data=record.data)


def commit(raw: RawCursor, model_id: int) -> None:
    append(raw, model_id, _COMMIT, Record("", b"", 0))


def is_committed(raw: RawCursor, model_id: int) -> bool:
    """Whether the model has a committed change that is not wholly applied."""
    return raw.dialect == "sqlite" and bool(raw.rows(_EXISTS, model=model_id, record=_COMMIT))


def committed(raw: RawCursor) -> dict[int, str | None]:
    """The ids and names of all models for which that holds."""
    return dict(raw.rows(_COMMITTED)) if raw.dialect == "sqlite" else {}


def finish_record(raw: RawCursor, model_id: int) -> bool:
    """Removes the model's first record, and applies it if it was committed. False when there is none."""
    for number, statement, data in raw.rows(_FIRST, model=model_id):
        if number != _COMMIT and is_committed(raw, model_id):
            execute(raw, statement, data)
        raw.run(_REMOVE, model=model_id, record=number)
        return True
    return False
