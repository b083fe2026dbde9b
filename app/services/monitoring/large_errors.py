"""The concern `large_errors`: an MSPE several times the expected one, and the rows that make it."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints
from app.errors import quoted
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.models.registry import Version
from app.services.monitoring.latest import RECENT, field_of, latest, reported_at
from app.services.monitoring.summaries import scored_partitions
from app.services.summaries.codec import storable
from app.services.summaries.partitions import Summariser, summary
from app.services.summaries.store import Scope
from app.stats.monitoring.large_errors import (
    EXTREME_RATIO,
    Usual,
    is_far_above,
    is_far_above_when_trimmed,
    usual_from_fit,
    usual_from_traffic,
)
from app.storage.ledger.reader import LedgerSlice

WORST_KEPT, WORST_NAMED = 20, 5


@storable
class _Errors(NamedTuple):
    """The number and the sum of some squared errors, and the worst of them with their positions."""

    n: int
    total: float
    worst: Floats
    positions: Ints


def large_errors(ledger: LedgerSnapshot, version: Version) -> str | None:
    """Judges the latest predictions that have actuals, and then the actuals that came last, whole requests of them."""
    model, selection = version.model, Selection(version.number)
    partitions = scored_partitions(ledger, model.outcome.family, Selection()).get(version.number, {})
    parts = latest(ledger, selection, RECENT, partitions, scored=True)
    if not parts:
        return None
    predictions = field_of(parts, "prediction").astype(np.float64)
    usual = usual_from_fit(model, predictions) or _usual_at_first(ledger, selection, partitions)
    if usual is None:
        return None
    has_labels, scale = model.outcome.family.has_labels, float(np.abs(predictions).max())
    too_large = partial(is_far_above, usual, has_labels, scale=scale)
    errors = _merged([_errors_of(*part) for part in parts])
    if not too_large(errors.n, errors.total):
        if errors.n < RECENT:
            return None
        # A known equation's usual MSPE is trimmed itself, and so too low for this test.
        fitted = model.expected_mspe is not None and not has_labels
        if fitted and is_far_above_when_trimmed(usual, errors.n, errors.total, errors.worst, scale):
            return _detail(ledger, errors, usual, from_fit=True)
        errors = _reported_last(ledger, selection, partitions)
        # A bad spell in the middle of loaded history is over, and the alarm has told of it.
        few = errors.worst.sum() > errors.total / 2 or errors.total > EXTREME_RATIO * errors.n * usual.mspe
        if not (few and too_large(errors.n, errors.total)):
            return None
    return _detail(ledger, errors, usual, model.expected_mspe is not None or has_labels)


def _detail(ledger: LedgerSnapshot, errors: _Errors, usual: Usual, from_fit: bool) -> str:
    named = errors.positions[:WORST_NAMED]
    ids = np.empty(len(named), object)
    for loaded, rows, places in LedgerSlice.at(ledger.tx, ledger.model_row.id, named):
        ids[places] = loaded.ids(rows)
    against = f"{usual.mspe:.3g} was expected" if from_fit else f"its first outcomes had {usual.mspe:.3g}"
    return (
        f"The MSPE of the latest {errors.n:,} outcomes is {errors.total / errors.n:.3g}, where {against}. "
        f"Check the inputs and actuals of the worst: {', '.join(map(quoted, ids))}."
    )


def _usual_at_first(ledger: LedgerSnapshot, selection: Selection, partitions: Collection[Partition]) -> Usual | None:
    def first_errors(partition: Partition) -> Floats:
        loaded, rows = ledger.load_scored(partition, selection)
        return loaded.errors(rows[:RECENT])

    errors = np.empty(0)
    for partition in sorted(partitions, key=lambda each: (each.earliest, each.number)):
        key = ("first errors", selection.version)
        found = ledger.of_partition(key, partition, partial(first_errors, partition), lambda found: found.nbytes)
        errors = np.concatenate([errors, found])
        if len(errors) >= RECENT:
            break
    return usual_from_traffic(errors[:RECENT])


def _reported_last(ledger: LedgerSnapshot, selection: Selection, partitions: Collection[Partition]) -> _Errors:
    def report_times(loaded: LedgerSlice, rows: Ints) -> Ints:
        """The last 1,000 reports, as rows of a time and a count."""
        times = np.sort(reported_at(loaded, rows[ledger.counted(loaded, rows)]))[-RECENT:]
        return np.column_stack(np.unique(times, return_counts=True))

    def since(start: int, partition: Partition) -> _Errors:
        loaded, rows = ledger.load_scored(partition, selection)
        return _errors_of(loaded, rows[reported_at(loaded, rows) >= start])

    how = Summariser("report times", report_times, lambda found: found.nbytes)
    reports = {partition: summary(ledger, how, partition, selection) for partition in partitions}
    recent, start = np.empty(0, np.int64), 0
    for times in sorted(reports.values(), key=lambda times: -times[-1, 0]):
        if len(recent) == RECENT and times[-1, 0] <= start:
            break
        recent = np.sort(np.concatenate([recent, np.repeat(*times.T)]))[-RECENT:]
        start = int(recent[0])
    parts = []
    for partition, times in reports.items():
        if times[-1, 0] >= start:
            # The cut is one of the partition's own times, so that it holds while other partitions get actuals.
            own = int(times[np.searchsorted(times[:, 0], start), 0])
            key, scope = ("errors reported", selection.version), Scope(partition.number, partition.number)
            make = partial(since, own, partition)
            parts.append(ledger.cached(key, scope, (partition.stamp, own), make, lambda _: 600))
    return _merged(parts)


@np.errstate(over="ignore")
def _errors_of(loaded: LedgerSlice, rows: Ints) -> _Errors:
    squares = loaded.errors(rows) ** 2
    return _merged([_Errors(len(rows), float(squares.sum()), squares, loaded.positions[rows])])


def _merged(parts: list[_Errors]) -> _Errors:
    squares, positions = np.concatenate([p.worst for p in parts]), np.concatenate([p.positions for p in parts])
    worst = np.argsort(-squares)[:WORST_KEPT]
    return _Errors(sum(p.n for p in parts), sum(p.total for p in parts), squares[worst], positions[worst])
