"""Finds predictions by id. An issued id holds its own position, and a caller's id is looked up in an index."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import select

from app.columns import Ints, Mask, canonical_id, normal_text, sorted_parts
from app.storage.db.sql import Among, AtOrBefore, as_json, given
from app.storage.db.tables import blocks, caller_ids
from app.storage.db.transaction import Transaction
from app.storage.ledger.block_keys import key_at, key_of
from app.storage.ledger.blocks import RUN, IssuedIds, ids_at, parse_issued
from app.storage.ledger.staging import VISIBLE_END

NOT_FOUND = -1
_IDS_AT_ONCE = 20_000
# Each id that is found takes some 170 bytes until it has its place.
_MAX_FOUND = 100_000
_BLOCKS_AT_ONCE = 1000

_RUNS = select(blocks.c.runs).where(AtOrBefore(blocks.c.key >= key_at(0), blocks.c.key, "keys")).order_by(blocks.c.key)
_LOOK_UP = select(*caller_ids.c["id", "position"]).where(
    Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids"), caller_ids.c.position < VISIBLE_END
)


def stored_id(text: str) -> str:
    """An id from a path, as the reader would have stored it. None that is stored holds NUL, which Postgres refuses."""
    return canonical_id(normal_text(text)).replace("\0", "\1")


def locate_reported(tx: Transaction, model_id: int, ids: Sequence[str]) -> Ints:
    """As `locate`, for ids that should be there. Release 0.1.0 stored the id 101 as `101.0` where a file had it so."""
    positions = locate(tx, model_id, ids)
    if rows := [row for row in np.flatnonzero(positions == NOT_FOUND).data if ids[row].isdigit()]:
        positions[rows] = locate(tx, model_id, [f"{ids[row]}.0" for row in rows])
    return positions


def locate(tx: Transaction, model_id: int, ids: Sequence[str]) -> Ints:
    """The position of each id, or NOT_FOUND."""
    positions = np.full(len(ids), NOT_FOUND)
    rows, issued = parse_issued(ids)
    if len(rows):
        exist = _issued_here(tx, model_id, issued)
        positions[rows[exist]] = (issued.firsts + issued.offsets)[exist]
    unknown = np.flatnonzero(positions == NOT_FOUND)
    if len(unknown):
        wanted = ids if len(unknown) == len(ids) else [ids[row] for row in unknown.tolist()]
        if len(wanted) > _MAX_FOUND:
            for part in sorted_parts(wanted, _IDS_AT_ONCE):
                some = [wanted[row] for row in part.data]
                if found := _look_up(tx, model_id, some):
                    positions[unknown[part]] = [found.get(text, NOT_FOUND) for text in some]
        elif found := _look_up(tx, model_id, wanted):
            positions[unknown] = [found.get(text, NOT_FOUND) for text in wanted]
    return positions


def _look_up(tx: Transaction, model_id: int, ids: Sequence[str]) -> dict[str, int]:
    """In order, ids are found in half the time. The database copies those of one statement several times."""
    ordered = sorted(ids)
    found: dict[str, int] = {}
    for start in range(0, len(ordered), _IDS_AT_ONCE):
        found.update(tx.raw.rows(_LOOK_UP, model=model_id, ids=as_json(ordered[start : start + _IDS_AT_ONCE])))
    return found


def _issued_here(tx: Transaction, model_id: int, issued: IssuedIds) -> Mask:
    """A block is never split, so what is left of it is in the last block that starts at or before it."""
    exist, distinct = np.zeros(len(issued.firsts), bool), np.unique(issued.firsts).tolist()
    order = np.argsort(issued.firsts)
    ordered = issued.firsts[order]
    for start in range(0, len(distinct), _BLOCKS_AT_ONCE):
        some = distinct[start : start + _BLOCKS_AT_ONCE]
        if stored := tx.raw.rows(_RUNS, model=model_id, keys=as_json([key_of(model_id, first) for first in some])):
            rows = order[slice(*ordered.searchsorted([some[0], some[-1] + 1]))]
            firsts = issued.firsts[rows]
            found = ids_at(np.frombuffer(b"".join([runs for (runs,) in stored]), RUN), firsts + issued.offsets[rows])
            exist[rows] = (found.tokens == issued.tokens[rows]) & (found.firsts == firsts)
    return exist
