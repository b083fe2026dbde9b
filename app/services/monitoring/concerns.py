"""Concerns: what is wrong with a version's latest traffic, whether or not an alarm stands."""

from collections.abc import Iterator
from typing import NamedTuple

from app.errors import listed, quoted
from app.schemas.monitoring import Concern
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.registry import Version
from app.services.monitoring.actuals_delay import Delay, delay
from app.services.monitoring.input_shifts import Shifts, Traffic, faults, latest_traffic, shifts
from app.services.monitoring.large_errors import large_errors
from app.services.monitoring.latest import field_of
from app.services.summaries.codec import storable
from app.stats.monitoring.traffic_shift import extrapolation
from app.storage.db.sql import now

MAX_REFUSED_SHARE = 0.01
MAX_EXTRAPOLATED_SHARE = 0.5
MIN_ROWS = 20

_CAUSES = {
    "missing": "is missing",
    "unseen_level": "has a level that training never saw",
    "unreadable": "can't be read",
    "undefined": "has a value that the formula can't take",
}


@storable
class Findings(NamedTuple):
    """What a ledger says of one version. It holds until the next write, whatever the time."""

    standing: tuple[Concern, ...]
    delay: Delay
    shifts: Shifts

    def concerns(self) -> list[Concern]:
        """As of now."""
        time = now()
        stalled = " ".join(stall.detail for stall in self.delay.stalls if stall.since <= time)
        return [*self.standing, *([Concern(code="actuals_stalled", detail=stalled)] if stalled else [])]


def findings(ledger: LedgerSnapshot, number: int | None) -> Findings:
    """Of a version, or with None of the live one, whose inputs are then those of all the model's traffic."""

    def find() -> Findings:
        version = ledger.version(number)
        traffic = latest_traffic(ledger, version, number)
        moved = shifts(ledger, version, traffic, Selection(number))
        return Findings(tuple(_standing(ledger, version, traffic, moved)), delay(ledger), moved)

    return ledger.until_written(("findings", number), find, lambda found: 2000 + 300 * len(found.shifts.inputs))


def _standing(ledger: LedgerSnapshot, version: Version, traffic: Traffic, moved: Shifts) -> Iterator[Concern]:
    if detail := large_errors(ledger.view("sampled"), version):
        yield {"code": "large_errors", "detail": detail}

    own = field_of(traffic.served, "version") == version.number
    rows, refused = int(own.sum()) + len(traffic.refused), faults(traffic.refused)
    shifted = [each["column"] for each in moved.inputs if each["shifted"]]
    if not version.model.bins:
        # A known equation has no training rows, but it was not made for missing values or for levels that it lacks.
        unusual = [(column, count) for column, cause, count in refused if cause in ("missing", "unseen_level")]
        shifted = list({column: 0 for column, count in unusual if column and count >= max(MIN_ROWS, rows / 20)})
    if shifted:
        detail = f"The latest values of {listed(shifted)} are unlike those that the model was made for."
        yield {"code": "inputs_shifted", "detail": detail}

    flagged = field_of(traffic.served, "extrapolated")[own]
    if len(flagged) >= MIN_ROWS and flagged.mean() > MAX_EXTRAPOLATED_SHARE and traffic.frame:
        share, columns = extrapolation(version.model, traffic.frame, len(own))
        if share > MAX_EXTRAPOLATED_SHARE:
            where = f"in {listed(columns)}" if columns else "in how their inputs combine"
            detail = f"{share:.0%} of the latest {len(own):,} predictions lie outside the training data, {where}."
            yield {"code": "extrapolating", "detail": detail}

    if len(traffic.refused) > MAX_REFUSED_SHARE * rows:
        why = "; ".join(f"{_fault(column, cause)} in {count:,}" for column, cause, count in refused[:3])
        detail = f"{len(traffic.refused):,} of the latest {rows:,} rows got no prediction: {why}."
        yield {"code": "rows_refused", "detail": detail}


def _fault(column: str | None, cause: str) -> str:
    if cause == "id_or_time":
        return "the id is empty or taken, or the time is not usable"
    return f"{quoted(column) if column else 'an input'} {_CAUSES[cause]}"
