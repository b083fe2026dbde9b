"""Summaries of each partition of a ledger, merged in a tree so that a write leaves few to merge again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from app.columns import Ints
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection, time_span
from app.services.summaries.codec import storable
from app.services.summaries.store import Scope
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.reader import LedgerSlice
from app.storage.ledger.summaries import SMALL_BYTES

T = TypeVar("T")

# A section of level 1 is this many partitions, and one of level 2 this many of those.
FAN_OUT = 8
# A partition's summary that is large is stored only as part of its section's, and kept in memory only for the latest.
_LARGE_KEPT = 64
# A larger section of level 2 is hardly smaller than its parts, and is merged from them after a start.
_LARGE_SECTION = 2 * 2**20

Merge = Callable[[Iterable[T]], T]


class Summariser(NamedTuple, Generic[T]):
    """`make` summarises some rows of a partition. The result is kept under `key`, and takes `size` bytes.

    `derive` gives the same result without reading the rows where it can, and else None.
    """

    key: Hashable
    make: Callable[[LedgerSlice, Ints], T]
    size: Callable[[T], int]
    derive: Callable[[Partition, Selection], T | None] = lambda *_: None


@storable
class Served(NamedTuple):
    """Of one version in one partition: how many of its predictions are scored, and the time of the latest."""

    scored: int
    latest: int


def served_in(ledger: LedgerSnapshot, partition: Partition) -> dict[int, Served]:
    """By version."""

    def count() -> dict[int, Served]:
        loaded, rows = ledger.load(partition, Selection())
        numbers, times = loaded.entries["version"][rows], loaded.entries["time"][rows]
        counted, found = ledger.counted(loaded, rows), {}
        for number in np.unique(numbers).tolist():
            own = numbers == number
            found[number] = Served(int(counted[own].sum()), int(times[own].max()))
        return found

    return ledger.of_partition("served", partition, count, lambda found: 200 * len(found))


def summary(ledger: LedgerSnapshot, how: Summariser[T], partition: Partition, selection: Selection) -> T:
    """Of the partition's selected rows. It is worked out again only after a write to that partition."""
    return _summary(ledger, how, partition, selection, is_merged=False)


def summaries(ledger: LedgerSnapshot, how: Summariser[T], selection: Selection) -> dict[Partition, T]:
    return {partition: summary(ledger, how, partition, selection) for partition in ledger.partitions(selection)}


def merged(ledger: LedgerSnapshot, how: Summariser[T], selection: Selection, merge: Merge[T]) -> T:
    """All the partitions' summaries in one."""
    return merge(sections(ledger, how, selection, merge, level=2))


def sections(
    ledger: LedgerSnapshot, how: Summariser[T], selection: Selection, merge: Merge[T], level: int
) -> Iterator[T]:
    """The summary of each section of this level."""

    def section(level: int, first: int, partitions: list[Partition]) -> T:
        if len(partitions) == 1:
            return _summary(ledger, how, partitions[0], selection, is_merged=False)
        cut = selection.within(*time_span(partitions))
        scope = Scope(first, first + FAN_OUT**level - 1, level)

        def make() -> T:
            if level == 1:
                return merge(_summary(ledger, how, each, selection, is_merged=True) for each in partitions)
            return merge(split(level - 1, partitions))

        key = ledger.kind(_kind(how, cut)), scope, (partitions, cut)
        found: T | None = ledger.lookup.get(*key, how.size)
        if found is None:
            found = make()
            ledger.lookup.put(*key, found, how.size(found), store=level == 1 or how.size(found) <= _LARGE_SECTION)
            ledger.made_progress()
        return found

    def split(level: int, partitions: Iterable[Partition]) -> Iterator[T]:
        width = FAN_OUT**level
        for number, members in groupby(partitions, lambda partition: partition.number // width):
            yield section(level, number * width, list(members))

    return split(level, ledger.partitions(selection))


def _summary(
    ledger: LedgerSnapshot, how: Summariser[T], partition: Partition, selection: Selection, is_merged: bool
) -> T:
    cut, number = selection.within(partition.earliest, partition.latest), partition.number
    if cut.version is not None and served_in(ledger, partition).keys() == {cut.version}:
        cut = cut._replace(version=None)
    if (value := how.derive(partition, cut)) is not None:
        return value
    key = ledger.kind(_kind(how, cut)), Scope(number, number), (partition.stamp, cut)
    found: T | None = ledger.lookup.get(*key, how.size)
    if found is None:
        found = how.make(*ledger.load(partition, cut))
        is_large = is_merged and how.size(found) > SMALL_BYTES
        if not is_large or number >= ledger.model_row.next_position // PARTITION_ROWS - _LARGE_KEPT:
            ledger.lookup.put(*key, found, how.size(found), store=not is_large)
            ledger.made_progress()
    return found


def _kind(how: Summariser[T], cut: Selection) -> Hashable:
    """A window's summaries replace those of the window before it, and never those of the whole ledger."""
    return how.key, cut.version, cut.since is None, cut.until is None
