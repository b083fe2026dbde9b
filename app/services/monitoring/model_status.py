"""Each model's counts, error, alarm status and concerns, for the dashboard and for Prometheus."""

from collections.abc import Sequence
from typing import NamedTuple

from app.schemas.monitoring import Cause, Concern, Status
from app.services.ledger.snapshot import LedgerSnapshot
from app.services.monitoring import drift
from app.services.monitoring.concerns import findings
from app.services.monitoring.performance import by_version
from app.services.summaries.codec import storable
from app.storage.ledger import refusals


@storable
class ModelStatus(NamedTuple):
    """The errors are the live version's. So are the concerns. The counts are of all versions, `refused` by cause."""

    name: str
    version: int
    predictions: int
    waiting: int
    pending_actuals: int
    scored: int
    effective_n: int
    mspe: float | None
    expected_mspe: float | None
    status: Status
    cause: Cause | None
    refused: dict[str, int]
    concerns: Sequence[Concern] = ()
    unanswered: bool = False


def of_model(ledger: LedgerSnapshot) -> ModelStatus:
    """A concern can arise with time alone, so concerns are added to what is cached."""
    status = ledger.until_written("status", lambda: _measure(ledger))
    found = findings(ledger, None)
    return status._replace(concerns=found.concerns(), unanswered=found.delay.unanswered)


def _measure(ledger: LedgerSnapshot) -> ModelStatus:
    version = ledger.version(None)
    report = by_version(ledger)
    live = next((group["metrics"] for group in report["groups"] if group["key"] == version.number), None)
    status, cause = drift.status(ledger, version)
    return ModelStatus(
        name=version.name,
        version=version.number,
        predictions=report["predictions"],
        waiting=report["waiting"],
        pending_actuals=report["pending_actuals"],
        scored=live["n"] if live else 0,
        effective_n=live["effective_n"] if live else 0,
        mspe=live["mspe"] if live else None,
        expected_mspe=report["expected_mspe"],
        status=status,
        cause=cause,
        refused=refusals.by_cause(ledger.tx, ledger.model_row.id),
    )
