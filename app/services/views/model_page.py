"""The data of a model's page, read from one snapshot of its ledger."""

from typing import NamedTuple

from app.errors import Invalid
from app.schemas.metrics import Metrics
from app.schemas.models import VersionReport
from app.schemas.monitoring import Group, Performance
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.models.fit_spec import describe
from app.services.monitoring.concerns import findings
from app.services.monitoring.groupings import ByColumn, ByVersion, Ungrouped
from app.services.monitoring.performance import measure
from app.services.monitoring.summaries import scored_partitions
from app.services.runtime.context import Context
from app.services.views import samples, timeline
from app.storage import versions

# A column with more levels than this is not chosen unasked to divide the rows by.
FEW_LEVELS = 50


class Segments(NamedTuple):
    column: str | None
    groups: list[Group]
    error: str | None = None


class ModelPage(NamedTuple):
    """`whole`, `periods` and `tenures` cover all versions on a bare name. The rest are the one version's."""

    whole: Performance
    metrics: Metrics | None
    every: str
    choices: list[str]
    periods: list[Group]
    tenures: list[timeline.Tenure]
    sample: samples.ScoredSample
    segments: Segments
    unanswered: bool


def read_model_page(context: Context, ref: str, every: str | None, by: str | None) -> ModelPage:
    with open_snapshot(context, ref) as (ledger, number):
        version, selection = ledger.version(number), Selection(number)
        whole = measure(ledger, selection, ByVersion(), with_auc=False)
        own = (group["metrics"] for group in whole["groups"] if group["key"] == version.number)
        metrics = next((each for each in own if each["n"]), None)
        if metrics and version.model.outcome.family.has_labels:
            metrics = measure(ledger, Selection(version.number), Ungrouped())["metrics"]
        choices = timeline.periods_for(ledger, selection)
        period = every if every is not None and every in choices else timeline.natural_period(ledger, selection)
        scored = scored_partitions(ledger, version.model.outcome.family, selection).get(version.number, ())
        return ModelPage(
            whole,
            metrics,
            period,
            choices,
            timeline.by_period(ledger, selection, period),
            [] if number else timeline.tenures(ledger, period),
            samples.latest_scored(ledger, version.number, scored),
            _segments(ledger, version.number, by) if metrics else Segments(None, []),
            findings(ledger, number).delay.unanswered,
        )


def _segments(ledger: LedgerSnapshot, number: int, by: str | None) -> Segments:
    inputs = ledger.version(number).model.describe()["inputs"]
    few = (
        each["name"] for each in inputs if each["type"] == "boolean" or 0 < len(each.get("levels", ())) <= FEW_LEVELS
    )
    column = by or next(few, None)
    if column is None:
        return Segments(None, [])
    try:
        groups = measure(ledger, Selection(number), ByColumn(column), with_auc=False)["groups"]
    except Invalid as error:
        return Segments(column, [], error.detail)
    return Segments(column, [group for group in groups if group["metrics"]["n"]])


def side_by_side(
    context: Context, name: str, start: int, count: int
) -> tuple[list[tuple[VersionReport, Group | None]], int]:
    """Some of a model's versions, newest first, each with what it has served; and how many there are."""
    with open_snapshot(context, name) as (ledger, _):
        groups = (
            measure(ledger, Selection(), ByVersion(), with_auc=False)["groups"] if ledger.model_row.live_version else []
        )
        served: dict[object, Group] = {group["key"]: group for group in groups}
        rows = versions.page(ledger.tx, ledger.model_row.id, 0, ledger.model_row.next_version)[::-1]
        shown = rows[start : start + count]
        return [(describe(ledger.tx, ledger.model_row, row), served.get(row.number)) for row in shown], len(rows)
