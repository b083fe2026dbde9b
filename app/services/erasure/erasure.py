"""Erasing entries by id or by `where`.

What must go is found in a snapshot. One transaction then takes it out of reports, replies and events, and writes the
event. The refits' copies follow in steps, and the entries go last. So the same request finds again whatever an erasure
that was cut short has left.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from app.columns import Ints, canonical_id
from app.errors import TooLarge
from app.schemas.common import microseconds
from app.schemas.ledger import Erased, PruneOptions
from app.services.automation import events
from app.services.automation.events import NOBODY, Author
from app.services.erasure import kept_replies, refit_copies
from app.services.erasure.refit_copies import CopyErasure, Rewrite
from app.services.erasure.traces import ERASED_DETAIL, Traces
from app.services.ledger.entries import unknown_prediction
from app.services.ledger.filters import Condition, Where
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.names import unknown_model
from app.services.runtime.context import Context
from app.storage import dataset_chunks, erasures, models
from app.storage import events as event_log
from app.storage.db.sql import as_json, now
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, refusals, summaries, writer
from app.storage.ledger.ids import NOT_FOUND, locate_reported, stored_id
from app.storage.ledger.locks import ledger_transaction
from app.storage.ledger.reader import LedgerSlice
from app.storage.models import ModelRow

MAX_ROWS = 1_000_000
# Replies that were stored this long before the search began, by any replica's clock, are searched again at the end.
_OVERLAP = 60_000_000


@dataclass
class _Choice:
    """The entries to erase, and the `conditions` that also hold for rows which are no longer in the ledger."""

    positions: Ints
    conditions: Sequence[Condition]
    values: Sequence[str] = ()
    check: Callable[[], None] = lambda: None


@dataclass
class _Plan:
    model_row: ModelRow
    state: object
    positions: Ints
    steps: list[Ints | list[Rewrite]]
    refused: list[int]
    pending: list[str]
    copies: list[CopyErasure]
    traces: Traces
    replies: list[tuple[str, str]]


def erase_one(context: Context, ref: str, prediction_id: str, author: Author = NOBODY) -> Erased:
    """An id that has only an actual that waits, or a refused row, is erased too."""
    text = stored_id(prediction_id)

    def choose(ledger: LedgerSnapshot, number: int | None) -> _Choice:
        positions = locate_reported(ledger.tx, ledger.model_row.id, [text])
        for loaded, rows, _ in LedgerSlice.at(ledger.tx, ledger.model_row.id, positions[positions != NOT_FOUND]):
            if number not in (None, loaded.entries["version"][rows[0]]):
                raise unknown_prediction(ref, prediction_id)
        return _Choice(positions[positions != NOT_FOUND], [Condition("id", text)])

    if (erased := _erase(context, ref, choose, author)) is None:
        raise unknown_prediction(ref, prediction_id)
    return erased


def erase_matching(context: Context, ref: str, options: PruneOptions, author: Author = NOBODY) -> Erased:
    assert options.where

    def choose(ledger: LedgerSnapshot, number: int | None) -> _Choice:
        where, selection = Where(ledger, options.where), Selection(number, None, microseconds(options.until))
        found, count = [np.empty(0, np.int64)], 0
        for partition in ledger.partitions(selection):
            loaded, rows = ledger.load(partition, selection)
            found.append(loaded.positions[where.narrow(loaded, rows)])
            if (count := count + len(found[-1])) > MAX_ROWS:
                detail = f"More than {MAX_ROWS:,} entries match, and none was erased. Erase them in parts with `until`."
                raise TooLarge("too_many_rows", detail)
        # Under several conditions, no one of their values stands for what is erased.
        values = [each.value for each in where.conditions] if len(where.conditions) == 1 else []
        everywhere = where.conditions if selection == Selection() else []
        return _Choice(np.concatenate(found), everywhere, values, where.check_columns)

    return _erase(context, ref, choose, author) or {"deleted": 0}


def _erase(
    context: Context, ref: str, choose: Callable[[LedgerSnapshot, int | None], _Choice], author: Author
) -> Erased | None:
    """None where there was no trace of it."""
    started, database = now(), context.database
    while True:
        with open_snapshot(context, ref) as (ledger, number):
            plan = _plan(ledger, choose(ledger, number))
        with ledger_transaction(database, plan.model_row.name, write=True) as tx:
            model_row = _lock(tx, plan)
            # A refit or another erasure may have ended since the snapshot.
            if _state(tx, model_row) != plan.state:
                continue
            deleted = _apply(LedgerSnapshot(context, tx, model_row), plan.steps[0]) if plan.steps else 0
            if not _erase_copies(tx, model_row, plan) and not len(plan.positions):
                return None
            learnt_by = [each.number for each in plan.copies if each.has_rows]
            _record(tx, model_row, plan, learnt_by, author)
        break
    for step in plan.steps[1:]:
        database.yield_lock()
        with ledger_transaction(database, plan.model_row.name, write=True) as tx:
            model_row = _lock(tx, plan)
            deleted += _apply(LedgerSnapshot(context, tx, model_row), step)
            erasures.record(tx, model_row)
    with database.read() as tx:
        late = kept_replies.find(tx, model_row.name, plan.traces, started - _OVERLAP)
    if late:
        with database.write() as tx:
            kept_replies.erase(tx, late, plan.traces)
    # The copies of versions that were deleted a moment ago.
    dataset_chunks.sweep(database)
    context.forget(model_row.id)
    # None is read again, and any that a crash leaves here are dropped by the background job.
    summaries.drop_all(database, model_row.id)
    database.clear_log()
    return {"deleted": deleted, "learnt_by": learnt_by} if learnt_by else {"deleted": deleted}


def _plan(ledger: LedgerSnapshot, choice: _Choice) -> _Plan:
    tx, model_row = ledger.tx, ledger.model_row
    ids = [text for loaded, rows, _ in LedgerSlice.at(tx, model_row.id, choice.positions) for text in loaded.ids(rows)]
    pending = []
    if len(choice.conditions) == 1:
        column, value = choice.conditions[0].column, canonical_id(choice.conditions[0].value)
        ids += [value] if column == "id" else []
        pending = [actuals.SUBJECT + value] if column == "subject" else []
    copies = refit_copies.plan(ledger, choice.positions, choice.conditions)
    if not len(choice.positions) and not any(each.has_rows for each in copies):
        choice.check()
    levels = [level for each in copies for found in each.levels.values() for level in found]
    traces = Traces(ids, [*choice.values, *levels])
    replies = kept_replies.find(tx, model_row.name, traces)
    pending = list(actuals.pending_among(tx, model_row.id, [*ids, *pending])) if model_row.pending else []
    steps: list[Ints | list[Rewrite]] = [
        *refit_copies.in_steps(copies),
        *writer.in_steps(tx, model_row.id, choice.positions),
    ]
    refused = refusals.hashes_among(tx, model_row.id, ids)
    return _Plan(model_row, _state(tx, model_row), choice.positions, steps, refused, pending, copies, traces, replies)


def _apply(ledger: LedgerSnapshot, step: Ints | list[Rewrite]) -> int:
    """Gives the number of entries erased."""
    if not isinstance(step, list):
        return writer.erase_at(ledger.tx, ledger.model_row, step)
    refit_copies.apply(ledger, step)
    return 0


def _state(tx: Transaction, model_row: ModelRow) -> object:
    copies = [row.recorded_id for row in refit_copies.all_versions(tx, model_row.id) if row.recorded_id]
    return erasures.last(tx, model_row.id), copies


def _lock(tx: Transaction, plan: _Plan) -> ModelRow:
    if (model_row := models.lock(tx, plan.model_row.id)) is None:
        raise unknown_model(plan.model_row.name)
    return model_row


def _erase_copies(tx: Transaction, model_row: ModelRow, plan: _Plan) -> bool:
    """Says whether there were any."""
    found = bool(actuals.take_pending(tx, model_row, plan.pending)) | bool(
        refusals.erase(tx, model_row.id, plan.refused)
    )
    kept_replies.erase(tx, plan.replies, plan.traces)
    names: dict[int, dict[str, str]] = {}
    for copy in plan.copies:
        levels = sorted(set[str]().union(*copy.levels.values()))
        names[copy.number] = {old: f"erased-{model_row.write_counter}-{at}" for at, old in enumerate(levels, 1)}
    rows = refit_copies.all_versions(tx, model_row.id)
    redacted = [refit_copies.redact(tx, row, plan.traces, names.get(row.number, {})) for row in rows]
    if any(redacted) or any(copy.has_rows for copy in plan.copies):
        # Every process loads these versions anew.
        models.revise(tx, model_row)
        found = True
    return _redact_events(tx, model_row.name, plan.traces) or found or bool(plan.replies)


def _redact_events(tx: Transaction, name: str, traces: Traces) -> bool:
    changed = False
    for row in event_log.page(tx, 0, 2**31 - 1, name, None, None):
        data = msgspec.json.decode(row.data)
        redacted = (
            row.reason and traces.without_words(row.reason),
            ERASED_DETAIL if traces.are_in_message(row.text) else row.text,
            traces.without_messages(data),
        )
        if redacted != (row.reason, row.text, data):
            erasures.redact_event(tx, row.id, redacted[0], redacted[1], as_json(redacted[2]))
            changed = True
    return changed


def _record(tx: Transaction, model_row: ModelRow, plan: _Plan, learnt_by: list[int], author: Author) -> None:
    erasures.record(tx, model_row)
    count, name = len(plan.positions), model_row.name
    text = f"{count:,} {'entry was' if count == 1 else 'entries were'} erased from the ledger of {name}."
    if learnt_by:
        text += f" Fitted on erased rows: {', '.join(f'{name}:{number}' for number in learnt_by)}."
    author = author._replace(reason=author.reason and plan.traces.without_words(author.reason))
    events.record(tx, "ledger.erased", text, author, name, deleted=count, learnt_by=learnt_by)
