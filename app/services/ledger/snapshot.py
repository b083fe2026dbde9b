"""One snapshot of a name's ledger, run by run, for everything that reads it in bulk."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from app.columns import Field, Ints, Mask, match_name
from app.services.models.leakage import LeakageFilter, cells_reader
from app.services.models.registry import Version, find_model
from app.services.runtime.context import Context
from app.stats.monitoring.metrics import Outcomes
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, reader
from app.storage.ledger.blocks import PARTITION_ROWS, Entries
from app.storage.ledger.reader import Recorded
from app.storage.models import ModelRow

T = TypeVar("T")

SECTION_PARTITIONS = 32


class Partition(NamedTuple):
    """`stamp` changes with every write to the run."""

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

    def meets(self, run: Partition) -> bool:
        return (self.since is None or run.latest >= self.since) and (self.until is None or run.earliest < self.until)

    def within(self, run: Partition) -> "Selection":
        """The same choice of the run's rows, without the bounds that cut none of them."""
        since = None if self.since is None or self.since <= run.earliest else self.since
        until = None if self.until is None or self.until > run.latest else self.until
        return Selection(self.version, since, until)


def columns_for(fields: Sequence[Field], names: Sequence[str]) -> set[str]:
    """Those of the recorded columns that stand for these fields."""
    return {match for field in fields if (match := match_name(field.name, names))}


class LedgerSnapshot:
    def __init__(self, context: Context, tx: Transaction, head: ModelRow) -> None:
        self.context, self.tx, self.head = context, tx, head
        self._versions: dict[int | None, Version] = {}
        self._trainings: dict[int, LeakageFilter] = {}
        self._loaded: tuple[int, Recorded] | None = None

    def version(self, number: int | None) -> Version:
        if number not in self._versions:
            self._versions[number] = self.context.registry.version(self.tx, self.head, number)
        return self._versions[number]

    def runs(self, selection: Selection, start: int = 0) -> Iterator[Partition]:
        """The runs that may hold selected entries, from the one with position `start`."""
        for number in range(start // PARTITION_ROWS, -(-self.head.next_position // PARTITION_ROWS)):
            stamp = self._stamp(number)
            span = self.context.memo.get((self.head.id, number), stamp, partial(self._span, number))
            if span and selection.meets(run := Partition(number, stamp, span[0], span[1])):
                yield run

    def _stamp(self, number: int) -> tuple[int, int]:
        return self._ticks.get(number, 0), min(self.head.next_position, (number + 1) * PARTITION_ROWS)

    @cached_property
    def _ticks(self) -> dict[int, int]:
        return actuals.ticks(self.tx, self.head.id)

    def _span(self, number: int) -> tuple[int, ...]:
        return reader.span(self.tx, self.head.id, number) or ()

    def load(self, run: Partition, selection: Selection) -> tuple[Recorded, Ints]:
        """A run, and its selected rows."""
        if self._loaded is None or self._loaded[0] != run.number:
            self._loaded = (run.number, Recorded.run(self.tx, self.head.id, run.number))
        loaded = self._loaded[1]
        return loaded, np.flatnonzero(selection.within(run).mask(loaded.entries))

    def digest(
        self,
        kind: Hashable,
        run: Partition,
        selection: Selection,
        make: Callable[[Recorded, Ints], T],
        size: Callable[[T], int],
    ) -> T:
        """What `make` gives for the run's selected rows, worked out again only after a write to the run."""
        cut = selection.within(run)
        key = (self.head.id, run.number, kind, cut.version, cut.since is None, cut.until is None)
        return self.context.memo.get(key, (run.stamp, cut), lambda: make(*self.load(run, cut)), size)

    def sections(
        self,
        kind: Hashable,
        selection: Selection,
        make: Callable[[Recorded, Ints], T],
        merge: Callable[[Iterable[T]], T],
        size: Callable[[T], int],
    ) -> Iterator[T]:
        """The runs' digests, merged for each section of runs, so that a write leaves few to be merged again."""

        def merged(runs: list[Partition]) -> T:
            return merge(self.digest(kind, run, selection, make, size) for run in runs)

        for number, section in groupby(self.runs(selection), lambda run: run.number // SECTION_PARTITIONS):
            runs = list(section)
            cut = selection.within(
                Partition(number, (0, 0), min(run.earliest for run in runs), max(run.latest for run in runs))
            )
            key = (self.head.id, number, "section", kind, cut.version, cut.since is None, cut.until is None)
            yield self.context.memo.get(key, (runs, cut), partial(merged, runs), size)

    def counted(self, loaded: Recorded, rows: Ints) -> Mask:
        """Which rows of a loaded run are scored: those with an actual, but for history that was trained on."""
        counted = ~np.isnan(loaded.actuals)
        history = np.flatnonzero(counted & loaded.entries["history"])
        if len(history):
            number = int(loaded.positions[0]) // PARTITION_ROWS
            find = partial(self._trained_on, loaded, history)
            key = (self.head.id, number, "trained on")
            counted[self.context.memo.get(key, self._stamp(number), find, lambda found: found.nbytes)] = False
        chosen: Mask = counted[rows]
        return chosen

    def _trained_on(self, loaded: Recorded, rows: Ints) -> Ints:
        found, numbers = [rows[:0]], loaded.entries["version"][rows]
        for number in np.unique(numbers).tolist():
            if number not in self._trainings:
                self._trainings[number] = LeakageFilter(self.context, self.tx, self.version(number))
            training, served = self._trainings[number], rows[numbers == number]
            for alike in loaded.inputs(served, training.needs) if training.has_rows else ():
                these = served[alike.rows]
                read = cells_reader(alike.cells, len(these))
                found.append(these[training.repeats(alike.names, read, loaded.actuals[these])])
        return np.concatenate(found)

    def outcomes(self, loaded: Recorded, rows: Ints) -> Outcomes:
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
            threshold=np.array([model.threshold for model in models], float)[which],
        )


@contextmanager
def viewing(context: Context, ref: str) -> Iterator[tuple[LedgerSnapshot, int | None]]:
    """The ledger of the name in `ref`, and the version if it names one."""
    with context.database.read() as tx:
        head, number = find_model(tx, ref)
        yield LedgerSnapshot(context, tx, head), number
