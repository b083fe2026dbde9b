"""A dataset's rows: immutable chunks of columns, written in short transactions and made visible at the end.

A stored column is little-endian float64, or for text the MessagePack pair of its levels and its int32 codes.
One that is mostly missing has just the values or codes that are present, then their rows as uint32, and so is shorter.
Where they can be, the values or codes are instead `packed_numbers`, whose length is odd.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import delete, insert, select, update

from app.columns import Column, ColumnType, Frame
from app.errors import Conflict, Unavailable
from app.storage.db.database import Database
from app.storage.db.deletion import StepwiseDelete
from app.storage.db.leases import LEASE_END, renewing
from app.storage.db.sql import Among, DatabaseTime, as_json, given
from app.storage.db.tables import chunks, segments
from app.storage.db.transaction import Transaction
from app.storage.packed_numbers import is_packed, packed, unpacked

PIECE_BYTES = 2**20
# An upload leaves as much of the disk free as it has taken, up to this, so that it can always be erased.
SPARE_BYTES = 64 * 2**20

# For each column wanted: its place in the dataset, and its type.
Layout = Mapping[str, tuple[int, ColumnType]]


class Chunk(NamedTuple):
    segment: int
    number: int
    rows: int


class EncodedColumn(NamedTuple):
    data: bytes | memoryview
    type: ColumnType
    rows: int

    def coded(self) -> Column:
        """With packed numbers left as they are until they are read."""
        return _column(*self)

    def decoded(self) -> Column:
        column = self.coded()
        return Column(column.type, column.values, column.levels)


_THIS = segments.c.id == given("segment")
_HELD = _THIS & (segments.c.lease_until > 0)
_UNPUBLISHED = segments.c.dataset_id.is_(None)
_OPEN = insert(segments).values(first_row=0, chunk_rows="[]", lease_until=LEASE_END).returning(segments.c.id)
_RENEW = update(segments).where(_HELD).values(lease_until=LEASE_END)
_PUBLISH = update(segments).where(_HELD).values(lease_until=0)
_RELEASE = update(segments).where(_THIS, _UNPUBLISHED, segments.c.lease_until < given("before")).values(lease_until=0)
_ABANDONED = select(segments.c.id, DatabaseTime()).where(_UNPUBLISHED, segments.c.lease_until < DatabaseTime())
_DELETE = delete(segments).where(_THIS)
_OF_DATASET = (
    select(segments.c.id, segments.c.chunk_rows)
    .where(segments.c.dataset_id == given("dataset"), segments.c.first_row < given("rows"))
    .order_by(segments.c.first_row)
)
_IN_SEGMENT = chunks.c.segment_id == given("segment")
_PUT = insert(chunks)
_REWRITE = update(chunks).where(
    _IN_SEGMENT, chunks.c.number == given("chunk"), chunks.c.column_number == given("place")
)
_GET = select(chunks.c.column_number, chunks.c.data).where(
    Among(_IN_SEGMENT & (chunks.c.number == given("number")), chunks.c.column_number, "columns")
)
_ERASE = StepwiseDelete(chunks, _IN_SEGMENT, "number", "column_number", rows=500)


class StagedRows:
    """Rows that are stored, but belong to no dataset yet."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.chunks: list[Chunk] = []
        self.rows = self._bytes = 0
        with database.write() as tx:
            self.id: int = tx.value(_OPEN)

    def add(self, columns: Sequence[Column]) -> None:
        number, piece, size = len(self.chunks), [], 0
        for place, column in enumerate(columns):
            data = _encoded(column)
            piece.append({"segment_id": self.id, "number": number, "column_number": place, "data": data})
            size += len(data)
            if size >= PIECE_BYTES or place == len(columns) - 1:
                self._bytes += size
                self._database.check_free_space(min(self._bytes, SPARE_BYTES) + size)
                with self._database.write() as tx:
                    self.renew(tx)
                    tx.connection.execute(_PUT, piece)
                self._database.yield_lock()
                piece, size = [], 0
        self.chunks.append(Chunk(self.id, number, len(columns[0])))
        self.rows += len(columns[0])

    def clear(self) -> None:
        erased = len(self.chunks)
        while erased:
            with self._database.write() as tx:
                erased = _ERASE.step(tx, segment=self.id)
            self._database.yield_lock()
        self.chunks, self.rows, self._bytes = [], 0, 0

    def renew(self, tx: Transaction) -> None:
        _check_held(tx.run(_RENEW, segment=self.id))

    def publish(self, tx: Transaction, dataset_id: int, first_row: int) -> None:
        sizes = as_json([chunk.rows for chunk in self.chunks])
        _check_held(tx.run(_PUBLISH, segment=self.id, dataset_id=dataset_id, first_row=first_row, chunk_rows=sizes))


@contextmanager
def staging(database: Database) -> Iterator[StagedRows]:
    """What is not published by the end of the block is erased: at once, or after an outage by `sweep`."""
    staged = StagedRows(database)
    try:
        with renewing(database, staged.renew):
            yield staged
    finally:
        with suppress(Unavailable):
            _erase(database, staged.id, before=2**63 - 1)


def sweep(database: Database) -> None:
    """Erases the rows of deleted datasets, and of uploads whose process died."""
    with database.read() as tx:
        abandoned = tx.rows(_ABANDONED)
    for segment, time in abandoned:
        _erase(database, segment, before=time)


def chunks_of(tx: Transaction, dataset_id: int, rows: int) -> list[Chunk]:
    """The chunks that the dataset had when it had `rows` rows."""
    return [
        Chunk(segment, number, size)
        for segment, sizes in tx.rows(_OF_DATASET, dataset=dataset_id, rows=rows)
        for number, size in enumerate(msgspec.json.decode(sizes))
    ]


def read(tx: Transaction, chunk: Chunk, layout: Layout) -> Frame:
    return {name: column.decoded() for name, column in read_encoded(tx, chunk, layout).items()}


def read_encoded(tx: Transaction, chunk: Chunk, layout: Layout) -> dict[str, EncodedColumn]:
    places = {place for place, _ in layout.values()}
    stored = dict(tx.rows(_GET, segment=chunk.segment, number=chunk.number, columns=as_json(places)))
    if len(stored) < len(places):
        raise Conflict("dataset_deleted", "The dataset was deleted while it was being read.")
    return {name: EncodedColumn(stored[place], kind, chunk.rows) for name, (place, kind) in layout.items()}


def rewrite(tx: Transaction, chunk: Chunk, place: int, column: Column) -> None:
    """Only an erasure changes a chunk, and only in a refit's copy of ledger rows."""
    tx.run(_REWRITE, segment=chunk.segment, chunk=chunk.number, place=place, data=_encoded(column))


def _erase(database: Database, segment: int, before: int) -> None:
    while True:
        with database.write() as tx:
            if not tx.run(_RELEASE, segment=segment, before=before):
                return
            if not _ERASE.step(tx, segment=segment):
                tx.run(_DELETE, segment=segment)
                return
        database.yield_lock()


def _check_held(changed: int) -> None:
    if not changed:
        raise Unavailable("upload_expired", "The database was out of reach for too long. Send the request again.")


def _encoded(column: Column) -> bytes:
    values, missing = column.values.astype("<i4" if column.type == "text" else "<f8", copy=False), column.missing()
    if 4 * (len(values) - np.count_nonzero(missing)) < len(values):
        rows = np.flatnonzero(~missing)
        data = values[rows].tobytes() + rows.astype("<u4").tobytes()
    else:
        data = packed(values.astype(np.float64, copy=False), missing) or values.tobytes()
    return msgspec.msgpack.encode((column.levels, data)) if column.type == "text" else data


def _column(data: bytes | memoryview, kind: ColumnType, count: int) -> Column:
    levels, data = msgspec.msgpack.decode(data) if kind == "text" else ((), data)
    dtype = np.dtype("<i4" if kind == "text" else "<f8")
    if is_packed(data):
        numbers = unpacked(data, count, kind)
        return Column(kind, np.fmax(numbers.values, -1).astype(dtype), levels) if kind == "text" else numbers
    if len(data) == count * dtype.itemsize:
        return Column(kind, np.frombuffer(data, dtype), levels)
    present = len(data) // (dtype.itemsize + 4)
    values = np.full(count, -1 if kind == "text" else np.nan, dtype)
    values[np.frombuffer(data[present * dtype.itemsize :], "<u4")] = np.frombuffer(data, dtype, present)
    return Column(kind, values, levels)
