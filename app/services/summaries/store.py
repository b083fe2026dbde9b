"""Writes the summaries that this process has worked out to the database, later, so that no reader waits for a write."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.services.summaries import codec
from app.storage import erasures, jobs
from app.storage.db.database import Database
from app.storage.db.sql import as_json, now
from app.storage.db.transaction import Transaction
from app.storage.ledger import summaries
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.summaries import END, STEP_BYTES, ReportRow, Row
from app.storage.models import ModelRow

DAY = 86_400_000_000

MAX_WAITING_BYTES = 64 * 2**20
MAX_SUMMARY_BYTES = 16 * 2**20
# What a model's summaries may take in the database: so much, and so much more for each prediction.
BASE_BYTES, BYTES_PER_ROW = 8 * 2**20, 48
MAX_KINDS = 500
MAX_WATCHED_REPORTS = 16
KEPT_UNUSED = 35 * DAY
_SPARE_DISK_BYTES = 256 * 2**20


class Scope(NamedTuple):
    """The partitions that a summary was worked out from. It is deleted with any of their rows.

    Summaries of one kind that start at the same partition differ in `level`.
    """

    first: int
    last: int
    level: int = 0


WHOLE_MODEL = Scope(0, END)
# For a value that shows nothing of any one row, and so may outlast pruning.
NO_ROWS = Scope(-1, -1)


@dataclass(slots=True)
class Entry:
    """A summary in memory. It is `unsaved` until the database has it, or it is found to be of no use there."""

    stamp: object
    value: Any
    size: int
    unsaved: bool


class _Waiting(NamedTuple):
    """`model_row` is of a snapshot in which the summary was up to date."""

    kind: str
    scope: Scope
    entry: Entry
    model_row: ModelRow


@dataclass
class _Changes:
    """What is to be written for one model, in one epoch."""

    summaries: dict[tuple[str, int, int], _Waiting] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    reports: dict[str, str] = field(default_factory=dict)


def epoch_of(tx: Transaction, model_id: int) -> str:
    """It changes with whatever can change a summary while its partitions stay the same.

    That is another release, an erasure, which rewrites versions, and the deletion of a dataset, by whose rows loaded
    history is known as trained on.
    """
    return epochs_of(tx, [model_id])[model_id]


def epochs_of(tx: Transaction, model_ids: Sequence[int]) -> dict[int, str]:
    erased, orphaned = erasures.of_models(tx, model_ids), summaries.versions_without_dataset(tx, model_ids)
    return {each: codec.digest((codec.method(), erased.get(each, 0), orphaned[each])).hex() for each in model_ids}


class SummaryStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._changes: dict[tuple[int, str], _Changes] = defaultdict(_Changes)
        self._waiting_bytes = 0
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        # Now, as the files may be replaced while the service runs.
        codec.method()

    def offer(self, model_row: ModelRow, epoch: str, kind: str, scope: Scope, entry: Entry) -> None:
        """Where too much waits already, the entry stays unsaved, and is offered again when it is next used."""
        with self._lock:
            if self._waiting_bytes < MAX_WAITING_BYTES:
                waiting, key = self._changes[model_row.id, epoch].summaries, (kind, scope.level, scope.first)
                self._waiting_bytes += 500 + entry.size - (500 + waiting[key].entry.size if key in waiting else 0)
                waiting[key] = _Waiting(kind, scope, entry, model_row)

    def note_use(self, model_id: int, epoch: str, kind: str) -> None:
        with self._lock:
            self._changes[model_id, epoch].used.add(kind)

    def watch(self, model_id: int, epoch: str, key: str, request: object) -> None:
        """Has the background job keep a report's summaries up to date. One request a day is kept for a `key`."""
        with self._lock:
            self._changes[model_id, epoch].reports[key] = as_json(request)

    def forget(self, model_id: int) -> None:
        with self._lock:
            for key in [key for key in self._changes if key[0] == model_id]:
                self._changes[key].summaries.clear()

    def flush(self) -> None:
        """With nothing new to write it takes no lock. After a failure, summaries wait until they are offered again."""
        with self._flushing:
            with self._lock:
                changes, self._changes, self._waiting_bytes = self._changes, defaultdict(_Changes), 0
            for (model_id, epoch), each in changes.items():
                self._write(model_id, epoch, each)

    def evict(self, model_id: int) -> None:
        """Drops the kinds that are of another epoch or long unused, and then others while they take too much room."""
        with self._database.read() as tx:
            model_row, epoch = jobs.model_of(tx, model_id), epoch_of(tx, model_id)
            kinds, budget = summaries.kinds(tx, model_id), BASE_BYTES
            budget += BYTES_PER_ROW * model_row.next_position if model_row else 0
            sizes = summaries.bytes_by_kind(tx, model_id) if summaries.total_bytes(tx, model_id) > budget else {}
        kept = [each for each in kinds if each.epoch == epoch and each.used_at > now() - KEPT_UNUSED][-MAX_KINDS:]
        # The least recently used goes first. Among those of the last day it is the largest, or it would drive out all.
        yesterday = now() - DAY
        kept.sort(key=lambda each: (min(each.used_at, yesterday), -sizes.get(each.kind, 0)))
        if sum(sizes.get(each.kind, 0) for each in kept) > budget:
            with self._database.write() as tx:
                # Or else the background job would go on making more than fits.
                summaries.drop_reports(tx, model_id, [each.key for each in summaries.reports(tx, model_id)[:1]])
            while sum(sizes.get(each.kind, 0) for each in kept) > budget:
                del kept[0]
        summaries.drop_kinds(self._database, model_id, [each.kind for each in set(kinds).difference(kept)])

    def _write(self, model_id: int, epoch: str, changes: _Changes) -> None:
        with self._database.read() as tx:
            model_row, yesterday = jobs.model_of(tx, model_id), now() - DAY
            waiting = _up_to_date(tx, model_row, epoch, list(changes.summaries.values()))
            kinds = summaries.kinds(tx, model_id)
            used = changes.used.intersection(each.kind for each in kinds if each.used_at < yesterday)
            known = {each.key for each in summaries.reports(tx, model_id) if each.used_at >= yesterday}
            reports = [(key, request) for key, request in changes.reports.items() if key not in known]
        if used or reports:
            with self._database.write() as tx:
                if summaries.lock_to_add(tx, model_id):
                    summaries.mark_used(tx, model_id, epoch, used)
                    for key, request in reports:
                        summaries.put_report(tx, model_id, ReportRow(key, request, now()))
                    surplus = summaries.reports(tx, model_id)[:-MAX_WATCHED_REPORTS]
                    summaries.drop_reports(tx, model_id, [each.key for each in surplus])
        if waiting and self._database.has_free_space(_SPARE_DISK_BYTES):
            for step in _steps(model_id, waiting):
                self._add(model_id, epoch, step)
            self.evict(model_id)
        for each in changes.summaries.values():
            each.entry.unsaved = False

    def _add(self, model_id: int, epoch: str, step: list[tuple[_Waiting, Row]]) -> None:
        with self._database.write() as tx:
            model_row = summaries.lock_to_add(tx, model_id)
            good = set(map(id, _up_to_date(tx, model_row, epoch, [each for each, _ in step])))
            rows = [row for each, row in step if id(each) in good]
            summaries.mark_used(tx, model_id, epoch, {row.kind for row in rows})
            summaries.put(tx, rows)
        self._database.yield_lock()


def _up_to_date(tx: Transaction, model_row: ModelRow | None, epoch: str, waiting: list[_Waiting]) -> list[_Waiting]:
    """The others are not worth a write, and may hold the values of rows that have since been removed."""
    if model_row is None or not waiting or epoch != epoch_of(tx, model_row.id):
        return []
    changed = summaries.changed_partitions(tx, model_row.id, min(each.model_row.write_counter for each in waiting))

    def holds(scope: Scope, then: ModelRow) -> bool:
        if scope == WHOLE_MODEL:
            return then.write_counter == model_row.write_counter
        has_grown = then.next_position < min(model_row.next_position, (scope.last + 1) * PARTITION_ROWS)
        return not has_grown and all(
            changed.get(partition, 0) <= then.write_counter for partition in range(scope.first, scope.last + 1)
        )

    return [each for each in waiting if holds(each.scope, each.model_row)]


def _steps(model_id: int, waiting: list[_Waiting]) -> Iterator[list[tuple[_Waiting, Row]]]:
    """Encoded, and in batches that hold SQLite's lock only briefly."""
    step, size = [], 0
    for each in waiting:
        data, (first, last, level) = codec.encode(each.entry.value), each.scope
        if len(data) <= MAX_SUMMARY_BYTES:
            row = Row(model_id, each.kind, level, first, last, len(data), codec.digest(each.entry.stamp), data)
            step.append((each, row))
            size += len(data) + 2_000
        if size >= STEP_BYTES:
            yield step
            step, size = [], 0
    if step:
        yield step
