"""Erasing entries by id or by `where`.

What must go is found in a snapshot. One transaction then takes it out of reports, replies and events, and writes the
event. The refits' copies follow in steps, and the entries go last. So the same request finds again whatever an erasure
that was cut short has left.

A refit that ends between two steps has copied entries that were still there, and two erasures each keep a level for the
other's rows. So after either, an erasure looks at the copies once more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class _State(NamedTuple):
    last_erasure: int
    copies: set[int]


class _Outcome(NamedTuple):
    """`overlapped` is whether a refit or another erasure came between two steps."""

    found: bool
    deleted: int = 0
    overlapped: bool = False


@dataclass
class _Plan:
    model_row: ModelRow
    state: _State
    choice: _Choice
    is_repeated: bool
    steps: list[Ints | list[Rewrite]]
    refused: list[int]
    pending: list[str]
    copies: list[CopyErasure]
    traces: Traces
    replies: list[tuple[str, str]]

    @property
    def entries(self) -> int:
        return 0 if self.is_repeated else len(self.choice.positions)

    @property
    def learnt_by(self) -> list[int]:
        return [each.number for each in self.copies if each.has_rows]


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
        if (outcome := _carry_out(context, plan, author)) is not None:
            break
    if not outcome.found:
        return None
    model_row, deleted, learnt_by = plan.model_row, outcome.deleted, plan.learnt_by
    while outcome is None or outcome.overlapped:
        with open_snapshot(context, model_row.name) as (ledger, _):
            if ledger.model_row.id != model_row.id:
                raise unknown_model(model_row.name)
            again = _plan(ledger, plan.choice, plan)
        if (outcome := _carry_out(context, again, author)) is not None:
            plan, learnt_by = again, learnt_by + again.learnt_by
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


def _carry_out(context: Context, plan: _Plan, author: Author) -> _Outcome | None:
    """None, with nothing done, where a refit or another erasure has ended since the snapshot."""
    database = context.database
    with ledger_transaction(database, plan.model_row.name, write=True) as tx:
        model_row = _lock(tx, plan)
        if _state(tx, model_row) != plan.state:
            return None
        deleted = _apply(LedgerSnapshot(context, tx, model_row), plan.steps[0]) if plan.steps else 0
        if not _erase_copies(tx, model_row, plan) and not plan.entries:
            return _Outcome(found=False)
        erasures.record(tx, model_row)
        if not plan.is_repeated or plan.learnt_by:
            _record(tx, model_row, plan, author)
    overlapped = False
    for place, step in enumerate(plan.steps[1:], 2):
        database.yield_lock()
        with ledger_transaction(database, plan.model_row.name, write=True) as tx:
            before, model_row = model_row.write_counter, _lock(tx, plan)
            overlapped |= erasures.last(tx, model_row.id) != before
            if place == len(plan.steps):  # A refit that began earlier and ends later is refused.
                overlapped |= not _copies(tx, model_row) <= plan.state.copies
            deleted += _apply(LedgerSnapshot(context, tx, model_row), step)
            erasures.record(tx, model_row)
    return _Outcome(True, deleted, overlapped)


def _plan(ledger: LedgerSnapshot, choice: _Choice, done: _Plan | None = None) -> _Plan:
    """After a plan is `done`, the next has only what a refit or another erasure beside it has left."""
    tx, model_row = ledger.tx, ledger.model_row
    positions = choice.positions[:0] if done else choice.positions
    ids = [text for loaded, rows, _ in LedgerSlice.at(tx, model_row.id, positions) for text in loaded.ids(rows)]
    pending = []
    if len(choice.conditions) == 1:
        column, value = choice.conditions[0].column, canonical_id(choice.conditions[0].value)
        ids += [value] if column == "id" else []
        pending = [actuals.SUBJECT + value] if column == "subject" else []
    copies = refit_copies.plan(ledger, choice.positions, choice.conditions, done.copies if done else ())
    if not done and not len(positions) and not any(each.has_rows for each in copies):
        choice.check()
    levels = [level for each in copies for found in each.levels.values() for level in found]
    earlier = done.traces if done else Traces((), ())
    traces = Traces([*ids, *earlier.terms], [*choice.values, *levels, *earlier.values])
    replies = kept_replies.find(tx, model_row.name, traces)
    pending = list(actuals.pending_among(tx, model_row.id, [*ids, *pending])) if model_row.pending else []
    steps: list[Ints | list[Rewrite]] = [*refit_copies.in_steps(copies), *writer.in_steps(tx, model_row.id, positions)]
    refused, state = refusals.hashes_among(tx, model_row.id, ids), _state(tx, model_row)
    return _Plan(model_row, state, choice, bool(done), steps, refused, pending, copies, traces, replies)


def _apply(ledger: LedgerSnapshot, step: Ints | list[Rewrite]) -> int:
    """Gives the number of entries erased."""
    if not isinstance(step, list):
        return writer.erase_at(ledger.tx, ledger.model_row, step)
    refit_copies.apply(ledger, step)
    return 0


def _state(tx: Transaction, model_row: ModelRow) -> _State:
    return _State(erasures.last(tx, model_row.id), _copies(tx, model_row))


def _copies(tx: Transaction, model_row: ModelRow) -> set[int]:
    return {row.recorded_id for row in refit_copies.all_versions(tx, model_row.id) if row.recorded_id}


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


def _record(tx: Transaction, model_row: ModelRow, plan: _Plan, author: Author) -> None:
    count, name, learnt_by = plan.entries, model_row.name, plan.learnt_by
    text = f"{count:,} {'entry was' if count == 1 else 'entries were'} erased from the ledger of {name}."
    if learnt_by:
        text += f" Fitted on erased rows: {', '.join(f'{name}:{number}' for number in learnt_by)}."
    author = author._replace(reason=author.reason and plan.traces.without_words(author.reason))
    events.record(tx, "ledger.erased", text, author, name, deleted=count, learnt_by=learnt_by)
