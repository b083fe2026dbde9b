"""Merges a ledger's small blocks, which take more room for their keys and headers than for their rows.

A merge changes no entry, id or input, and so moves no write counter: summaries stay valid, and no job falls due.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import delete, func, insert, select

from app.storage.db.database import Database
from app.storage.db.sql import given
from app.storage.db.tables import blocks
from app.storage.db.transaction import Transaction
from app.storage.ledger import locks
from app.storage.ledger.block_keys import FIRST, key_of, starting
from app.storage.ledger.blocks import PARTITION_ROWS, RUN, only_version
from app.storage.ledger.inputs import merge_inputs
from app.storage.ledger.staging import VISIBLE_END

# An actual reads the runs of its whole block, and an erasure rewrites it, so merged blocks stay this small.
MERGED_ROWS = 512
MERGED_BYTES = 256 * 2**10
# A block with more bytes of inputs than this gains too little from a merge.
SMALL_BYTES = 6 * 2**10
# At the ledger's end, where more may come, fewer blocks than this are left as they are.
MIN_BLOCKS = 32
_HEADERS_AT_ONCE = 2 * MERGED_ROWS

_HEADERS = (
    select(FIRST, blocks.c.last, blocks.c.rows, func.length(blocks.c.inputs))
    .where(starting(given("start"), VISIBLE_END))
    .order_by(blocks.c.key)
    .limit(_HEADERS_AT_ONCE)
)
_THESE = starting(given("start"), given("stop"))
_STORED = ("rows", "last", "earliest", "latest", "runs", "entries", "times", "ids", "inputs")
_CONTENT = select(FIRST, *blocks.c[_STORED]).where(_THESE).order_by(blocks.c.key)
_EXTENT = select(func.count(), func.sum(blocks.c.rows), func.max(blocks.c.last)).where(_THESE)
_DROP = delete(blocks).where(_THESE)
_ADD = insert(blocks)


class Group(NamedTuple):
    """The consecutive blocks from position `start` up to `stop`. One that is not `full` may yet take later blocks."""

    start: int
    stop: int
    worth_merging: bool
    full: bool


def groups(database: Database, model_id: int, start: int) -> Iterator[Group]:
    """The ledger from `start` on, in groups that would each fit in one merged block."""
    stop = count = rows = size = 0
    has_small = False
    for first, last, more_rows, more_bytes in _headers(database, model_id, start):
        fits = rows + more_rows <= MERGED_ROWS and size + more_bytes <= MERGED_BYTES
        if count and not (fits and first // PARTITION_ROWS == start // PARTITION_ROWS):
            yield Group(start, stop, count > 1 and has_small, full=True)
            count = rows = size = 0
        if not count:
            start, has_small = first, False
        stop, count, rows, size = last + 1, count + 1, rows + more_rows, size + more_bytes
        has_small |= more_bytes < SMALL_BYTES
    if count:
        yield Group(start, stop, count >= MIN_BLOCKS and has_small, full=False)


def _headers(database: Database, model_id: int, start: int) -> Iterator[Any]:
    while True:
        with database.read() as tx:
            headers = tx.raw.rows(_HEADERS, model=model_id, start=start)
        yield from headers
        if len(headers) < _HEADERS_AT_ONCE:
            return
        start = headers[-1][1] + 1


def merge(database: Database, model_id: int, start: int, stop: int) -> bool:
    """Makes one block of those that start in this range of one partition. False where they changed meanwhile.

    It is put together from a snapshot, so that the lock is held only to exchange them.
    """
    bounds = {"model": model_id, "start": start, "stop": stop}
    with database.read() as tx:
        stored = tx.raw.rows(_CONTENT, **bounds)
    if len(stored) < 2:
        return True
    block = _merged(model_id, stored)
    with database.write() as tx:
        if not locks.hold(tx, model_id) or not _unchanged(tx, bounds, len(stored), block):
            return False
        tx.raw.run(_DROP, **bounds)
        tx.raw.run(_ADD, **block)
    return True


def _unchanged(tx: Transaction, bounds: dict[str, int], count: int, block: dict[str, Any]) -> bool:
    """An erasure lowers the rows, and another merge lowers the count or moves the last position."""
    return bool(tx.raw.rows(_EXTENT, **bounds)[0] == (count, block["rows"], block["last"]))


def _merged(model_id: int, stored: list[Any]) -> dict[str, Any]:
    firsts, counts, lasts, earliest, latest, runs, entries, times, ids, inputs = zip(*stored, strict=True)
    all_runs = b"".join(runs)
    return {
        "key": key_of(model_id, firsts[0]),
        "last": lasts[-1],
        "rows": sum(counts),
        "version": only_version(np.frombuffer(all_runs, RUN)),
        "earliest": min(earliest),
        "latest": max(latest),
        "runs": all_runs,
        "entries": b"".join(entries),
        "times": b"".join(times),
        "ids": _merged_ids(ids, counts) if any(ids) else None,
        "inputs": merge_inputs(zip(inputs, counts, strict=True)),
    }


def _merged_ids(ids: tuple[bytes | None, ...], counts: tuple[int, ...]) -> bytes:
    """An entry with an issued id has nil."""
    lists = (msgspec.msgpack.decode(data) if data else [None] * count for data, count in zip(ids, counts, strict=True))
    return msgspec.msgpack.encode([text for each in lists for text in each])
