"""The data of a model's page, read from one snapshot of its ledger."""

from typing import Literal, NamedTuple

from app.schemas.metrics import Metrics
from app.schemas.models import VersionReport
from app.schemas.monitoring import Alarm, Group, Performance, PerSubject
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.models.fit_spec import describe
from app.services.monitoring.concerns import findings
from app.services.monitoring.groupings import ByVersion, Ungrouped
from app.services.monitoring.input_shifts import Shifts, latest_traffic, shifts
from app.services.monitoring.performance import measure
from app.services.monitoring.summaries import scored_partitions
from app.services.runtime.context import Context
from app.services.summaries.watched import watch
from app.services.views import samples, timeline
from app.services.views.segments import SegmentRanker, Segments
from app.services.views.time_window import (
    Preset,
    TimeWindow,
    WindowOptions,
    choose_window,
    presets,
    unresolved_by_version,
)
from app.storage import versions


class ModelPageOptions(WindowOptions):
    every: Literal["hour", "day", "week", "month"] | None = None
    by: str | None = None
    ranges: bool | None = None
    weight_column: str | None = None
    per_subject: PerSubject = "all"


class Periods(NamedTuple):
    """The window by period. An alarm's window is shown with all that came before it."""

    selection: Selection
    every: str
    choices: list[str]
    groups: list[Group]
    tenures: list[timeline.Tenure]


class ModelPage(NamedTuple):
    """`whole` and `periods` cover all versions on a bare name, and the rest are the one version's.

    `lifetime_mspe` alone ignores the window.
    """

    window: TimeWindow
    presets: list[Preset]
    whole: Performance
    metrics: Metrics | None
    periods: Periods
    sample: samples.ScoredSample
    segments: Segments
    shifts: Shifts
    lifetime_mspe: float | None
    unanswered: bool
    has_subjects: bool


class VersionRecord(NamedTuple):
    """A version, what it has served, and its alarm that stands or that stood when it was retired."""

    version: VersionReport
    served: Group | None
    alarm: Alarm | None


def read_model_page(context: Context, ref: str, options: ModelPageOptions) -> ModelPage:
    with open_snapshot(context, ref) as (snapshot, number):
        version, weight = snapshot.version(number), options.weight_column
        family, window = version.model.outcome.family, choose_window(snapshot, version.number, options)
        ledger, own = snapshot.view(options.per_subject), window.of(version.number)
        whole = measure(ledger, window.of(number), ByVersion(), with_auc=False, weight=weight)
        metrics = metrics_of(whole, version.number)
        if metrics and family.has_labels:
            metrics = measure(ledger, own, Ungrouped(), weight=weight)["metrics"]
        scored = scored_partitions(ledger, family, Selection(number)).get(version.number, {})
        sample, segments = samples.latest_scored(ledger, own, scored), Segments(None, [])
        if sample.ids:
            ranker, by = SegmentRanker(ledger, version.number, window, weight, scored), options.by
            segments = ranker.of_column(by, options.ranges) if by else ranker.of_likeliest_column(sample.columns)
        lifetime = metrics_of(measure(snapshot, Selection(number), ByVersion(), with_auc=False), version.number)
        page = ModelPage(
            window,
            presets(ledger, number, window),
            whole,
            metrics,
            _periods(ledger, Selection(number) if window.follows_alarm else window.of(number), options),
            sample,
            segments,
            _shifts(snapshot, window.of(number)),
            lifetime["mspe"] if lifetime else None,
            findings(snapshot, number).delay.unanswered,
            ledger.has_subjects,
        )
        if not segments.error:
            watch(snapshot, "page", number, options)
        return page


def metrics_of(by_version: Performance, number: int) -> Metrics | None:
    """None where that version has no outcomes."""
    own = (group["metrics"] for group in by_version["groups"] if group["key"] == number)
    return next((each for each in own if each["n"]), None)


def _periods(ledger: LedgerSnapshot, selection: Selection, options: ModelPageOptions) -> Periods:
    choices = timeline.periods_for(ledger, selection)
    every = options.every if options.every in choices else timeline.natural_period(ledger, selection)
    groups = timeline.by_period(ledger, selection, every, options.weight_column)
    return Periods(
        selection, every, choices, groups, [] if selection.version else timeline.tenures(ledger, every, selection)
    )


def _shifts(ledger: LedgerSnapshot, selection: Selection) -> Shifts:
    """Of the window's rows. A whole life's would hide a recent shift, so there the latest traffic is judged."""
    if selection.since is None and selection.until is None:
        return findings(ledger, selection.version).shifts
    once, version = ledger.view("sampled"), ledger.version(selection.version)
    selection = selection._replace(since=timeline.span(ledger, selection)[0])
    return shifts(once, version, latest_traffic(once, version, selection.version), selection)


def side_by_side(context: Context, name: str, start: int, count: int) -> tuple[list[VersionRecord], int]:
    """Some of a model's versions, newest first; and how many there are."""
    with open_snapshot(context, name) as (ledger, _):
        groups = (
            measure(ledger, Selection(), ByVersion(), with_auc=False)["groups"] if ledger.model_row.live_version else []
        )
        served: dict[object, Group] = {group["key"]: group for group in groups}
        alarms = unresolved_by_version(ledger)
        rows = versions.page(ledger.tx, ledger.model_row.id, 0, ledger.model_row.next_version)[::-1]
        shown = [
            VersionRecord(describe(ledger.tx, ledger.model_row, row), served.get(row.number), alarms.get(row.number))
            for row in rows[start : start + count]
        ]
        return shown, len(rows)
