"""Numbers and times as pages write them."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

from app.stats.families import FAMILIES

NOTHING = "–"


def number(value: float | None, digits: int = 4) -> str:
    """To `digits` significant digits, but a large number keeps all of its whole part."""
    if value is None or not math.isfinite(value):
        return NOTHING
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return (f"{value:,.0f}" if whole else f"{value + 0.0:,.{digits}g}").replace("-", "−")


def plain(value: float | None) -> str:
    """A number among a column's values. One of four digits has no separator, as it may be a year."""
    text = number(value)
    return text.replace(",", "") if value is not None and abs(value) < 9999.5 else text


def span(low: float | None, high: float | None) -> str:
    return f"{plain(low)} to {plain(high)}"


def percent(share: float | None) -> str:
    return NOTHING if share is None or not math.isfinite(share) else f"{share:,.1%}".replace(".0%", "%")


def p_value(value: float | None) -> str:
    return NOTHING if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def day(time: str) -> str:
    moment = datetime.fromisoformat(time)
    return f"{moment.day} {moment:%b %Y}"


def cell(value: object) -> str:
    """A user's value with all of its digits, as they would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return NOTHING if value is None else str(value)


def has_labels(family: str) -> bool:
    """Whether this family predicts the probability of a label, and not a number."""
    return FAMILIES[family].has_labels


def error_name(family: str) -> str:
    return "Brier score" if has_labels(family) else "RMSE"


def error(mspe: float | None, family: str) -> float | None:
    """The error that pages lead with: for a predicted number it is in the response's own units."""
    if mspe is None or not math.isfinite(mspe):
        return None
    return mspe if has_labels(family) else math.sqrt(mspe)


def against(value: float | None, expected: float | None) -> str:
    if value is None or not expected:
        return ""
    ratio = value / expected
    if ratio >= 3:
        return f"{number(ratio, 2)} times the expected"
    side = "above" if ratio > 1 else "below"
    return "as expected" if abs(ratio - 1) < 0.005 else f"{abs(ratio - 1):.0%} {side} expected"


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, plain, span, percent, p_value, counted, day, cell, has_labels, error_name, error, against)
}
