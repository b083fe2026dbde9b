"""Writes to a name's ledger, all under its lock, and the lookup of ids."""

import random
from collections.abc import Iterable, Sequence
from itertools import chain, repeat, starmap
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import delete, insert, select, update

from app.columns import Cells, Ints, Mask
from app.storage import models
from app.storage.db.sql import Among, as_json, as_keys, given
from app.storage.db.tables import blocks, caller_ids
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals
from app.storage.ledger.blocks import (
    BLOCK_ROWS,
    ENTRY,
    PARTITION_ROWS,
    TOKEN_BITS,
    Entries,
    encode_inputs,
    issued_ids,
    join_column,
    open_inputs,
    parse_issued,
    pick,
)
from app.storage.models import ModelRow

NOWHERE = -1

_MINE = blocks.c.model_id == given("model")
_THIS = _MINE & (blocks.c.first == given("block"))
_APPEND = insert(blocks)
_HEADERS = select(blocks.c.first, blocks.c.token, blocks.c.last, blocks.c.rows).where(
    Among(_MINE, blocks.c.first, "firsts")
)
_ENTRIES = select(blocks.c.entries).where(_THIS)
_IN_RANGE = select(blocks.c.first, blocks.c.rows, blocks.c.ids).where(
    _MINE, blocks.c.first >= given("start"), blocks.c.first < given("stop")
)
_INPUTS = select(blocks.c.inputs).where(_THIS)
_REWRITE = update(blocks).where(_THIS)
_DROP = delete(blocks).where(Among(_MINE, blocks.c.first, "firsts"))
_THESE_IDS = Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids")
_INDEX = insert(caller_ids)
_LOOK_UP = select(caller_ids.c.id, caller_ids.c.position).where(_THESE_IDS)
_UNINDEX = delete(caller_ids).where(_THESE_IDS)


def append(tx: Transaction, head: ModelRow, entries: Entries, inputs: Cells, ids: list[str] | None) -> Iterable[str]:
    """Records entries of one version, in order of time, under the callers' `ids` or new ones.

    It gives their ids, to be read once. New ones are spelt only then, as a reply of tensors may have no use for them.
    """
    position, count, done = head.next_position, len(entries), 0
    entries["position"] = np.arange(position, position + count)
    times, version = entries["time"], int(entries["version"][0])
    issued = []
    while done < count:
        size = min(count - done, BLOCK_ROWS, PARTITION_ROWS - position % PARTITION_ROWS)
        part, token = slice(done, done + size), random.getrandbits(TOKEN_BITS)
        tx.run(
            _APPEND,
            model_id=head.id,
            first=position,
            last=position + size - 1,
            rows=size,
            token=token,
            version=version,
            earliest=int(times[done]),
            latest=int(times[done + size - 1]),
            entries=entries[part].tobytes(),
            ids=None if ids is None else msgspec.msgpack.encode(ids[part]),
            inputs=encode_inputs(inputs if size == count else pick(inputs, part)),
        )
        issued.append((token, position, slice(size)))
        position, done = position + size, done + size
    models.advance(tx, head, position)
    if ids is None:
        return chain.from_iterable(starmap(issued_ids, issued))
    # In order, the index's pages are each written once.
    tx.many(_INDEX, sorted(zip(repeat(head.id), ids, range(head.next_position, position)), key=itemgetter(1)))
    if head.pending:
        actuals.join_pending(tx, head, ids, entries["position"])
    return ids


def locate(tx: Transaction, model_id: int, ids: Sequence[str]) -> Ints:
    """The position of each id, or NOWHERE."""
    positions = np.full(len(ids), NOWHERE)
    rows, tokens, firsts, offsets = parse_issued(ids)
    if len(rows):
        exist = _issued_here(tx, model_id, tokens, firsts, offsets)
        positions[rows[exist]] = (firsts + offsets)[exist]
    unknown = np.flatnonzero(positions == NOWHERE)
    if len(unknown):
        wanted = ids if len(unknown) == len(ids) else [ids[row] for row in unknown.tolist()]
        if found := dict(tx.rows(_LOOK_UP, model=model_id, ids=as_keys(wanted))):
            positions[unknown] = [found.get(text, NOWHERE) for text in wanted]
    return positions


def _issued_here(tx: Transaction, model_id: int, tokens: Ints, firsts: Ints, offsets: Ints) -> Mask:
    headers = sorted(tx.rows(_HEADERS, model=model_id, firsts=as_json(np.unique(firsts).tolist())))
    if not headers:
        return np.zeros(len(firsts), bool)
    table: Ints = np.array(headers)
    first, token, last, _ = table[np.searchsorted(table[:, 0], firsts).clip(max=len(table) - 1)].T
    exist: Mask = (first == firsts) & (token == tokens) & (firsts + offsets <= last)
    pruned = [(start, end) for start, _, end, rows in headers if rows <= end - start]
    if pruned:
        left = b"".join(tx.value(_ENTRIES, model=model_id, block=start) for start, _ in pruned)
        in_pruned = np.isin(firsts, [start for start, _ in pruned])
        exist &= ~in_pruned | np.isin(firsts + offsets, np.frombuffer(left, ENTRY)["position"])
    return exist


def erase(tx: Transaction, head: ModelRow, run: int, entries: Entries, doomed: Mask) -> int:
    """Erases some of a run's `entries`, with their inputs, ids and actuals. The others keep their positions."""
    if not doomed.any():
        return 0
    positions = entries["position"].copy()
    emptied: list[int] = []
    freed: list[str] = []
    for first, rows, stored_ids in tx.rows(
        _IN_RANGE, model=head.id, start=run * PARTITION_ROWS, stop=(run + 1) * PARTITION_ROWS
    ):
        start = int(np.searchsorted(positions, first))
        gone = doomed[start : start + rows]
        ids = msgspec.msgpack.decode(stored_ids) if stored_ids else []
        freed += [text for text, is_gone in zip(ids, gone.tolist(), strict=False) if is_gone]
        if gone.all():
            emptied.append(first)
        elif gone.any():
            kept = np.flatnonzero(~gone)
            _shrink(tx, head.id, first, entries[start + kept], ids, kept)
    tx.run(_DROP, model=head.id, firsts=as_json(emptied))
    tx.run(_UNINDEX, model=head.id, ids=as_keys(freed))
    actuals.erase(tx, head, positions[doomed])
    return int(doomed.sum())


def _shrink(tx: Transaction, model_id: int, first: int, left: Entries, ids: list[Any], kept: Ints) -> None:
    stored = open_inputs(tx.value(_INPUTS, model=model_id, block=first))
    tx.run(
        _REWRITE,
        model=model_id,
        block=first,
        rows=len(left),
        earliest=int(left["time"][0]),
        latest=int(left["time"][-1]),
        entries=left.tobytes(),
        ids=msgspec.msgpack.encode([ids[row] for row in kept.tolist()]) if ids else None,
        inputs=encode_inputs(pick({name: join_column([part]) for name, part in stored.items()}, kept)),
    )
