"""Plotly figures as plain data. What all of them share is in static/charts.js."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

from app.schemas.metrics import CalibrationBin
from app.schemas.models import Residual
from app.services.views.samples import ScoredSample

Figure = dict[str, Any]

BLUE, GREY = "var(--blue)", "var(--grey)"
DASHED = {"color": GREY, "width": 1.3, "dash": "dash"}
_ENTITIES = {ord(sign): f"&#{ord(sign)};" for sign in "&<>%$"}


def as_text(text: str) -> str:
    """Plotly reads tags, entities, %{} and $…$ in a label."""
    return (text if len(text) <= 40 else f"{text[:39]}…").translate(_ENTITIES)


def predicted_against_actual(sample: ScoredSample, response: str) -> Figure:
    ends = [min(sample.predictions), max(sample.predictions)]
    data = [_with_ids(_points(sample.predictions, sample.actuals), sample), guide(ends, ends)]
    return _plot(data, f"Predicted {response}", f"Actual {response}")


def errors_against_predicted(sample: ScoredSample, response: str) -> Figure:
    errors = [actual - predicted for predicted, actual in zip(sample.predictions, sample.actuals, strict=True)]
    figure = _around_zero(sample.predictions, errors, f"Predicted {response}", "Actual − predicted")
    figure["data"][0] = _with_ids(figure["data"][0], sample)
    return figure


def probabilities_by_outcome(sample: ScoredSample, positive: str) -> Figure:
    pairs = list(zip(sample.predictions, sample.actuals, strict=True))
    bins = {"start": 0, "end": 1.0001, "size": 0.050005}
    bars = {"type": "histogram", "xbins": bins, "opacity": 0.65, "hoverinfo": "y"}
    data = [
        bars | {"x": [p for p, actual in pairs if actual == outcome], "name": name, "marker": {"color": colour}}
        for outcome, name, colour in (
            (0, f"Actual: not {as_text(positive)}", GREY),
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
    data = [guide([0, 1], [0, 1]), series(x, y, [each["n"] for each in used], ".1%")]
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
    line = guide(ends, [ordered[low] + slope * (end - normal[low]) for end in ends])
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


def _around_zero(x: Sequence[float], y: Sequence[float], across: str, up: str) -> Figure:
    return _plot([_points(x, y), guide([min(x), max(x)], [0, 0])], across, up)


def _plot(data: list[Figure], across: str, up: str) -> Figure:
    return {"data": data, "layout": {"xaxis": title(across), "yaxis": title(up)}}


def title(text: str) -> Figure:
    return {"title": {"text": as_text(text)}}


def _points(x: Sequence[Any], y: Sequence[Any]) -> Figure:
    marker = {"color": BLUE, "size": 5 if len(x) > 100 else 7, "opacity": 0.4 if len(x) > 100 else 0.8}
    hover = f"%{{x:{_digits(x)}}}; %{{y:{_digits(y)}}}<extra></extra>"
    return {"x": x, "y": y, "mode": "markers", "marker": marker, "hovertemplate": hover}


def _digits(values: Sequence[float | None]) -> str:
    """Numbers of four digits have no separator, as they may be years."""
    return ",.5~r" if any(abs(value or 0) >= 10_000 for value in values) else ".5~r"


def _with_ids(points: Figure, sample: ScoredSample) -> Figure:
    """charts.js leads from a point to the prediction with its `customdata` as the id."""
    hover = f"%{{text}}<br>{points['hovertemplate']}"
    return points | {"customdata": sample.ids, "text": list(map(as_text, sample.ids)), "hovertemplate": hover}


def series(x: Sequence[Any], y: Sequence[Any], counts: Sequence[int], style: str) -> Figure:
    """A label has no <b>: Plotly would make it an inline style, which the pages' policy forbids."""
    return {
        "x": x,
        "y": y,
        "customdata": counts,
        "mode": "lines+markers" if len(x) <= 100 else "lines",
        "line": {"color": BLUE, "width": 2},
        "marker": {"size": 5},
        "hovertemplate": f"%{{x}}<br>%{{y:{style}}} from %{{customdata:,}} actuals<extra></extra>",
    }


def guide(x: Sequence[Any], y: Sequence[Any]) -> Figure:
    return {"x": x, "y": y, "mode": "lines", "line": DASHED, "hoverinfo": "skip"}
