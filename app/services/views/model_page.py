"""Everything that a ledger says of one version, from one snapshot."""

from typing import NamedTuple

from app.errors import Invalid
from app.schemas.metrics import Metrics
from app.schemas.models import VersionReport
from app.schemas.monitoring import Group, Performance
from app.services.ledger.snapshot import LedgerSnapshot, Selection, viewing
from app.services.models.fit_spec import describe
from app.services.monitoring.groupings import ByColumn, ByVersion, Whole
from app.services.monitoring.performance import measure
from app.services.monitoring.summaries import scored_runs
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


def read_model_page(context: Context, ref: str, every: str | None, by: str | None) -> ModelPage:
    with viewing(context, ref) as (view, number):
        version, selection = view.version(number), Selection(number)
        whole = measure(view, selection, ByVersion(), with_auc=False)
        own = (group["metrics"] for group in whole["groups"] if group["key"] == version.number)
        metrics = next((each for each in own if each["n"]), None)
        if metrics and version.model.family == "logistic":
            metrics = measure(view, Selection(version.number), Whole())["metrics"]
        choices = timeline.periods_for(view, selection)
        period = every if every is not None and every in choices else timeline.natural_period(view, selection)
        scored = {run.number for run in scored_runs(view, version.model.family, selection).get(version.number, ())}
        return ModelPage(
            whole,
            metrics,
            period,
            choices,
            timeline.by_period(view, selection, period),
            [] if number else timeline.tenures(view, period),
            samples.latest_scored(view, version.number, scored),
            _segments(view, version.number, by) if metrics else Segments(None, []),
        )


def _segments(view: LedgerSnapshot, number: int, by: str | None) -> Segments:
    inputs = view.version(number).model.describe()["inputs"]
    few = (
        each["name"] for each in inputs if each["type"] == "boolean" or 0 < len(each.get("levels", ())) <= FEW_LEVELS
    )
    column = by or next(few, None)
    if column is None:
        return Segments(None, [])
    try:
        groups = measure(view, Selection(number), ByColumn(column), with_auc=False)["groups"]
    except Invalid as error:
        return Segments(column, [], error.detail)
    return Segments(column, [group for group in groups if group["metrics"]["n"]])


def side_by_side(
    context: Context, name: str, start: int, count: int
) -> tuple[list[tuple[VersionReport, Group | None]], int]:
    """Some of a name's versions, newest first, each with what it has served; and how many there are."""
    with viewing(context, name) as (view, _):
        groups = measure(view, Selection(), ByVersion(), with_auc=False)["groups"] if view.head.live_version else []
        served: dict[object, Group] = {group["key"]: group for group in groups}
        rows = versions.page(view.tx, view.head.id, 0, view.head.next_version)[::-1]
        shown = rows[start : start + count]
        return [(describe(view.tx, view.head, row), served.get(row.number)) for row in shown], len(rows)
