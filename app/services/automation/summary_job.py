"""Brings a model's stored summaries up to date, by working out the usual reports and those that were asked for.

A round goes through them all. It is done in slices, each of which stores what it has made and may be the last.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial

import msgspec
from pydantic import ValidationError

from app.errors import Conflict, Invalid, NotFound, Problem
from app.schemas.monitoring import DriftOptions, PerformanceOptions
from app.services.automation.jobs import SECOND, UNFINISHED, Overtaken, save
from app.services.ledger.snapshot import Selection, open_snapshot, time_span
from app.services.monitoring import version_status
from app.services.monitoring.drift import drift
from app.services.monitoring.performance import performance
from app.services.runtime.context import Context
from app.services.summaries import codec
from app.services.summaries.store import KEPT_UNUSED, epoch_of
from app.services.summaries.watched import Report, WatchedReport
from app.services.views.model_page import ModelPageOptions, read_model_page
from app.services.views.overview import card_of
from app.services.views.timeline import HOUR
from app.storage import jobs
from app.storage.db.sql import now
from app.storage.jobs import Job
from app.storage.ledger import summaries
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.summaries import ReportRow

# In seconds of processor time: a slice where the process has nothing else to do, and where it has.
LONG_SLICE, SHORT_SLICE = 1.5, 0.03
# A reader sums a few partitions in no time. So with fewer out of date than this, a round waits for `ROUND_EVERY`.
MIN_PARTITIONS, ROUND_EVERY = 3, 30 * SECOND
# That wait is also this many times as long as the last round took, up to a limit.
REST_FACTOR, MAX_REST = 200, 600 * SECOND
# With fewer, the summaries by hour are nearly as large as the rows, and are kept only once they have been asked for.
MIN_ROWS_AN_HOUR = 256

Task = Callable[[Context, str], object]


def _read(report: Report, options: Mapping[str, object], context: Context, ref: str) -> object:
    if report == "drift":
        return drift(context, ref, DriftOptions.model_validate(options))
    if report == "page":
        return read_model_page(context, ref, ModelPageOptions.model_validate(options))
    return performance(context, ref, PerformanceOptions.model_validate(options))


def _read_hourly(context: Context, name: str) -> None:
    with open_snapshot(context, name) as (ledger, _):
        earliest, latest = time_span(list(ledger.partitions(Selection())))
    if ledger.model_row.next_position >= MIN_ROWS_AN_HOUR * (latest - earliest) / HOUR:
        performance(context, name, PerformanceOptions(every="hour"))


_FIRST: list[Task] = [
    partial(_read, "performance", {"every": "day"}),
    lambda context, name: list(version_status.of_models(context, name)),
    partial(_read, "drift", {}),
    card_of,
]
_LAST: list[Task] = [
    partial(_read, "page", {}),
    *(partial(_read, "performance", options) for options in ({}, {"by": "version"})),
    *(partial(_read, "performance", {"every": every}) for every in ("week", "month")),
    _read_hourly,
]


class State(msgspec.Struct):
    """The model as it stood when the last round began, and the `next_task` of one that is under way."""

    method: str = ""
    epoch: str = ""
    write_counter: int = 0
    next_position: int = 0
    next_task: int | None = None
    spent: int = 0
    next_round: int = 0


class _SliceOver(Exception):
    pass


def refresh(context: Context, job: Job, is_busy: Callable[[], bool] = lambda: False) -> Job:
    """One slice. It ends soon after the process `is_busy`."""
    state, started = msgspec.json.decode(job.state, type=State), time.thread_time()
    with context.database.read() as tx:
        if (model_row := jobs.model_of(tx, job.model_id)) is None:
            raise Overtaken
        epoch, watched = epoch_of(tx, job.model_id), sorted(summaries.reports(tx, job.model_id))
        changed = summaries.changed_partitions(tx, job.model_id, state.write_counter)
    if epoch != state.epoch or state.next_task is None:
        grown = range(state.next_position // PARTITION_ROWS, -(-model_row.next_position // PARTITION_ROWS))
        if epoch == state.epoch and len({*changed, *grown}) < MIN_PARTITIONS and now() < state.next_round:
            return job._replace(seen=model_row.write_counter, due_at=state.next_round)
        state = State(codec.method(), epoch, model_row.write_counter, model_row.next_position, next_task=0)
        context.summaries.evict(job.model_id)

    def on_progress() -> None:
        if time.thread_time() - started > (SHORT_SLICE if is_busy() else LONG_SLICE):
            raise _SliceOver

    paced = _paced(context, on_progress)
    tasks: list[Task] = [*_FIRST, *(partial(_read_watched, job.model_id, row) for row in watched), *_LAST]
    done = state.next_task or 0
    with suppress(_SliceOver):
        while done < len(tasks):
            # Such as more hours than a report may have groups.
            with suppress(Invalid):
                tasks[done](paced, model_row.name)
            done += 1
            on_progress()
    context.summaries.flush()

    state.next_task = done if done < len(tasks) else None
    state.spent += round((time.thread_time() - started) * SECOND)
    state.next_round = now() + min(max(ROUND_EVERY, REST_FACTOR * state.spent), MAX_REST)
    with context.database.write() as tx:
        save(tx, job, state)
    return job._replace(seen=state.write_counter, due_at=None if state.next_task is None else UNFINISHED)


def _rehearse(context: Context, model_id: int) -> None:
    """Compiles what any report needs, which takes longer than a report. It stops if it must read rows."""

    def stop() -> None:
        raise _SliceOver

    with context.database.read() as tx:
        model_row = jobs.model_of(tx, model_id)
    with suppress(_SliceOver, Problem):
        if model_row:
            performance(_paced(context, stop), model_row.name, PerformanceOptions())


def _paced(context: Context, on_progress: Callable[[], None]) -> Context:
    paced = copy(context)
    paced.on_progress = on_progress
    return paced


def _read_watched(model_id: int, row: ReportRow, context: Context, name: str) -> None:
    """One that is no longer asked for, or can no longer be answered, is dropped."""
    with suppress(Invalid, NotFound, Conflict, ValidationError, msgspec.DecodeError):
        report, version, options = msgspec.structs.astuple(msgspec.json.decode(row.request, type=WatchedReport))
        if row.used_at > now() - KEPT_UNUSED:
            _read(report, options, context, f"{name}:{version}" if version else name)
            return
    with context.database.write() as tx:
        summaries.drop_reports(tx, model_id, [row.key])


def prepare(context: Context) -> bool:
    """At a start, has the summaries of another release made anew. It says whether there are summaries at all."""
    with context.database.read() as tx:
        states = jobs.states(tx, "summaries")
    outdated = [each for each, text in states if msgspec.json.decode(text, type=State).method != codec.method()]
    if outdated:
        with context.database.write() as tx:
            jobs.make_due(tx, "summaries", outdated)
    if states:
        _rehearse(context, states[0][0])
    return bool(states)
