"""The charts of a model's metrics by period."""

from collections.abc import Callable, Sequence
from functools import partial

from app.columns import time_text
from app.dashboard.charts import DASHED, GREY, Figure, guide, series, title
from app.dashboard.formatting import error, error_name, positive_share
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Alarm
from app.services.views.model_page import Periods
from app.services.views.timeline import PERIODS
from app.tabular.types.dates import iso_time

RED = "var(--red)"
MAX_MARKS = 12

_HOVER_FORMATS = {"hour": "%-d %b %Y, %H:00", "day": "%-d %b %Y", "week": "Week of %-d %b %Y", "month": "%b %Y"}


def error_over_time(periods: Periods, family: str, expected_mspe: float | None, alarms: Sequence[Alarm]) -> Figure:
    """Some period has actuals."""
    times, metrics = _scored(periods)
    errors, first = [error(each["mspe"], family) for each in metrics], times[0]
    bands = [(time, each["mspe_interval"]) for time, each in zip(times, metrics, strict=True) if each["mspe_interval"]]
    tenures, alarms = periods.tenures[-MAX_MARKS:], alarms[-MAX_MARKS:]
    changes = [tenure for tenure in tenures[1:] if tenure.since > first]
    last = max([_end(periods, times), *(each.since for each in tenures), *(each["raised_at"] for each in alarms)])
    steps = [(max(each.since, first) if at else first, each.expected_mspe) for at, each in enumerate(periods.tenures)]
    steps = steps or [(first, expected_mspe)]
    expected = [error(mspe, family) for _, mspe in (*steps, steps[-1])]

    edge = _mid_period(periods, first) | {"x": [time for time, _ in bands], "mode": "lines", "hoverinfo": "skip"}
    edge["line"] = {"width": 0}
    lower, upper = ([error(band[side], family) for _, band in bands] for side in (0, 1))
    staircase = {"name": "Expected", "line": DASHED | {"shape": "hv"}, "showlegend": set(expected) != {None}}
    data = [
        edge | {"y": lower, "showlegend": False},
        edge | {"y": upper, "fill": "tonexty", "fillcolor": "var(--band)", "name": "95% band"},
        guide([*(time for time, _ in steps), last], expected) | staircase,
        _by_period(periods, times, metrics, errors, ",.4~r") | {"name": error_name(family)},
    ]
    shapes = [_vertical("line", each.since, each.since) | {"line": DASHED | {"dash": "dot"}} for each in changes]
    for alarm in alarms:
        raised, cleared = alarm["raised_at"], alarm["cleared_at"] or last
        shapes.append(_vertical("rect", raised, cleared) | {"fillcolor": "var(--red-band)", "line": {"width": 0}})
        shapes.append(_vertical("line", raised, raised) | {"line": {"color": RED, "width": 1}})
    notes = [_note(tenure.since, f"v{tenure.version}", GREY, "bottom") for tenure in changes]
    notes += [_note(each["raised_at"], f"Alarm: {each['cause']}", RED, "top") for each in alarms]
    # A period with two or three actuals has a band so wide that it would flatten all the others.
    top = max((value for value in (*errors, *expected) if value is not None), default=0)
    axes = {"xaxis": _time_axis(first, last), "yaxis": {"range": [0, 1.3 * top or 1]} | title(error_name(family))}
    return {"data": data, "layout": axes | {"showlegend": True, "shapes": shapes, "annotations": notes}}


def coverage_over_time(periods: Periods) -> Figure | None:
    axis = {"range": [0, 1.04]}
    return _shares(periods, lambda each: each.get("coverage"), lambda each: each.get("nominal_coverage"), axis)


def wrong_labels_over_time(periods: Periods) -> Figure | None:
    return _shares(periods, lambda each: each.get("misclassification_rate"), None, {"rangemode": "tozero"})


def calibration_over_time(periods: Periods) -> Figure | None:
    observed, predicted = partial(positive_share, side="observed"), partial(positive_share, side="predicted")
    return _shares(periods, observed, predicted, {"rangemode": "tozero"})


def _shares(
    periods: Periods,
    share: Callable[[Metrics], float | None],
    aim: Callable[[Metrics], float | None] | None,
    axis: Figure,
) -> Figure | None:
    times, metrics = _scored(periods)
    shares = list(map(share, metrics))
    if set(shares) <= {None}:
        return None
    end, data = _end(periods, times), [_by_period(periods, times, metrics, shares, ".1%")]
    if aim:
        aims = list(map(aim, metrics))
        data.insert(0, guide([*times, end], [*aims, aims[-1]]) | {"line": DASHED | {"shape": "hv"}})
    return {"data": data, "layout": {"xaxis": _time_axis(times[0], end), "yaxis": axis | {"tickformat": "~%"}}}


def _scored(periods: Periods) -> tuple[list[str], list[Metrics]]:
    groups = [group for group in periods.groups if group["metrics"]["n"]]
    return [str(group["key"]) for group in groups], [group["metrics"] for group in groups]


def _by_period(
    periods: Periods, times: list[str], metrics: list[Metrics], values: Sequence[float | None], style: str
) -> Figure:
    points = series(times, values, [each["n"] for each in metrics], style) | _mid_period(periods, times[0])
    return points | {"xhoverformat": _HOVER_FORMATS[periods.every]}


def _end(periods: Periods, times: list[str]) -> str:
    return time_text(int(iso_time(times[-1])) + PERIODS[periods.every])


def _time_axis(first: str, last: str) -> Figure:
    """Left to find its own range, Plotly puts a millisecond around a single point."""
    return {"type": "date", "showgrid": False, "range": [first, last]}


def _mid_period(periods: Periods, start: str) -> Figure:
    """A period's point stands at its middle, where it is in step with the marks of alarms and versions."""
    length = "M1" if periods.every == "month" else PERIODS[periods.every] // 1000
    return {"xperiod": length, "xperiod0": start, "xperiodalignment": "middle"}


def _vertical(kind: str, start: str, end: str) -> Figure:
    return {"type": kind, "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}


def _note(time: str, text: str, colour: str, side: str) -> Figure:
    place = {"x": time, "xanchor": "right", "yref": "paper", "y": int(side == "top"), "yanchor": side, "xshift": -3}
    return place | {"text": text, "showarrow": False, "font": {"color": colour}}
