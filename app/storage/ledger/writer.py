"""Writes to a model's ledger, all under its lock."""

import math
import random
from collections.abc import Iterable

import msgspec
import numpy as np
from sqlalchemy import delete, func, insert, select, update

from app.columns import Cells, Ints, Mask, sorting_order
from app.errors import Conflict
from app.storage import models
from app.storage.db.sql import Among, as_json, as_keys, given
from app.storage.db.tables import blocks, caller_ids
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, history_loads, subjects, summaries
from app.storage.ledger import blocks as codec
from app.storage.ledger.block_keys import FIRST, MAX_POSITIONS, key_at, key_of, starting
from app.storage.ledger.blocks import BLOCK_BYTES, BLOCK_ROWS, PARTITION_ROWS, TOKEN_BITS, Entries, bounds_of, pick
from app.storage.ledger.inputs import encode_inputs, keep_inputs
from app.storage.ledger.new_entries import NewEntries
from app.storage.ledger.reader import LedgerSlice
from app.storage.ledger.staging import VISIBLE_END
from app.storage.models import ModelRow

# What one transaction should erase. A block counts as some rows more than it has.
STEP_ROWS, _ROWS_PER_BLOCK = 2500, 4
# Each caller's id or subject may lie on a page of its own. A subject is rewritten with all of its predictions.
STEP_KEYS, STEP_SUBJECT_PREDICTIONS = 700, 10_000

_THIS = blocks.c.key == key_at(given("block"))
_APPEND = insert(blocks)
_IN_RANGE = select(FIRST, blocks.c.rows, blocks.c.ids).where(
    starting(given("start"), given("stop")), FIRST < VISIBLE_END, blocks.c.last >= given("lowest")
)
_SIZES = (
    select(FIRST, blocks.c.rows, func.length(blocks.c.inputs), blocks.c.ids.is_not(None))
    .where(starting(given("start"), given("stop")), FIRST < VISIBLE_END)
    .order_by(blocks.c.key)
)
_CONTENT = select(*blocks.c["runs", "entries", "times", "inputs"]).where(_THIS)
_REWRITE = update(blocks).where(_THIS)
_DROP = delete(blocks).where(Among(starting(), blocks.c.key, "keys"))
_INDEX = insert(caller_ids)
_UNINDEX = delete(caller_ids).where(Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids"))


def append(
    tx: Transaction,
    model_row: ModelRow,
    entries: NewEntries,
    inputs: Cells,
    ids: list[str] | None,
    subject_names: list[str] | None = None,
    admit: subjects.Admit | None = None,
) -> Iterable[str]:
    """Records entries under the callers' `ids` or new ones.

    It gives their ids. `admit` may refuse the work that the subjects' other predictions make.
    """
    position, count, done = model_row.next_position, len(entries.prediction), 0
    if position + count >= MAX_POSITIONS:
        raise Conflict("ids_exhausted", "This model has made as many predictions as one can. Fit it under a new name.")
    # First, as it may refuse them.
    inherited = None if subject_names is None else subjects.link(tx, model_row, subject_names, entries, admit)
    issued = codec.NewIds()
    fitting = BLOCK_ROWS
    while done < count:
        size = min(count - done, fitting, PARTITION_ROWS - position % PARTITION_ROWS)
        part, token = slice(done, done + size), random.getrandbits(TOKEN_BITS)
        data = encode_inputs(inputs if size == count else pick(inputs, part), size)
        if len(data) > BLOCK_BYTES and size > 1:
            fitting = max(1, size * BLOCK_BYTES // len(data) * 3 // 4)
            continue
        if len(data) < BLOCK_BYTES // 4 and size == fitting:
            fitting = min(2 * fitting, BLOCK_ROWS)
        tx.raw.run(
            _APPEND,
            key=key_of(model_row.id, position),
            **(entries if size == count else entries.take(part)).as_block(position, token),
            ids=None if ids is None else msgspec.msgpack.encode(ids[part]),
            inputs=data,
        )
        issued.blocks.append((token, position, size))
        position, done = position + size, done + size
    models.advance(tx, model_row, position)
    first = model_row.next_position
    if entries.times is not None:
        history_loads.record(tx, model_row.id, first, position)
    if model_row.pending or inherited is not None:
        actuals.join_pending(tx, model_row, ids, np.arange(first, position), inherited)
    if ids is None:
        return issued
    # In order, the index's pages are each written once.
    tx.raw.many(_INDEX, ((model_row.id, ids[row], first + row) for row in sorting_order(ids)))
    return ids


def in_steps(tx: Transaction, model_id: int, positions: Ints, max_keys: int = STEP_KEYS) -> list[Ints]:
    """Ascending positions, in parts to erase: each of as many as other writers can wait for."""
    starts, has_ids, has_subjects = [], False, subjects.any_recorded(tx, model_id)
    for partition in np.unique(positions // PARTITION_ROWS).tolist():
        work = math.inf
        for first, rows, size, ids in tx.raw.rows(_SIZES, model=model_id, **bounds_of(partition)):
            has_ids |= bool(ids)
            own = max((rows + _ROWS_PER_BLOCK) / STEP_ROWS, size / BLOCK_BYTES)
            if (work := work + own) > 1:
                starts.append(first)
                work = own
    steps = [part for part in np.split(positions, positions.searchsorted(starts)) if len(part)]
    if has_subjects:
        steps = [
            part[group]
            for part in steps
            for group in subjects.grouped(tx, model_id, subjects.names_of(tx, model_id, part), STEP_SUBJECT_PREDICTIONS)
        ]
    if has_ids or has_subjects:
        steps = [some for part in steps for some in np.array_split(part, math.ceil(len(part) / max_keys))]
    return steps


def erase_at(tx: Transaction, model_row: ModelRow, positions: Ints) -> int:
    """Erases the entries that are still at these ascending positions of one partition."""
    loaded = LedgerSlice(tx, model_row.id, int(positions[0]), int(positions[-1]) + 1)
    return erase(tx, model_row, loaded.entries, np.isin(loaded.positions, positions))


def erase(tx: Transaction, model_row: ModelRow, entries: Entries, selected: Mask) -> int:
    """Erases some of the `entries` of a partition's blocks, with inputs, ids, subjects and actuals."""
    if not selected.any():
        return 0
    positions = entries["position"].copy()
    emptied: list[int] = []
    freed: list[str] = []
    lowest, highest = positions[selected][[0, -1]].tolist()
    partition = lowest // PARTITION_ROWS
    among = {"start": partition * PARTITION_ROWS, "stop": highest + 1, "lowest": lowest}
    for first, rows, stored_ids in tx.raw.rows(_IN_RANGE, model=model_row.id, **among):
        start = int(np.searchsorted(positions, first))
        gone = selected[start : start + rows]
        ids = msgspec.msgpack.decode(stored_ids) if stored_ids else []
        freed += [text for text, is_gone in zip(ids, gone.tolist(), strict=False) if is_gone and text]
        if gone.all():
            emptied.append(key_of(model_row.id, first))
        elif gone.any():
            _shrink(tx, model_row.id, first, ids, np.flatnonzero(~gone))
    tx.run(_DROP, model=model_row.id, keys=as_json(emptied))
    tx.run(_UNINDEX, model=model_row.id, ids=as_keys(freed))
    actuals.erase(tx, model_row, positions[selected])
    subjects.erase(tx, model_row, positions[selected])
    summaries.drop_covering(tx, model_row.id, partition)
    return int(selected.sum())


def _shrink(tx: Transaction, model_id: int, first: int, ids: list[str | None], kept: Ints) -> None:
    ((*stored, inputs),) = tx.raw.rows(_CONTENT, model=model_id, block=first)
    runs, entries = codec.decode([stored])
    tx.run(
        _REWRITE,
        model=model_id,
        block=first,
        **codec.encode_kept(runs, entries, kept),
        ids=msgspec.msgpack.encode([ids[row] for row in kept.tolist()]) if ids else None,
        inputs=keep_inputs(inputs, len(entries), kept),
    )
