"""One snapshot of a model's ledger, partition by partition, for everything that reads it in bulk."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import groupby
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from app.columns import Ints, Mask
from app.errors import Unavailable
from app.services.models.leakage import LeakageFilter, cells_reader
from app.services.models.registry import Version, find_model
from app.services.names import parse_ref
from app.services.runtime.context import Context
from app.stats.monitoring.metrics import Outcomes
from app.stats.monitoring.subject_sums import CLOSES, OPENS, Subjects
from app.storage.db import redo_log
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, pruned, reader, subjects
from app.storage.ledger.blocks import PARTITION_ROWS, Entries
from app.storage.ledger.locks import ledger_transaction
from app.storage.ledger.reader import LedgerSlice
from app.storage.models import ModelRow

T = TypeVar("T")

SECTION_PARTITIONS = 32

# Which of each subject's predictions a snapshot shows. `sampled` is one for each version, drawn at random.
View = Literal["all", "first", "last", "sampled"]
_ROLES = {"first": subjects.FIRST, "last": subjects.LAST, "sampled": subjects.SAMPLED}


class Partition(NamedTuple):
    """`stamp` changes with every write to the partition."""

    number: int
    stamp: tuple[int, int]
    earliest: int
    latest: int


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


class Summariser(NamedTuple, Generic[T]):
    """`make` summarises some rows of a partition. The result is cached under `key`, and takes `size` bytes."""

    key: Hashable
    make: Callable[[LedgerSlice, Ints], T]
    size: Callable[[T], int]


def time_span(partitions: list[Partition]) -> tuple[int, int]:
    return min((each.earliest for each in partitions), default=0), max((each.latest for each in partitions), default=0)


def newest_first(partitions: Iterable[Partition]) -> list[Partition]:
    return sorted(partitions, key=lambda partition: (partition.latest, partition.number), reverse=True)


class LedgerSnapshot:
    def __init__(self, context: Context, tx: Transaction, model_row: ModelRow) -> None:
        """A `ledger_transaction` never meets this refusal. A background job does, and is run again."""
        if redo_log.is_committed(tx.raw, model_row.id):
            raise Unavailable("overloaded", "The model is taking a large write. Try again shortly.")
        self.context, self.tx, self.model_row = context, tx, model_row
        self.per_subject: View = "all"
        self._versions: dict[int | None, Version] = {}
        self._leakage_filters: dict[int, LeakageFilter] = {}
        self._loaded: tuple[int, LedgerSlice] | None = None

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

    def cache_key(self, key: Hashable) -> Hashable:
        return self.model_row.id, self.has_subjects and self.per_subject, key

    def version(self, number: int | None) -> Version:
        if number not in self._versions:
            self._versions[number] = self.context.registry.version(self.tx, self.model_row, number)
        return self._versions[number]

    def partitions(self, selection: Selection, start: int = 0) -> Iterator[Partition]:
        """The partitions that may hold selected entries, from the one with position `start`."""
        for number in range(start // PARTITION_ROWS, -(-self.model_row.next_position // PARTITION_ROWS)):
            stamp = self._stamp(number)
            span = self.cached(number, stamp, partial(self._span, number))
            if span and selection.overlaps(*span):
                yield Partition(number, stamp, span[0], span[1])

    def _stamp(self, number: int) -> tuple[int, int]:
        return self._write_counters.get(number, 0), min(self.model_row.next_position, (number + 1) * PARTITION_ROWS)

    @cached_property
    def _write_counters(self) -> dict[int, int]:
        return actuals.write_counters(self.tx, self.model_row.id)

    def _span(self, number: int) -> tuple[int, ...]:
        return reader.span(self.tx, self.model_row.id, number) or ()

    def load(self, partition: Partition, selection: Selection) -> tuple[LedgerSlice, Ints]:
        """A partition, and its selected rows."""
        if self._loaded is None or self._loaded[0] != partition.number:
            self._loaded = (partition.number, LedgerSlice.partition(self.tx, self.model_row.id, partition.number))
        loaded = self._loaded[1]
        selected = selection.mask(loaded.entries)
        if self.per_subject != "all":
            selected &= (loaded.links["roles"] & _ROLES[self.per_subject]) > 0
        return loaded, np.flatnonzero(selected)

    def load_scored(self, partition: Partition, selection: Selection) -> tuple[LedgerSlice, Ints]:
        loaded, rows = self.load(partition, selection)
        return loaded, rows[self.counted(loaded, rows)]

    def cached(self, key: Hashable, stamp: object, make: Callable[[], T], size: Callable[[T], int] = lambda _: 0) -> T:
        """What `make` gives, computed again only when `stamp` differs."""
        value: T | None = self.context.cache.get(self.cache_key(key), stamp)
        if value is None:
            value = make()
            self.context.cache.put(self.cache_key(key), stamp, value, size(value))
        return value

    def summaries(self, how: Summariser[T], selection: Selection) -> dict[Partition, T]:
        """The summary of each partition's selected rows, computed again only after a write to that partition."""
        return {partition: self._summary(how, partition, selection) for partition in self.partitions(selection)}

    def _summary(self, how: Summariser[T], partition: Partition, selection: Selection) -> T:
        cut = selection.within(partition.earliest, partition.latest)
        key = (partition.number, how.key, cut.version, cut.since is None, cut.until is None)
        return self.cached(key, (partition.stamp, cut), lambda: how.make(*self.load(partition, cut)), how.size)

    def merged(self, how: Summariser[T], selection: Selection, merge: Callable[[Iterable[T]], T]) -> T:
        """All the summaries in one. They are merged and cached by section, so that a write leaves few to merge."""

        def section(number: int, partitions: list[Partition]) -> T:
            cut = selection.within(*time_span(partitions))
            key = (number, "section", how.key, cut.version, cut.since is None, cut.until is None)
            summaries = (self._summary(how, partition, selection) for partition in partitions)
            return self.cached(key, (partitions, cut), lambda: merge(summaries), how.size)

        sections = groupby(self.partitions(selection), lambda partition: partition.number // SECTION_PARTITIONS)
        return merge(section(number, list(partitions)) for number, partitions in sections)

    def counted(self, loaded: LedgerSlice, rows: Ints) -> Mask:
        """Which rows of a loaded partition are scored: those with an actual, but for history that was trained on."""
        counted = ~np.isnan(loaded.actuals)
        history = np.flatnonzero(counted & loaded.entries["history"])
        if len(history):
            number = int(loaded.positions[0]) // PARTITION_ROWS
            find = partial(self._trained_on, loaded, history)
            counted[self.cached((number, "trained on"), self._stamp(number), find, lambda found: found.nbytes)] = False
        chosen: Mask = counted[rows]
        return chosen

    def _trained_on(self, loaded: LedgerSlice, rows: Ints) -> Ints:
        found, numbers = [rows[:0]], loaded.entries["version"][rows]
        for number in np.unique(numbers).tolist():
            if number not in self._leakage_filters:
                self._leakage_filters[number] = LeakageFilter(self.context, self.tx, self.version(number))
            leakage, served = self._leakage_filters[number], rows[numbers == number]
            for group in loaded.inputs(served, leakage.needs) if leakage.has_rows else ():
                these = served[group.rows]
                read = cells_reader(group.cells, len(these))
                found.append(these[leakage.duplicates(group.names, read, loaded.actuals[these])])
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
        opens, closes = ((links["roles"] & role) > 0 for role in (subjects.LOWEST, subjects.HIGHEST))
        return Subjects(links["key"].copy(), links["since"].copy(), (opens * OPENS + closes * CLOSES).astype(np.uint8))


@contextmanager
def open_snapshot(context: Context, ref: str) -> Iterator[tuple[LedgerSnapshot, int | None]]:
    """The ledger of the model in `ref`, and the version if it names one."""
    with ledger_transaction(context.database, parse_ref(ref)[0]) as tx:
        model_row, number = find_model(tx, ref)
        yield LedgerSnapshot(context, tx, model_row), number
