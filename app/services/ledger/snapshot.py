"""One snapshot of a model's ledger, partition by partition, for everything that reads it in bulk."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from app.columns import Ints, Mask
from app.errors import Unavailable
from app.services.ledger.recorded_inputs import inputs_of
from app.services.models.leakage import LeakageFilter
from app.services.models.registry import Version, find_model
from app.services.names import parse_ref
from app.services.runtime.context import Context
from app.services.runtime.preemption import preemption_point
from app.services.summaries.lookup import SummaryLookup
from app.services.summaries.store import WHOLE_MODEL, Scope, epochs_of
from app.stats.monitoring.metrics import Outcomes
from app.stats.monitoring.subject_sums import CLOSES, OPENS, Subjects
from app.storage.db import redo_log
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, pruned, reader, subjects
from app.storage.ledger.blocks import PARTITION_ROWS, Entries
from app.storage.ledger.locks import ledger_transaction
from app.storage.ledger.reader import LedgerSlice
from app.storage.ledger.subject_roles import FIRST, HIGHEST, LAST, LOWEST, SAMPLED
from app.storage.models import ModelRow

T = TypeVar("T")
# The bytes that a summary takes in memory.
Size = Callable[[Any], int]

# The spans of time of this many partitions are kept together.
_SPANS_AT_ONCE = 64
_MODELS_AT_ONCE = 500

# Which of each subject's predictions a snapshot shows. `sampled` is one for each version, drawn at random.
View = Literal["all", "first", "last", "sampled"]
_ROLES = {"first": FIRST, "last": LAST, "sampled": SAMPLED}


class Partition(NamedTuple):
    """`stamp` changes with every write to the partition."""

    number: int
    stamp: tuple[int, int]
    earliest: int
    latest: int

    @property
    def may_have_actuals(self) -> bool:
        return self.stamp[0] > 0


class Selection(NamedTuple):
    version: int | None = None
    since: int | None = None
    until: int | None = None

    def mask(self, entries: Entries) -> Mask:
        chosen = np.ones(len(entries), bool)
        if self.version is not None:
            chosen &= entries["version"] == self.version
        if self.since is not None:
            chosen &= entries["time"] >= self.since
        if self.until is not None:
            chosen &= entries["time"] < self.until
        return chosen

    def overlaps(self, earliest: int, latest: int) -> bool:
        return (self.since is None or latest >= self.since) and (self.until is None or earliest < self.until)

    def within(self, earliest: int, latest: int) -> "Selection":
        """The same choice of the rows in this span of time, without the bounds that cut none of them."""
        since = None if self.since is None or self.since <= earliest else self.since
        until = None if self.until is None or self.until > latest else self.until
        return Selection(self.version, since, until)


def time_span(partitions: list[Partition]) -> tuple[int, int]:
    return min((each.earliest for each in partitions), default=0), max((each.latest for each in partitions), default=0)


def newest_first(partitions: Iterable[Partition]) -> list[Partition]:
    return sorted(partitions, key=lambda partition: (partition.latest, partition.number), reverse=True)


def _small(_: object) -> int:
    return 0


class LedgerSnapshot:
    def __init__(self, context: Context, tx: Transaction, model_row: ModelRow) -> None:
        """A `ledger_transaction` never meets this refusal. A background job does, and is run again."""
        if redo_log.is_committed(tx.raw, model_row.id):
            raise Unavailable("overloaded", "The model is taking a large write. Try again shortly.")
        self.context, self.tx, self.model_row = context, tx, model_row
        self.per_subject: View = "all"
        self.lookup = SummaryLookup(context, tx, model_row)
        self._sections: dict[int, list[Partition]] = {}
        self._versions: dict[int | None, Version] = {}
        self._leakage_filters: dict[int, LeakageFilter] = {}
        self._loaded: tuple[int, LedgerSlice] | None = None
        self._resumed = time.monotonic()

    @cached_property
    def has_subjects(self) -> bool:
        return subjects.any_recorded(self.tx, self.model_row.id)

    @cached_property
    def pruned_alarms(self) -> dict[int, pruned.StoredAlarm]:
        return pruned.alarms(self.tx, self.model_row.id)

    def view(self, per_subject: View) -> "LedgerSnapshot":
        """The same snapshot, in which `load` and all that is built on it give only these of a subject's rows."""
        if per_subject == self.per_subject or not self.has_subjects:
            return self
        view = copy(self)
        view.per_subject = per_subject
        return view

    def kind(self, key: Hashable) -> Hashable:
        """The kind of summary that has this key in this view."""
        return self.has_subjects and self.per_subject, key

    def version(self, number: int | None) -> Version:
        if number not in self._versions:
            self._versions[number] = self.context.registry.version(self.tx, self.model_row, number)
        return self._versions[number]

    def partitions(self, selection: Selection, start: int = 0) -> Iterator[Partition]:
        """The partitions that may hold selected entries, from the one with position `start`."""
        first, stop = start // PARTITION_ROWS, -(-self.model_row.next_position // PARTITION_ROWS)
        for section in range(first - first % _SPANS_AT_ONCE, stop, _SPANS_AT_ONCE):
            if section not in self._sections:
                self._sections[section] = self._section(range(section, min(section + _SPANS_AT_ONCE, stop)))
            partitions = self._sections[section]
            if first > section or selection.since is not None or selection.until is not None:
                partitions = [each for each in partitions if each.number >= first and selection.overlaps(*each[2:])]
            yield from partitions

    def _section(self, numbers: range) -> list[Partition]:
        stamps = list(map(self._stamp, numbers))

        def spans() -> Ints:
            found = [
                (number, *span)
                for number, stamp in zip(numbers, stamps, strict=True)
                if (span := self._kept("span", Scope(number, number), stamp, partial(self._span, number)))
            ]
            return np.array(found, np.int64)

        scope = Scope(numbers[0], numbers[0] + _SPANS_AT_ONCE - 1, level=1)
        found = self._kept("span", scope, stamps, spans, lambda _: 200 * len(stamps)).tolist()
        return [Partition(number, stamps[number - numbers[0]], earliest, latest) for number, earliest, latest in found]

    def _stamp(self, number: int) -> tuple[int, int]:
        return self._write_counters.get(number, 0), min(self.model_row.next_position, (number + 1) * PARTITION_ROWS)

    @cached_property
    def _write_counters(self) -> dict[int, int]:
        return actuals.write_counters(self.tx, self.model_row.id)

    def _span(self, number: int) -> tuple[int, ...]:
        return reader.span(self.tx, self.model_row.id, number) or ()

    def load(self, partition: Partition, selection: Selection) -> tuple[LedgerSlice, Ints]:
        """A partition, and its selected rows."""
        preemption_point()
        if self._loaded is None or self._loaded[0] != partition.number:
            self._resumed = self.context.database.yield_processor(self.tx, self._resumed)
            self._loaded = (partition.number, LedgerSlice.partition(self.tx, self.model_row.id, partition.number))
        loaded = self._loaded[1]
        selected = selection.mask(loaded.entries)
        if self.per_subject != "all":
            selected &= (loaded.links["roles"] & _ROLES[self.per_subject]) > 0
        return loaded, np.flatnonzero(selected)

    def load_scored(self, partition: Partition, selection: Selection) -> tuple[LedgerSlice, Ints]:
        loaded, rows = self.load(partition, selection)
        return loaded, rows[self.counted(loaded, rows)]

    def cached(self, key: Hashable, scope: Scope, stamp: object, make: Callable[[], T], size: Size = _small) -> T:
        """What `make` gives, worked out again only when `stamp` differs. Its types must be `storable`."""
        return self._kept(self.kind(key), scope, stamp, make, size)

    def of_partition(self, key: Hashable, partition: Partition, make: Callable[[], T], size: Size = _small) -> T:
        place = self.kind(key), Scope(partition.number, partition.number), partition.stamp
        value: T | None = self.lookup.get(*place, size)
        if value is None:
            value = make()
            self.lookup.put(*place, value, size(value))
            self.made_progress()
        return value

    def until_written(self, key: Hashable, make: Callable[[], T], size: Size = _small) -> T:
        """Kept until the model's next write of any kind."""
        return self.cached(key, WHOLE_MODEL, self.model_row.write_counter, make, size)

    def _kept(self, kind: Hashable, scope: Scope, stamp: object, make: Callable[[], T], size: Size = _small) -> T:
        value: T | None = self.lookup.get(kind, scope, stamp, size)
        if value is None:
            value = make()
            self.lookup.put(kind, scope, stamp, value, size(value))
        return value

    def made_progress(self) -> None:
        """Called where all that has been worked out so far is kept. Background work may be ended here."""
        if self.context.on_progress:
            self.context.on_progress()

    def counted(self, loaded: LedgerSlice, rows: Ints) -> Mask:
        """Which rows of a loaded partition are scored: those with an actual, but for history that was trained on."""
        counted = ~np.isnan(loaded.actuals)
        history = np.flatnonzero(counted & loaded.entries["history"])
        if len(history):
            number = int(loaded.positions[0]) // PARTITION_ROWS
            find = partial(self._trained_on, loaded, history)
            place = "trained on", Scope(number, number), self._stamp(number)
            counted[self._kept(*place, find, lambda found: found.nbytes)] = False
        chosen: Mask = counted[rows]
        return chosen

    def _trained_on(self, loaded: LedgerSlice, rows: Ints) -> Ints:
        found, numbers = [rows[:0]], loaded.entries["version"][rows]
        for number in np.unique(numbers).tolist():
            if number not in self._leakage_filters:
                self._leakage_filters[number] = LeakageFilter(self.context, self.tx, self.version(number))
            leakage, served = self._leakage_filters[number], rows[numbers == number]
            for group in inputs_of(loaded, served, leakage.needs) if leakage.has_rows else ():
                these = served[group.rows]
                found.append(these[leakage.duplicates(group.names, group.read, loaded.actuals[these])])
        return np.concatenate(found)

    def outcomes(self, loaded: LedgerSlice, rows: Ints) -> Outcomes:
        entries = loaded.entries
        numbers, which = np.unique(entries["version"][rows], return_inverse=True)
        models = [self.version(number).model for number in numbers.tolist()]
        return Outcomes(
            actual=loaded.actuals[rows],
            prediction=entries["prediction"][rows],
            baseline=np.array([model.training_mean for model in models], float)[which],
            lower=entries["lower"][rows],
            upper=entries["upper"][rows],
            level=entries["level"][rows],
            threshold=np.array([model.outcome.threshold for model in models], float)[which],
            time=entries["time"][rows],
            subjects=self.subjects_of(loaded, rows),
        )

    def subjects_of(self, loaded: LedgerSlice, rows: Ints) -> Subjects | None:
        """None where `load` gives no version two rows of one subject."""
        if not self.has_subjects or self.per_subject != "all":
            return None
        links = loaded.links[rows]
        opens, closes = ((links["roles"] & role) > 0 for role in (LOWEST, HIGHEST))
        return Subjects(links["key"].copy(), links["since"].copy(), (opens * OPENS + closes * CLOSES).astype(np.uint8))


def snapshots_of(context: Context, tx: Transaction, model_rows: Sequence[ModelRow]) -> Iterator[LedgerSnapshot]:
    """Of those that have a live version. What they need to find their summaries is read for many at once."""
    live = [row for row in model_rows if row.live_version]
    for start in range(0, len(live), _MODELS_AT_ONCE):
        some = {row.id: row for row in live[start : start + _MODELS_AT_ONCE]}
        epochs, with_subjects = epochs_of(tx, list(some)), subjects.models_with_any(tx, list(some))
        for row in some.values():
            ledger = LedgerSnapshot(context, tx, row)
            ledger.lookup.epoch, ledger.has_subjects = epochs[row.id], row.id in with_subjects
            yield ledger


@contextmanager
def open_snapshot(context: Context, ref: str) -> Iterator[tuple[LedgerSnapshot, int | None]]:
    """The ledger of the model in `ref`, and the version if it names one."""
    with ledger_transaction(context.database, parse_ref(ref)[0]) as tx:
        model_row, number = find_model(tx, ref)
        yield LedgerSnapshot(context, tx, model_row), number
