"""Writes to a model's ledger, all under its lock."""

import random
from array import array
from collections.abc import Iterable
from itertools import chain, starmap
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import delete, insert, select, update

from app.columns import Cells, Ints, Mask
from app.storage import models
from app.storage.db.sql import Among, as_json, as_keys, given
from app.storage.db.tables import blocks, caller_ids
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, history_loads, subjects
from app.storage.ledger import blocks as codec
from app.storage.ledger.blocks import BLOCK_BYTES, BLOCK_ROWS, PARTITION_ROWS, TOKEN_BITS, Entries, bounds_of, pick
from app.storage.ledger.staging import VISIBLE_END
from app.storage.models import ModelRow

_MINE = blocks.c.model_id == given("model")
_THIS = _MINE & (blocks.c.first == given("block"))
_APPEND = insert(blocks)
_IN_RANGE = select(blocks.c.first, blocks.c.rows, blocks.c.ids).where(
    _MINE, blocks.c.first >= given("start"), blocks.c.first < given("stop"), blocks.c.first < VISIBLE_END
)
_INPUTS = select(blocks.c.inputs).where(_THIS)
_REWRITE = update(blocks).where(_THIS)
_DROP = delete(blocks).where(Among(_MINE, blocks.c.first, "firsts"))
_INDEX = insert(caller_ids)
_UNINDEX = delete(caller_ids).where(Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids"))


def append(
    tx: Transaction,
    model_row: ModelRow,
    entries: Entries,
    inputs: Cells,
    ids: list[str] | None,
    subject_names: list[str] | None = None,
) -> Iterable[str]:
    """Records entries of one version, in order of time, under the callers' `ids` or new ones.

    It gives their ids, to be read once. New ones are spelt only then, as a reply of tensors may have no use for them.
    """
    position, count, done = model_row.next_position, len(entries), 0
    entries["position"] = np.arange(position, position + count)
    # First, as it may refuse them.
    inherited = None if subject_names is None else subjects.link(tx, model_row, subject_names, entries)
    times, version = entries["time"], int(entries["version"][0])
    issued = []
    fitting = BLOCK_ROWS
    while done < count:
        size = min(count - done, fitting, PARTITION_ROWS - position % PARTITION_ROWS)
        part, token = slice(done, done + size), random.getrandbits(TOKEN_BITS)
        data = codec.encode_inputs(inputs if size == count else pick(inputs, part))
        if len(data) > BLOCK_BYTES and size > 1:
            fitting = max(1, size * BLOCK_BYTES // len(data) * 3 // 4)
            continue
        if len(data) < BLOCK_BYTES // 4 and size == fitting:
            fitting = min(2 * fitting, BLOCK_ROWS)
        tx.raw.run(
            _APPEND,
            model_id=model_row.id,
            first=position,
            last=position + size - 1,
            rows=size,
            token=token,
            version=version,
            earliest=int(times[done]),
            latest=int(times[done + size - 1]),
            entries=entries[part].tobytes(),
            ids=None if ids is None else msgspec.msgpack.encode(ids[part]),
            inputs=data,
        )
        issued.append((token, position, slice(size)))
        position, done = position + size, done + size
    models.advance(tx, model_row, position)
    if entries["history"][0]:
        history_loads.record(tx, model_row.id, model_row.next_position, position)
    if model_row.pending or inherited is not None:
        actuals.join_pending(tx, model_row, ids, entries["position"], inherited)
    if ids is None:
        return chain.from_iterable(starmap(codec.issued_ids, issued))
    # In order, the index's pages are each written once.
    order, first = array("q", sorted(range(count), key=ids.__getitem__)), model_row.next_position
    tx.raw.many(_INDEX, ((model_row.id, ids[row], first + row) for row in order))
    return ids


def erase(tx: Transaction, model_row: ModelRow, partition: int, entries: Entries, selected: Mask) -> int:
    """Erases some of a partition's `entries`, with inputs, ids, subjects and actuals. The others stay in place."""
    if not selected.any():
        return 0
    positions = entries["position"].copy()
    emptied: list[int] = []
    freed: list[str] = []
    for first, rows, stored_ids in tx.rows(_IN_RANGE, model=model_row.id, **bounds_of(partition)):
        start = int(np.searchsorted(positions, first))
        gone = selected[start : start + rows]
        ids = msgspec.msgpack.decode(stored_ids) if stored_ids else []
        freed += [text for text, is_gone in zip(ids, gone.tolist(), strict=False) if is_gone]
        if gone.all():
            emptied.append(first)
        elif gone.any():
            kept = np.flatnonzero(~gone)
            _shrink(tx, model_row.id, first, rows, entries[start + kept], ids, kept)
    tx.run(_DROP, model=model_row.id, firsts=as_json(emptied))
    tx.run(_UNINDEX, model=model_row.id, ids=as_keys(freed))
    actuals.erase(tx, model_row, positions[selected])
    subjects.erase(tx, model_row, positions[selected])
    return int(selected.sum())


def _shrink(tx: Transaction, model_id: int, first: int, count: int, left: Entries, ids: list[Any], kept: Ints) -> None:
    stored = codec.open_inputs(tx.value(_INPUTS, model=model_id, block=first))
    tx.run(
        _REWRITE,
        model=model_id,
        block=first,
        rows=len(left),
        earliest=int(left["time"][0]),
        latest=int(left["time"][-1]),
        entries=left.tobytes(),
        ids=msgspec.msgpack.encode([ids[row] for row in kept.tolist()]) if ids else None,
        inputs=codec.encode_inputs(
            pick({name: codec.decode_column(part, count) for name, part in stored.items()}, kept)
        ),
    )
