"""The latest rows of a ledger, which drift and concerns judge."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from app.columns import Ints
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection, newest_first
from app.storage.ledger.reader import LedgerSlice

RECENT = 1_000


class Rows(NamedTuple):
    """Some rows of one partition."""

    loaded: LedgerSlice
    rows: Ints


def latest(
    ledger: LedgerSnapshot,
    selection: Selection,
    count: int = RECENT,
    partitions: Iterable[Partition] | None = None,
    scored: bool = False,
) -> list[Rows]:
    """The `count` selected entries with the latest prediction times. Naming their `partitions` saves reading others."""
    load = ledger.load_scored if scored else ledger.load
    found: dict[int, LedgerSlice] = {}
    best = np.empty((0, 3), np.int64)
    for partition in newest_first(ledger.partitions(selection) if partitions is None else partitions):
        if len(best) == count and (partition.latest, partition.number) < tuple(best[0, :2].tolist()):
            break
        found[partition.number], rows = load(partition, selection)
        times = found[partition.number].entries["time"][rows]
        last = np.argsort(times, kind="stable")[-count:]
        best = np.concatenate([best, np.stack([times[last], np.full(len(last), partition.number), rows[last]], axis=1)])
        best = best[np.lexsort(best.T[::-1])[-count:]]
        found = {number: found[number] for number in np.unique(best[:, 1]).tolist()}
    return [Rows(loaded, np.sort(best[best[:, 1] == number, 2])) for number, loaded in found.items()]


def field_of(parts: Iterable[Rows], name: str) -> Ints:
    """One field of these entries, end to end."""
    return np.concatenate([np.empty(0, np.int64), *(loaded.entries[name][rows] for loaded, rows in parts)])


def reported_at(loaded: LedgerSlice, rows: Ints, first: bool = False) -> Ints:
    """When the actuals of these rows, which all have one, were last reported, or first."""
    if len(rows) == len(loaded.reports) and np.array_equal(loaded.reports["position"], loaded.positions[rows]):
        return loaded.reports["time"].copy()  # Each was reported once, in order.
    reports = loaded.reports.take(np.argsort(loaded.reports["position"], kind="stable"))
    at = np.searchsorted(reports["position"], loaded.positions[rows], "left" if first else "right") - (not first)
    times: Ints = reports["time"][at]
    return times
