"""The AUC of a ledger's scored rows by group. Unlike the other metrics it is no function of sums."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from app.columns import Floats, Ints
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.monitoring.groupings import ByPeriod, ByPeriodAndSegment, Grouping, column_part, period_part
from app.services.monitoring.weights import weights_of
from app.services.summaries.codec import digest, storable
from app.services.summaries.partitions import Summariser, merged, sections, served_in
from app.services.summaries.store import NO_ROWS, WHOLE_MODEL, Scope
from app.stats.monitoring import auc
from app.storage.ledger.reader import LedgerSlice

# Periods are read until they take this many partitions, and then kept.
_PARTITIONS_AT_ONCE = 16

# By the start of a period: a digest of its partitions' state, and the AUC of each of its keys.
_Periods = dict[int, tuple[bytes, dict[Any, float]]]


@storable
class _Scores(NamedTuple):
    """The `labelled_scores` of each key's rows, one key after another. `ends` says where each one's stop."""

    keys: list[Any]
    ends: Ints
    scores: auc.LabelledScores

    def size(self) -> int:
        return self.scores.nbytes + 100 * len(self.keys)


def exact_aucs(
    ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, keys: Sequence[Any], weight: str | None
) -> list[float]:
    """For each key, and NaN where it lacks one of the labels."""
    if weight is None and not period_part(grouping):
        found = _from_scores(ledger, selection, grouping)
    else:
        found = _by_period(ledger, selection, grouping, keys, weight)
    return [found.get(key, np.nan) for key in keys]


def histogram_auc(ledger: LedgerSnapshot, selection: Selection, weight: str | None) -> tuple[float, float]:
    """The AUC of all selected rows and its bound, from a histogram of each partition."""
    return auc.histogram_auc(histogram_of(ledger, selection, weight))


def histogram_of(ledger: LedgerSnapshot, selection: Selection, weight: str | None = None) -> Floats:
    def histogram(loaded: LedgerSlice, rows: Ints) -> Floats:
        rows = rows[ledger.counted(loaded, rows)]
        weights = weights_of(loaded, rows, weight) if weight else None
        return auc.histogram(loaded.actuals[rows], loaded.entries["prediction"][rows], weights)

    def merge(histograms: Iterable[Floats]) -> Floats:
        return sum(histograms, auc.histogram(np.empty(0), np.empty(0)))

    how = Summariser(("histogram", weight), histogram, lambda counts: counts.nbytes)
    return merged(ledger, how, selection, merge)


def _from_scores(ledger: LedgerSnapshot, selection: Selection, grouping: Grouping) -> dict[Any, float]:
    """A segment has rows all along the ledger. So their scores are kept, at 8 bytes each, and sorted after a write."""

    def scores(loaded: LedgerSlice, rows: Ints) -> _Scores:
        rows = rows[ledger.counted(loaded, rows)]
        keys, of_row, _ = grouping.group_rows(loaded, rows)
        rows = rows[np.argsort(of_row.astype(np.min_scalar_type(len(keys))), kind="stable")]
        ends = np.cumsum(np.bincount(of_row, minlength=len(keys)))
        return _Scores(keys, ends, auc.labelled_scores(loaded.actuals[rows], loaded.entries["prediction"][rows]))

    def merge(parts: Iterable[_Scores]) -> _Scores:
        runs = _runs(parts)
        ends = np.cumsum([sum(map(len, own)) for own in runs.values()], dtype=np.int64)
        joined = np.concatenate([np.empty(0, np.uint64), *(run for own in runs.values() for run in own)])
        return _Scores(list(runs), ends, joined)

    def compute() -> dict[Any, float]:
        runs = _runs(sections(ledger, Summariser(("scores", grouping), scores, _Scores.size), selection, merge, 1))
        return {key: auc.auc_of_labelled(own) for key, own in runs.items()}

    partitions = list(ledger.partitions(selection))
    kind, scope = ("auc", grouping, selection.version), Scope(0, partitions[-1].number if partitions else 0)
    kind_of_window = kind, selection.since is None, selection.until is None
    return ledger.cached(kind_of_window, scope, (partitions, selection), compute, lambda found: 200 * len(found))


def _runs(parts: Iterable[_Scores]) -> dict[Any, list[auc.LabelledScores]]:
    runs = defaultdict(list)
    for keys, ends, scores in parts:
        for key, (start, stop) in zip(keys, pairwise([0, *ends.tolist()]), strict=True):
            runs[key].append(scores[start:stop])
    return runs


def _by_period(
    ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, keys: Sequence[Any], weight: str | None
) -> dict[Any, float]:
    """Reads the rows of the periods whose partitions have changed. A grouping with no periods has a single one."""
    holders = _partitions_by_period(ledger, selection, grouping, sorted({_period_of(grouping, key) for key in keys}))
    states = {
        start: digest([(each, selection.within(each.earliest, each.latest)) for each in own])
        for start, own in holders.items()
    }
    kind = ledger.kind(("auc by period", grouping, selection.version, weight))
    place = kind, WHOLE_MODEL if column_part(grouping) else NO_ROWS, None
    known: _Periods = ledger.lookup.get(*place, _size) or {}
    if selection == Selection(selection.version):
        known = {start: each for start, each in known.items() if start in states}
    stale = {start: own for start, own in holders.items() if start not in known or known[start][0] != states[start]}
    for starts, partitions in _in_batches(stale):
        fresh: _Periods = {start: (states[start], {}) for start in starts}
        for key, value in _of_rows(ledger, selection, grouping, weight, starts, partitions).items():
            fresh[_period_of(grouping, key)][1][key] = value
        known = known | fresh
        ledger.lookup.put(*place, known, _size(known))
        ledger.made_progress()
    return {key: value for start in states for key, value in known[start][1].items()}


def _size(periods: _Periods) -> int:
    return sum(300 + 200 * len(values) for _, values in periods.values())


def _period_of(grouping: Grouping, key: Any) -> int:
    return int(key[0] if isinstance(grouping, ByPeriodAndSegment) else key if isinstance(grouping, ByPeriod) else 0)


def _partitions_by_period(
    ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, starts: list[int]
) -> dict[int, list[Partition]]:
    """The partitions that may hold scored rows of each period."""
    period = period_part(grouping)
    holders = defaultdict(list)
    for partition in ledger.partitions(selection):
        served = served_in(ledger, partition) if partition.may_have_actuals else {}
        if any(each.scored for number, each in served.items() if selection.version in (None, number)):
            own = starts
            if period:
                first = period.first_period(partition.earliest, partition.latest)
                own = starts[bisect_left(starts, first) : bisect_right(starts, partition.latest)]
            for start in own:
                holders[start].append(partition)
    return dict(sorted(holders.items()))


def _in_batches(holders: dict[int, list[Partition]]) -> Iterator[tuple[set[int], list[Partition]]]:
    """A batch ends only where the next period adds more partitions than it shares, so that few are read twice."""
    starts, partitions = set[int](), set[Partition]()
    for start, own in holders.items():
        if len(partitions) >= _PARTITIONS_AT_ONCE and len(partitions.intersection(own)) <= _PARTITIONS_AT_ONCE / 4:
            yield starts, sorted(partitions)
            starts, partitions = set(), set()
        starts.add(start)
        partitions.update(own)
    if starts:
        yield starts, sorted(partitions)


def _of_rows(
    ledger: LedgerSnapshot,
    selection: Selection,
    grouping: Grouping,
    weight: str | None,
    starts: set[int],
    partitions: list[Partition],
) -> dict[Any, float]:
    """The AUC of each key of these periods."""
    places: dict[Any, int] = {}
    parts = []
    for partition in partitions:
        loaded, rows = ledger.load_scored(partition, selection)
        keys, of_row, _ = grouping.group_rows(loaded, rows)
        wanted = [places.setdefault(key, len(places)) if _period_of(grouping, key) in starts else -1 for key in keys]
        groups = np.array(wanted, np.int64)[of_row]
        rows, groups = rows[groups >= 0], groups[groups >= 0]
        weights = weights_of(loaded, rows, weight) if weight else np.empty(0)
        parts.append((loaded.actuals[rows], loaded.entries["prediction"][rows], groups, weights))
    actual, prediction, group, weights = map(np.concatenate, zip(*parts, strict=True))
    values = auc.exact_auc(actual, prediction, group, len(places), weights if weight else None)
    return dict(zip(places, values.tolist(), strict=True))
