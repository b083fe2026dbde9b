"""Plotly figures as plain data. What all of them share is in static/charts.js."""

from collections.abc import Sequence
from datetime import datetime
from statistics import NormalDist
from typing import Any

from app.columns import time_text
from app.dashboard.formatting import error, error_name
from app.schemas.common import microseconds
from app.schemas.metrics import CalibrationBin
from app.schemas.models import Residual
from app.schemas.monitoring import Alarm
from app.services.views.model_page import ModelPage
from app.services.views.samples import ScoredSample
from app.services.views.timeline import PERIODS

Figure = dict[str, Any]

BLUE, BAND, GREY, RED = "var(--blue)", "var(--band)", "var(--grey)", "var(--red)"
MAX_MARKS = 12

_GUIDE = {"color": GREY, "width": 1.3, "dash": "dash"}
_ENTITIES = {ord(sign): f"&#{ord(sign)};" for sign in "&<>%$"}


def as_text(text: str) -> str:
    """Plotly reads tags, entities, %{} and $…$ in a label."""
    return (text if len(text) <= 40 else f"{text[:39]}…").translate(_ENTITIES)


def error_over_time(record: ModelPage, family: str, alarms: Sequence[Alarm]) -> Figure:
    groups = [group for group in record.periods if group["metrics"]["n"]]
    times, metrics = [group["key"] for group in groups], [group["metrics"] for group in groups]
    errors = [error(each["mspe"], family) for each in metrics]
    bands = [(time, each["mspe_interval"]) for time, each in zip(times, metrics, strict=True) if each["mspe_interval"]]
    tenures, alarms = record.tenures[-MAX_MARKS:], alarms[-MAX_MARKS:]
    first = str(times[0])
    end = time_text((microseconds(datetime.fromisoformat(str(times[-1]))) or 0) + PERIODS[record.every])
    last = max([end, *(tenure.since for tenure in tenures), *(alarm["raised_at"] for alarm in alarms)])
    steps = [(tenure.since if place else first, tenure.expected_mspe) for place, tenure in enumerate(record.tenures)]
    steps = steps or [(first, record.whole["expected_mspe"])]
    expected = [error(mspe, family) for _, mspe in (*steps, steps[-1])]

    middle = _mid_period(record.every, first)
    edge = middle | {"x": [time for time, _ in bands], "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    lower, upper = ([error(band[side], family) for _, band in bands] for side in (0, 1))
    staircase = {"name": "Expected", "line": _GUIDE | {"shape": "hv"}, "showlegend": set(expected) != {None}}
    data = [
        edge | {"y": lower, "showlegend": False},
        edge | {"y": upper, "fill": "tonexty", "fillcolor": BAND, "name": "95% band"},
        _guide([*(time for time, _ in steps), last], expected) | staircase,
        _series(times, errors, [each["n"] for each in metrics], ",.4~r") | {"name": error_name(family)} | middle,
    ]
    shapes = [_vertical("line", each.since, each.since) | {"line": _GUIDE | {"dash": "dot"}} for each in tenures[1:]]
    for alarm in alarms:
        raised, cleared = alarm["raised_at"], alarm["cleared_at"] or last
        shapes.append(_vertical("rect", raised, cleared) | {"fillcolor": "var(--red-band)", "line": {"width": 0}})
        shapes.append(_vertical("line", raised, raised) | {"line": {"color": RED, "width": 1}})
    notes = [_note(tenure.since, f"v{tenure.version}", GREY, "bottom") for tenure in tenures[1:]]
    notes += [_note(alarm["raised_at"], f"Alarm: {alarm['cause']}", RED, "top") for alarm in alarms]
    # A period with two or three actuals has a band so wide that it would flatten all the others.
    top = max((value for value in (*errors, *expected) if value is not None), default=0)
    axis = {"range": [0, 1.3 * top or 1]} | _title(error_name(family))
    layout = {"xaxis": {"type": "date", "showgrid": False, "range": [first, last]}, "yaxis": axis, "showlegend": True}
    return {"data": data, "layout": layout | {"shapes": shapes, "annotations": notes}}


def coverage_over_time(record: ModelPage) -> Figure | None:
    groups = [group for group in record.periods if group["metrics"].get("coverage") is not None]
    if not groups:
        return None
    times, metrics = [group["key"] for group in groups], [group["metrics"] for group in groups]
    data = [
        _guide(times, [each["nominal_coverage"] for each in metrics]),
        _series(times, [each["coverage"] for each in metrics], [each["n"] for each in metrics], ".1%"),
    ]
    axes = {"xaxis": {"type": "date", "showgrid": False}, "yaxis": {"tickformat": ".0%", "range": [0, 1.04]}}
    return {"data": data, "layout": axes}


def predicted_against_actual(sample: ScoredSample, response: str) -> Figure:
    ends = [min(sample.predictions), max(sample.predictions)]
    data = [_points(sample.predictions, sample.actuals), _guide(ends, ends)]
    return _plot(data, f"Predicted {response}", f"Actual {response}")


def errors_against_predicted(sample: ScoredSample, response: str) -> Figure:
    errors = [actual - predicted for predicted, actual in zip(sample.predictions, sample.actuals, strict=True)]
    return _around_zero(sample.predictions, errors, f"Predicted {response}", "Actual − predicted")


def probabilities_by_outcome(sample: ScoredSample, positive: str) -> Figure:
    pairs = list(zip(sample.predictions, sample.actuals, strict=True))
    bins = {"start": 0, "end": 1.0001, "size": 0.050005}
    bars = {"type": "histogram", "xbins": bins, "opacity": 0.65, "hoverinfo": "y"}
    data = [
        bars | {"x": [p for p, actual in pairs if actual == outcome], "name": name, "marker": {"color": colour}}
        for outcome, name, colour in (
            (0, f"Actual: not {as_text(positive)}", "#98a2b3"),
            (1, f"Actual: {as_text(positive)}", BLUE),
        )
    ]
    figure = _plot(data, "Predicted probability", "Predictions")
    figure["layout"] |= {"barmode": "overlay", "showlegend": True}
    figure["layout"]["xaxis"] |= {"tickformat": ".0%", "range": [0, 1]}
    return figure


def calibration(bins: Sequence[CalibrationBin]) -> Figure:
    used = [each for each in bins if each["n"]]
    x, y = [each["predicted"] for each in used], [each["observed"] for each in used]
    data = [_guide([0, 1], [0, 1]), _series(x, y, [each["n"] for each in used], ".1%")]
    figure = _plot(data, "Predicted probability", "Share that came true")
    for axis in figure["layout"].values():
        axis["tickformat"] = ".0%"
    return figure


def residuals_against_fitted(rows: Sequence[Residual]) -> Figure:
    return _around_zero([row["fitted"] for row in rows], [row["residual"] for row in rows], "Fitted", "Residual")


def residual_quantiles(rows: Sequence[Residual]) -> Figure:
    ordered, count = sorted(row["residual"] for row in rows), len(rows)
    normal = [NormalDist().inv_cdf((place + 0.5) / count) for place in range(count)]
    # As in R's qqline, the line goes through the quartiles.
    low, high = count // 4, 3 * count // 4
    slope = (ordered[high] - ordered[low]) / ((normal[high] - normal[low]) or 1)
    ends = [normal[0], normal[-1]]
    line = _guide(ends, [ordered[low] + slope * (end - normal[low]) for end in ends])
    return _plot([_points(normal, ordered), line], "Normal quantile", "Residual")


def influence(rows: Sequence[Residual]) -> Figure:
    points = _points([row["leverage"] for row in rows], [row["cooks_distance"] for row in rows])
    points |= {"customdata": [row["row"] for row in rows], "hovertemplate": "Row %{customdata}<extra></extra>"}
    return _plot([points], "Leverage", "Cook’s distance")


def sparkline(values: Sequence[float | None], expected: float | None) -> dict[str, Any] | None:
    """Heights in percent from the top, for an SVG that needs no script."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return None
    top = max(*known, 1.5 * (expected or 0)) or 1
    points = [
        f"{100 * place / (len(known) - 1):.1f},{100 - 92 * (value / top):.1f}" for place, value in enumerate(known)
    ]
    return {"points": " ".join(points), "expected": None if expected is None else round(100 - 92 * (expected / top), 1)}


def _mid_period(every: str, start: str) -> Figure:
    """A period's point stands at its middle, where it is in step with the marks of alarms and versions."""
    length = "M1" if every == "month" else PERIODS[every] // 1000
    return {"xperiod": length, "xperiod0": start, "xperiodalignment": "middle"}


def _around_zero(x: Sequence[float], y: Sequence[float], across: str, up: str) -> Figure:
    return _plot([_points(x, y), _guide([min(x), max(x)], [0, 0])], across, up)


def _plot(data: list[Figure], across: str, up: str) -> Figure:
    return {"data": data, "layout": {"xaxis": _title(across), "yaxis": _title(up)}}


def _title(text: str) -> Figure:
    return {"title": {"text": as_text(text)}}


def _points(x: Sequence[Any], y: Sequence[Any]) -> Figure:
    marker = {"color": BLUE, "size": 5 if len(x) > 100 else 7, "opacity": 0.4 if len(x) > 100 else 0.8}
    hover = "%{x:,.5~r}; %{y:,.5~r}<extra></extra>"
    return {"x": x, "y": y, "mode": "markers", "marker": marker, "hovertemplate": hover}


def _series(x: Sequence[Any], y: Sequence[Any], counts: Sequence[int], style: str) -> Figure:
    return {
        "x": x,
        "y": y,
        "customdata": counts,
        "mode": "lines+markers" if len(x) <= 100 else "lines",
        "line": {"color": BLUE, "width": 2},
        "marker": {"size": 5},
        "hovertemplate": f"%{{x}}<br><b>%{{y:{style}}}</b> from %{{customdata:,}} actuals<extra></extra>",
    }


def _guide(x: Sequence[Any], y: Sequence[Any]) -> Figure:
    return {"x": x, "y": y, "mode": "lines", "line": _GUIDE, "hoverinfo": "skip"}


def _vertical(kind: str, start: str, end: str) -> Figure:
    return {"type": kind, "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}


def _note(time: str, text: str, colour: str, side: str) -> Figure:
    place = {"x": time, "xanchor": "right", "yref": "paper", "y": int(side == "top"), "yanchor": side, "xshift": -3}
    return place | {"text": text, "showarrow": False, "font": {"color": colour}}
