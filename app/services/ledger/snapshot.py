"""One snapshot of a model's ledger, partition by partition, for everything that reads it in bulk."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from app.columns import Ints, Mask
from app.services.models.leakage import LeakageFilter, cells_reader
from app.services.models.registry import Version, find_model
from app.services.runtime.context import Context
from app.stats.monitoring.metrics import Outcomes
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, reader
from app.storage.ledger.blocks import PARTITION_ROWS, Entries
from app.storage.ledger.reader import LedgerSlice
from app.storage.models import ModelRow

T = TypeVar("T")

SECTION_PARTITIONS = 32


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

    def within(self, partition: Partition) -> "Selection":
        """The same choice of the partition's rows, without the bounds that cut none of them."""
        since = None if self.since is None or self.since <= partition.earliest else self.since
        until = None if self.until is None or self.until > partition.latest else self.until
        return Selection(self.version, since, until)


class LedgerSnapshot:
    def __init__(self, context: Context, tx: Transaction, model_row: ModelRow) -> None:
        self.context, self.tx, self.model_row = context, tx, model_row
        self._versions: dict[int | None, Version] = {}
        self._leakage_filters: dict[int, LeakageFilter] = {}
        self._loaded: tuple[int, LedgerSlice] | None = None

    def version(self, number: int | None) -> Version:
        if number not in self._versions:
            self._versions[number] = self.context.registry.version(self.tx, self.model_row, number)
        return self._versions[number]

    def partitions(self, selection: Selection, start: int = 0) -> Iterator[Partition]:
        """The partitions that may hold selected entries, from the one with position `start`."""
        for number in range(start // PARTITION_ROWS, -(-self.model_row.next_position // PARTITION_ROWS)):
            stamp = self._stamp(number)
            span = self.context.cache.get_or_compute((self.model_row.id, number), stamp, partial(self._span, number))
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
        return loaded, np.flatnonzero(selection.within(partition).mask(loaded.entries))

    def partition_summary(
        self,
        kind: Hashable,
        partition: Partition,
        selection: Selection,
        make: Callable[[LedgerSlice, Ints], T],
        size: Callable[[T], int],
    ) -> T:
        """What `make` gives for the partition's selected rows, worked out again only after a write to the partition."""
        cut = selection.within(partition)
        key = (self.model_row.id, partition.number, kind, cut.version, cut.since is None, cut.until is None)
        return self.context.cache.get_or_compute(
            key, (partition.stamp, cut), lambda: make(*self.load(partition, cut)), size
        )

    def sections(
        self,
        kind: Hashable,
        selection: Selection,
        make: Callable[[LedgerSlice, Ints], T],
        merge: Callable[[Iterable[T]], T],
        size: Callable[[T], int],
    ) -> Iterator[T]:
        """The summaries merged for each section of partitions, so that a write leaves few to be merged again."""

        def merged(partitions: list[Partition]) -> T:
            return merge(self.partition_summary(kind, partition, selection, make, size) for partition in partitions)

        for number, section in groupby(
            self.partitions(selection), lambda partition: partition.number // SECTION_PARTITIONS
        ):
            partitions = list(section)
            cut = selection.within(
                Partition(
                    number,
                    (0, 0),
                    min(partition.earliest for partition in partitions),
                    max(partition.latest for partition in partitions),
                )
            )
            key = (self.model_row.id, number, "section", kind, cut.version, cut.since is None, cut.until is None)
            yield self.context.cache.get_or_compute(key, (partitions, cut), partial(merged, partitions), size)

    def counted(self, loaded: LedgerSlice, rows: Ints) -> Mask:
        """Which rows of a loaded partition are scored: those with an actual, but for history that was trained on."""
        counted = ~np.isnan(loaded.actuals)
        history = np.flatnonzero(counted & loaded.entries["history"])
        if len(history):
            number = int(loaded.positions[0]) // PARTITION_ROWS
            find = partial(self._trained_on, loaded, history)
            key = (self.model_row.id, number, "trained on")
            counted[self.context.cache.get_or_compute(key, self._stamp(number), find, lambda found: found.nbytes)] = (
                False
            )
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
        )


@contextmanager
def open_snapshot(context: Context, ref: str) -> Iterator[tuple[LedgerSnapshot, int | None]]:
    """The ledger of the model in `ref`, and the version if it names one."""
    with context.database.read() as tx:
        model_row, number = find_model(tx, ref)
        yield LedgerSnapshot(context, tx, model_row), number
