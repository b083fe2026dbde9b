"""Finds predictions by id. An issued id holds its own position, and a caller's id is looked up in an index."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import select

from app.columns import Ints, Mask, canonical_id, normal_text
from app.storage.db.sql import Among, as_json, given
from app.storage.db.tables import blocks, caller_ids
from app.storage.db.transaction import Transaction
from app.storage.ledger.blocks import ENTRY, parse_issued
from app.storage.ledger.staging import VISIBLE_END

NOT_FOUND = -1
_IDS_AT_ONCE = 20_000

_MINE = blocks.c.model_id == given("model")
_HEADERS = select(*blocks.c["first", "token", "last", "rows"]).where(Among(_MINE, blocks.c.first, "firsts"))
_ENTRIES = select(blocks.c.entries).where(_MINE, blocks.c.first == given("block"))
_LOOK_UP = select(*caller_ids.c["id", "position"]).where(
    Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids"), caller_ids.c.position < VISIBLE_END
)


def stored_id(text: str) -> str:
    """An id from a path, as the reader would have stored it. None that is stored holds NUL, which Postgres refuses."""
    return canonical_id(normal_text(text)).replace("\0", "\1")


def locate_reported(tx: Transaction, model_id: int, ids: Sequence[str]) -> Ints:
    """As `locate`, for ids that should be there. Release 0.1.0 stored the id 101 as `101.0` where a file had it so."""
    positions = locate(tx, model_id, ids)
    if rows := [row for row in np.flatnonzero(positions == NOT_FOUND).tolist() if ids[row].isdigit()]:
        positions[rows] = locate(tx, model_id, [f"{ids[row]}.0" for row in rows])
    return positions


def locate(tx: Transaction, model_id: int, ids: Sequence[str]) -> Ints:
    """The position of each id, or NOT_FOUND."""
    positions = np.full(len(ids), NOT_FOUND)
    rows, tokens, firsts, offsets = parse_issued(ids)
    if len(rows):
        exist = _issued_here(tx, model_id, tokens, firsts, offsets)
        positions[rows[exist]] = (firsts + offsets)[exist]
    unknown = np.flatnonzero(positions == NOT_FOUND)
    if len(unknown):
        wanted = ids if len(unknown) == len(ids) else [ids[row] for row in unknown.tolist()]
        if found := _look_up(tx, model_id, wanted):
            positions[unknown] = [found.get(text, NOT_FOUND) for text in wanted]
    return positions


def _look_up(tx: Transaction, model_id: int, ids: Sequence[str]) -> dict[str, int]:
    """In order, ids are found in half the time. The database copies those of one statement several times."""
    ordered = sorted(ids)
    found: dict[str, int] = {}
    for start in range(0, len(ordered), _IDS_AT_ONCE):
        found.update(tx.raw.rows(_LOOK_UP, model=model_id, ids=as_json(ordered[start : start + _IDS_AT_ONCE])))
    return found


def _issued_here(tx: Transaction, model_id: int, tokens: Ints, firsts: Ints, offsets: Ints) -> Mask:
    headers = sorted(tx.raw.rows(_HEADERS, model=model_id, firsts=as_json(np.unique(firsts).tolist())))
    if not headers:
        return np.zeros(len(firsts), bool)
    table: Ints = np.array(headers)
    first, token, last, _ = table[np.searchsorted(table[:, 0], firsts).clip(max=len(table) - 1)].T
    exist: Mask = (first == firsts) & (token == tokens) & (firsts + offsets <= last)
    pruned = [(start, end) for start, _, end, rows in headers if rows <= end - start]
    if pruned:
        left = b"".join(tx.raw.value(_ENTRIES, model=model_id, block=start) for start, _ in pruned)
        in_pruned = np.isin(firsts, [start for start, _ in pruned])
        exist &= ~in_pruned | np.isin(firsts + offsets, np.frombuffer(left, ENTRY)["position"])
    return exist
