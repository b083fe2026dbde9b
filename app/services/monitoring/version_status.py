"""The recent errors of every version that serves traffic, for Prometheus."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from app.schemas.monitoring import Concern, Group
from app.services.ledger.filters import last_report
from app.services.ledger.snapshot import LedgerSnapshot, Selection, snapshots_of
from app.services.monitoring import drift, model_status
from app.services.monitoring.concerns import findings
from app.services.monitoring.latest import RECENT, latest
from app.services.monitoring.model_status import ModelStatus
from app.services.monitoring.performance import by_version
from app.services.monitoring.summaries import scored_partitions
from app.services.runtime.context import Context
from app.services.summaries.codec import storable
from app.services.summaries.partitions import served_in
from app.storage import models
from app.storage.jobs import MIN_SUMMARISED_ROWS
from app.storage.ledger import actuals
from app.storage.ledger.locks import ledger_transaction

# A version serves traffic if it answered within this many microseconds of its model's latest prediction.
SERVING = 24 * 3_600_000_000


@storable
class VersionStatus(NamedTuple):
    """The recent errors are those of its latest `RECENT` predictions that have actuals."""

    number: int
    live: bool
    predictions: int
    waiting: int
    scored: int
    mspe: float | None
    expected_mspe: float | None
    recent_scored: int
    recent_mspe: float | None
    recent_bias: float | None
    alarm: bool
    concerns: Sequence[Concern] = ()


class Monitored(NamedTuple):
    """`versions` starts with the live one. `last_actual` is when any was last reported, in microseconds."""

    model: ModelStatus
    versions: list[VersionStatus]
    last_actual: int | None


def of_models(context: Context, only: str | None = None) -> Iterator[Monitored]:
    after = ""
    while True:
        with ledger_transaction(context.database, only) as tx:
            rows = models.page(tx, after, 100, only)
            found = list(map(_of_model, snapshots_of(context, tx, rows)))
        if not rows:
            return
        yield from found
        after = rows[-1].name


def warm(context: Context, after: str, count: int) -> str | None:
    """Caches the status of the next models by name, if their ledgers are too short to have stored summaries.

    It gives the name to go on after, or None at the end.
    """
    with ledger_transaction(context.database) as tx:
        rows = models.page(tx, after, count)
        for ledger in snapshots_of(context, tx, [row for row in rows if row.next_position < MIN_SUMMARISED_ROWS]):
            _of_model(ledger)
    return rows[-1].name if rows else None


def _of_model(ledger: LedgerSnapshot) -> Monitored:
    model = model_status.of_model(ledger)
    versions, last_actual = ledger.until_written("versions", lambda: (_versions(ledger), _last_actual(ledger)))
    versions = [
        each._replace(concerns=model.concerns if each.live else findings(ledger, each.number).concerns())
        for each in versions
    ]
    return Monitored(model, versions, last_actual)


def _versions(ledger: LedgerSnapshot) -> list[VersionStatus]:
    live, last = ledger.version(None).number, dict[int, int]()
    for partition in ledger.partitions(Selection()):
        for number, served in served_in(ledger, partition).items():
            last[number] = max(served.latest, last.get(number, served.latest))
    newest = max(last.values(), default=0)
    serving = sorted(number for number, time in last.items() if time >= newest - SERVING and number != live)
    groups = {group["key"]: group for group in by_version(ledger)["groups"]}
    return [_of_version(ledger, number, groups.get(number)) for number in (live, *serving)]


@np.errstate(over="ignore", invalid="ignore")
def _of_version(ledger: LedgerSnapshot, number: int, group: Group | None) -> VersionStatus:
    version = ledger.version(number)
    partitions = scored_partitions(ledger, version.model.outcome.family, Selection()).get(number, {})
    parts = latest(ledger, Selection(number), RECENT, partitions, scored=True)
    errors = np.concatenate([[], *(loaded.errors(rows) for loaded, rows in parts)])
    return VersionStatus(
        number=number,
        live=number == ledger.model_row.live_version,
        predictions=group["predictions"] if group else 0,
        waiting=group["waiting"] if group else 0,
        scored=group["metrics"]["n"] if group else 0,
        mspe=group["metrics"]["mspe"] if group else None,
        expected_mspe=version.model.expected_mspe,
        recent_scored=len(errors),
        recent_mspe=float(np.mean(errors * errors)) if len(errors) else None,
        recent_bias=float(errors.mean()) if len(errors) else None,
        alarm=drift.status(ledger, version)[0] == "alarm",
    )


def _last_actual(ledger: LedgerSnapshot) -> int | None:
    """An actual that still waits for its prediction counts too."""
    times = [last_report(ledger, partition) for partition in ledger.partitions(Selection())]
    times += [time for _, time in actuals.latest_pending(ledger.tx, ledger.model_row.id, 0, 1)]
    return max((time for time in times if time > 0), default=None)
