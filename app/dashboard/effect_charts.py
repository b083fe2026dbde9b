"""A Plotly figure of each term's effect: a curve or levels with their band, or a surface as a few curves."""

from collections.abc import Collection, Sequence
from typing import Any

from app.dashboard.charts import Figure, as_text
from app.dashboard.formatting import cell, day, plain
from app.schemas.effects import Effect

LEVELS_SHOWN = 14

_BLUE = "var(--blue)"
_COLOURS = ("var(--grey)", _BLUE, "var(--green)", "var(--amber)", "var(--red)")
_ZERO = {"zeroline": True, "zerolinecolor": "var(--edge)"}
_MISSING = "(missing)"


def effect_figure(effect: Effect, times: Collection[str]) -> Figure | None:
    """`times` names the inputs that are times. A term of more than two inputs can't be drawn."""
    if effect["kind"] == "curve":
        return _curve(effect, times)
    if effect["kind"] == "levels":
        return _levels(effect)
    return _surface(effect, times) if effect["kind"] == "surface" else None


def _curve(effect: Effect, times: Collection[str]) -> Figure:
    """What a missing value adds is a dotted line across the chart."""
    known = [place for place, x in enumerate(effect["x"]) if x is not None]
    x, y, lower, upper = (
        [values[at] for at in known] for values in (effect["x"], effect["effect"], effect["lower"], effect["upper"])
    )
    edge = {"x": x, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
    data = [edge | {"y": lower}, edge | {"y": upper, "fill": "tonexty", "fillcolor": "var(--band)"}]
    data.append(_line(x, y, _BLUE) | {"showlegend": False})
    if None in effect["x"]:
        of_missing = effect["effect"][effect["x"].index(None)]
        dotted = {"name": "Where it is missing", "line": {"color": "var(--grey)", "dash": "dot"}}
        data.append(_line(x[:1] + x[-1:], [of_missing, of_missing], _BLUE) | dotted)
    return _across(data, effect["inputs"][0], x, times)


def _levels(effect: Effect) -> Figure:
    """Of many levels, the highest and the lowest."""
    every = zip(effect["x"], effect["effect"], effect["lower"], effect["upper"], strict=True)
    rows = [(level, value, lower, upper) for level, value, lower, upper in every if value is not None]
    if len(rows) > LEVELS_SHOWN:
        rows.sort(key=lambda row: -row[1])
        del rows[LEVELS_SHOWN // 2 : -LEVELS_SHOWN // 2]
    places, names = list(range(len(rows))), [_level(row[0], 18) for row in rows]
    bars = [0 if upper is None else upper - value for _, value, _, upper in rows]
    points = {
        "x": [row[1] for row in rows],
        "y": places,
        "text": [_level(row[0]) for row in rows],
        "mode": "markers",
        "marker": {"color": _BLUE, "size": 8},
        "error_x": {"array": bars, "color": _BLUE, "width": 0, "thickness": 1.5},
        "hovertemplate": "%{text}: %{x:,.4~r}<extra></extra>",
    }
    levels = {"tickvals": places, "ticktext": names, "range": [len(rows) - 0.5, -0.5], "showgrid": False}
    return {"data": [points], "layout": {"xaxis": _ZERO, "yaxis": levels}}


def _surface(effect: Effect, times: Collection[str]) -> Figure:
    """The input with more values runs across, and the other has a curve at each of a few values."""
    (across, other), x, y = effect["inputs"], effect["x"], effect["y"]
    curves: Sequence[Sequence[float | None]] = list(zip(*effect["surface"], strict=True))
    if (_is_continuous(other, y, times), len(y)) > (_is_continuous(across, x, times), len(x)):
        across, other, x, y, curves = other, across, y, x, effect["surface"]
    continuous = _is_continuous(across, x, times)
    places = x if continuous else [_level(each) for each in x]
    chosen = sorted({round(step * (len(y) - 1) / (len(_COLOURS) - 1)) for step in range(len(_COLOURS))})
    data = []
    for at, colour in zip(chosen, _COLOURS, strict=False):
        value = y[at]
        name = day(str(value)) if value and other in times else plain(value) if type(value) is float else _level(value)
        mode = "lines" if continuous else "lines+markers"
        data.append(_line(places, curves[at], colour) | {"name": name, "mode": mode})
    figure = _across(data, across, x, times)
    figure["layout"]["legend"] = {"title": {"text": as_text(other)}}
    return figure


def _is_continuous(name: str, values: Sequence[Any], times: Collection[str]) -> bool:
    return name in times or not any(isinstance(value, str | bool) for value in values)


def _across(data: list[Figure], name: str, x: Sequence[Any], times: Collection[str]) -> Figure:
    kind = "date" if name in times else "linear" if _is_continuous(name, x, times) else "category"
    across = {"title": {"text": as_text(name)}, "type": kind, "showgrid": False}
    return {"data": data, "layout": {"xaxis": across, "yaxis": _ZERO, "showlegend": True}}


def _line(x: Sequence[Any], y: Sequence[Any], colour: str) -> Figure:
    hover = "%{x}: %{y:,.4~r}<extra></extra>"
    return {"x": x, "y": y, "mode": "lines", "line": {"color": colour, "width": 2}, "hovertemplate": hover}


def _level(level: object, width: int = 40) -> str:
    text = _MISSING if level is None else cell(level)
    return as_text(text if len(text) <= width else f"{text[: width - 1]}…")
