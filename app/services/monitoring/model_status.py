"""Each model's state at a glance, for the dashboard and for Prometheus."""

from collections.abc import Iterator
from typing import NamedTuple

from app.schemas.monitoring import Status
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring import drift
from app.services.monitoring.groupings import ByVersion
from app.services.monitoring.performance import measure
from app.services.runtime.context import Context
from app.storage import models


class ModelStatus(NamedTuple):
    """The errors are the live version's. `predictions` and `waiting` count all versions'."""

    name: str
    version: int
    predictions: int
    waiting: int
    pending_actuals: int
    scored: int
    mspe: float | None
    expected_mspe: float | None
    status: Status


def of_model(view: LedgerSnapshot) -> ModelStatus:
    head = view.head
    return view.context.memo.get((head.id, "health"), head.tick, lambda: _measure(view))


def of_all_models(context: Context) -> Iterator[ModelStatus]:
    after = ""
    while True:
        with context.database.read() as tx:
            heads = models.page(tx, after, 100)
            found = [of_model(LedgerSnapshot(context, tx, head)) for head in heads if head.live_version]
        if not heads:
            return
        yield from found
        after = heads[-1].name


def _measure(view: LedgerSnapshot) -> ModelStatus:
    version = view.version(None)
    report = measure(view, Selection(), ByVersion(), with_auc=False)
    live = next((group["metrics"] for group in report["groups"] if group["key"] == version.number), None)
    return ModelStatus(
        name=version.name,
        version=version.number,
        predictions=report["predictions"],
        waiting=report["waiting"],
        pending_actuals=report["pending_actuals"],
        scored=live["n"] if live else 0,
        mspe=live["mspe"] if live else None,
        expected_mspe=report["expected_mspe"],
        status=drift.status(view, version),
    )
