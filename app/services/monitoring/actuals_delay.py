"""The concern `actuals_stalled`: actuals that are long overdue, or that match no prediction.

The ledger gives the time at which they become overdue. That holds until the next write, and only the last step reads
the clock.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.columns import Ints, time_text
from app.errors import quoted
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring.latest import reported_at
from app.services.summaries.codec import storable
from app.services.summaries.partitions import Summariser, summary
from app.storage.ledger import actuals
from app.storage.ledger.reader import LedgerSlice

MINUTE = 60_000_000
HOUR, DAY = 60 * MINUTE, 1440 * MINUTE
# The usual delay is taken from this long before the last actual, which covers a monthly delivery.
MEMORY = 35 * DAY
# Deliveries closer together than this are one.
DELIVERY = 10 * MINUTE
# Until a schedule shows, actuals may turn out to come weekly; or quarterly, where they are slow.
FIRST_GRACE, MAX_GRACE = 8 * DAY, 95 * DAY
MIN_ROWS = 10
# Where only some predictions ever get an actual, a stretch without one must be this unlikely.
CHANCE = 1e-5
MAX_PENDING_READ = 10_000


@storable
class Stall(NamedTuple):
    """From the time `since` on, `detail` is a concern."""

    since: int
    detail: str


@storable
class Delay(NamedTuple):
    """`unanswered` says that the latest predictions have no actuals, and that it is too soon to know when they will."""

    stalls: tuple[Stall, ...] = ()
    unanswered: bool = False


@storable
class _Arrivals(NamedTuple):
    """How a partition's actuals came. `rows` are the predictions up to `newest`, the last that has an actual."""

    answered: int
    rows: int
    newest: int
    first: int
    last: int
    at_last: int
    deliveries: Ints
    lag: int | None
    history_lag: int | None
    lead: int


def delay(ledger: LedgerSnapshot) -> Delay:
    how = Summariser("arrivals", _arrivals, lambda found: sum(300 + each.deliveries.nbytes for each in found))
    partitions = list(ledger.partitions(Selection()))
    parts = [part for each in partitions if each.may_have_actuals for part in summary(ledger, how, each, Selection())]
    last = max((part.last for part in parts), default=0)
    recent = [part for part in parts if part.last >= last - MEMORY]
    unmatched = _unmatched(ledger, recent) if partitions and ledger.model_row.pending else ()
    if not parts:
        return Delay(unmatched)

    newest = max(part.newest for part in parts)
    share = sum(part.answered for part in recent) / sum(part.rows for part in recent)
    waiting_since = _time_of_waiting(ledger, newest, _significant_run(share))
    if waiting_since is None:
        return Delay(unmatched)
    lag, grace, is_regular = _usual_delay(recent, last - min(part.first for part in parts))
    detail = (
        f"No prediction made after {time_text(newest)} has an actual, though this model's usually come within "
        f"{_duration(lag)}. The last came at {time_text(last)}. Check the job that reports them."
    )
    return Delay((*unmatched, Stall(waiting_since + lag + grace, detail)), not is_regular)


def _usual_delay(parts: Sequence[_Arrivals], record: int) -> tuple[int, int, bool]:
    """How long actuals take, how much longer is far longer, and whether they have been coming long enough to tell."""
    deliveries = np.unique(np.concatenate([part.deliveries for part in parts]))
    pause = int(np.diff(deliveries).max(initial=0)) * DELIVERY
    lags = [part.lag for part in parts if part.lag is not None]
    # Loaded history was late by its own age. Its newest rows bound the delay.
    lag = max(lags) if lags else min(part.history_lag or 0 for part in parts) + pause
    is_regular = record >= 3 * lag > 0 or (len(deliveries) >= 5 and pause >= DAY / 2)
    if not is_regular:
        return lag, min(max(3 * lag, FIRST_GRACE), MAX_GRACE), False
    return lag, max(min(3 * lag, 4 * max(pause, DAY)), min(max(record, MINUTE), HOUR)), True


def _significant_run(share: float) -> int:
    """How many failures in a row are beyond chance, where this share succeeds."""
    return max(MIN_ROWS, math.ceil(math.log(CHANCE) / math.log1p(-min(share, 0.99))))


def _time_of_waiting(ledger: LedgerSnapshot, after: int, place: int) -> int | None:
    """The time of the prediction that has this place, in order of time, of those made `after` that wait."""
    selection, times = Selection(since=after + 1), np.empty(0, np.int64)
    for partition in sorted(ledger.partitions(selection), key=lambda each: each.earliest):
        if len(times) == place and partition.earliest >= times[-1]:
            break
        loaded, rows = ledger.load(partition, selection)
        times = np.sort(np.concatenate([times, loaded.entries["time"][rows[loaded.waiting[rows]]]]))[:place]
    return int(times[-1]) if len(times) == place else None


def _unmatched(ledger: LedgerSnapshot, parts: Sequence[_Arrivals]) -> tuple[Stall, ...]:
    """A run of actuals that match nothing since the last that did, or a request in which next to none did."""
    last, matched = max((part.last for part in parts), default=0), sum(part.answered for part in parts)
    pending = actuals.latest_pending(ledger.tx, ledger.model_row.id, last - MINUTE, MAX_PENDING_READ)
    run = sum(time > last for _, time in pending)
    with_last = len(pending) - run
    share = matched / (matched + ledger.model_row.pending - run) if matched else 1.0
    if run < min(_significant_run(share), MAX_PENDING_READ):
        at_last = sum(part.at_last for part in parts if part.last >= last - MINUTE)
        if with_last < max(MIN_ROWS, 20 * at_last):
            return ()
        run = len(pending)
    detail = (
        f"{'At least ' * (run == MAX_PENDING_READ)}{run:,} of the latest actuals match no prediction, such as "
        f"{', '.join(quoted(text) for text, _ in pending[:3])}. Check that both are sent with the same ids or subjects."
    )
    # Where actuals often come before their predictions, these get time to follow.
    lead = max((part.lead for part in parts), default=0)
    return (Stall(pending[run - 1][1] + 4 * lead if lead else 0, detail),)


def _arrivals(loaded: LedgerSlice, rows: Ints) -> list[_Arrivals]:
    answered = rows[~np.isnan(loaded.actuals[rows])]
    if not len(answered):
        return []
    times, reported = loaded.entries["time"], reported_at(loaded, answered, first=True)
    ordered, newest = np.sort(reported), int(times[answered].max())
    # The deliveries in memory, and the one before them.
    remembered = reported >= ordered[max(np.searchsorted(ordered, ordered[-1] - MEMORY) - 1, 0)]
    lags, history = (reported - times[answered])[remembered], loaded.entries["history"][answered][remembered]
    early, late = np.quantile(lags[~history], [0.1, 0.99], method="higher") if not history.all() else (0, None)
    return [
        _Arrivals(
            answered=len(answered),
            rows=int(((times[rows] <= newest) & ~loaded.voided[rows]).sum()),
            newest=newest,
            first=int(ordered[0]),
            last=int(ordered[-1]),
            at_last=int((ordered >= ordered[-1] - MINUTE).sum()),
            deliveries=np.unique(reported[remembered] // DELIVERY),
            lag=None if late is None else max(int(late), 1),
            history_lag=max(int(lags[history].min()), 1) if history.any() else None,
            lead=max(-int(early), 0),
        )
    ]


def _duration(microseconds: int) -> str:
    for unit, length in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if microseconds >= 2 * length:
            return f"{math.ceil(microseconds / length):,} {unit}"
    return f"{max(math.ceil(microseconds / 1e6), 2)} seconds"
