"""A ledger's timeline: periods that suit its length, and which version served when."""

from typing import NamedTuple

import numpy as np

from app.columns import Ints, time_text
from app.schemas.monitoring import Group
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring import pruned_totals
from app.services.monitoring.groupings import ByPeriod
from app.services.monitoring.performance import measure
from app.services.summaries.partitions import Summariser, summaries
from app.storage import models
from app.storage.ledger.reader import LedgerSlice
from app.time_zones import time_zone

HOUR = 3_600_000_000
PERIODS = {"hour": HOUR, "day": 24 * HOUR, "week": 7 * 24 * HOUR, "month": 30 * 24 * HOUR}
NATURAL_PERIODS = 75
MAX_PERIODS = 1_000


class Tenure(NamedTuple):
    """From `since` on, most predictions came from this version."""

    since: str
    version: int
    expected_mspe: float | None


def span(ledger: LedgerSnapshot, selection: Selection) -> tuple[int, int]:
    """Times that enclose the selected predictions, pruned ones too."""
    times = [time for each in ledger.partitions(selection) for time in (each.earliest, each.latest)]
    if (totals := pruned_totals.kept(ledger)) and len(past := totals.entries["time"][selection.mask(totals.entries)]):
        times += [int(past.min()), int(past.max())]
    earliest, latest = min(times, default=0), max(times, default=0)
    cut = selection.within(earliest, latest)
    return earliest if cut.since is None else cut.since, latest if cut.until is None else cut.until


def periods_for(ledger: LedgerSnapshot, selection: Selection, limit: int = MAX_PERIODS) -> list[str]:
    """The periods of which the selection spans no more than `limit`, shortest first. Months always do."""
    earliest, latest = span(ledger, selection)
    return [every for every, length in PERIODS.items() if latest - earliest <= limit * length or every == "month"]


def natural_period(ledger: LedgerSnapshot, selection: Selection) -> str:
    return periods_for(ledger, selection, NATURAL_PERIODS)[0]


def by_period(ledger: LedgerSnapshot, selection: Selection, every: str, weight: str | None = None) -> list[Group]:
    return measure(ledger, selection, ByPeriod(every, time_zone("UTC")), with_auc=False, weight=weight)["groups"]


def tenures(ledger: LedgerSnapshot, every: str, selection: Selection) -> list[Tenure]:
    """Read from the ledger, since history that was loaded is older than any promotion."""
    parts = summaries(ledger, Summariser("served by hour", _served, lambda found: found.nbytes), Selection()).values()
    served = np.concatenate([np.empty((0, 3), np.int64), *parts])
    if totals := pruned_totals.kept(ledger):
        past = totals.entries["time"], totals.entries["version"], totals.periods["counts"][:, 0]
        served = np.concatenate([served, np.stack(past, axis=1)])
    served = _summed(served[:, 0], served[:, 1], served[:, 2], PERIODS[every])
    period = served[:, 0] // PERIODS[every]
    order = np.lexsort((-served[:, 2], period))
    busiest = served[order[np.unique(period[order], return_index=True)[1]]]
    changes: list[tuple[int, int]] = []
    for time, number, _ in busiest[np.diff(busiest[:, 1], prepend=0) != 0].tolist():
        # The version may have taken over late in the period before.
        before = served[(served[:, 1] == number) & (period == time // PERIODS[every] - 1), 0]
        changes.append((int(before[0]) if len(before) and changes and before[0] > changes[-1][0] else time, number))
    live, promoted_at = models.promotions_of(ledger.tx, ledger.model_row.id)[-1]
    if not changes or (changes[-1][1] != live and promoted_at > changes[-1][0]):
        changes.append((promoted_at, live))
    # Those that began before the selection ends, from the one under way at its start.
    changes = [change for change in changes if selection.until is None or change[0] < selection.until]
    begun = sum(selection.since is not None and time <= selection.since for time, _ in changes)
    changes = changes[max(begun - 1, 0) :]
    return [Tenure(time_text(time), number, ledger.version(number).model.expected_mspe) for time, number in changes]


def _served(loaded: LedgerSlice, rows: Ints) -> Ints:
    entries = loaded.entries
    return _summed(entries["time"][rows], entries["version"][rows], np.ones(len(rows), np.int64), HOUR)


def _summed(times: Ints, numbers: Ints, counts: Ints, length: int) -> Ints:
    """A row for each period and version: its first time, the version, and its predictions."""
    order = np.argsort(times, kind="stable")
    keys = times[order] // length * 2**32 + numbers[order]
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    sums = np.bincount(which, counts[order]).astype(np.int64)
    return np.stack([times[order[first]], numbers[order[first]], sums], axis=1)
