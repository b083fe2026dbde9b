"""Numbers and times as pages write them."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from app.schemas.metrics import Metrics
from app.services.monitoring.groupings import Range
from app.services.views.time_window import TimeWindow
from app.stats.families import FAMILIES

NOTHING = "–"
# A probability nearer than this to 0 or 1 is not written out.
_EXTREME = 1e-6


def number(value: float | None, digits: int = 4) -> str:
    """To `digits` significant digits, but a large number keeps all of its whole part."""
    if value is None or not math.isfinite(value):
        return NOTHING
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return (f"{value:,.0f}" if whole else f"{value + 0.0:,.{digits}g}").replace("-", "−")


def plain(value: float | None, digits: int = 4) -> str:
    """A number among a column's values. One of four digits has no separator, as it may be a year."""
    text = number(value, digits)
    return text.replace(",", "") if value is not None and abs(value) < 9999.5 else text


def span(low: float | None, high: float | None) -> str:
    return f"{plain(low)} to {plain(high)}"


def percent(share: float | None) -> str:
    return NOTHING if share is None or not math.isfinite(share) else f"{share:,.1%}".replace(".0%", "%")


def probability(value: float | None) -> str:
    """Near 0 or 1 it keeps two digits of the distance to it, as a model is never certain."""
    if value is None or not math.isfinite(value) or 0.01 <= value <= 0.99:
        return percent(value)
    distance = min(value, 1 - value)
    if distance < _EXTREME:
        return "under 0.0001%" if value < 0.5 else "over 99.9999%"
    return f"{value:.{-1 - math.floor(math.log10(distance))}%}"


def probable_range(lower: float, upper: float) -> str:
    if lower < _EXTREME and upper <= 1 - _EXTREME:
        return f"under {probability(upper).removeprefix('under ')}"
    if upper > 1 - _EXTREME and lower >= _EXTREME:
        return f"over {probability(lower).removeprefix('over ')}"
    return "anywhere" if lower < _EXTREME else f"between {probability(lower)} and {probability(upper)}"


def p_value(value: float | None) -> str:
    return NOTHING if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def day(time: str) -> str:
    moment = datetime.fromisoformat(time)
    return f"{moment.day} {moment:%b %Y}"


def minute(time: str) -> str:
    return f"{day(time)}, {datetime.fromisoformat(time):%H:%M}"


def moment(time: str) -> str:
    """With its time of day, unless that is midnight."""
    return minute(time).removesuffix(", 00:00")


def covered(window: TimeWindow) -> str:
    ends = [f"{'from' if end == 'since' else 'before'} {moment(time)}" for end, time in window.bounds().items()]
    return f"predictions {' and '.join(ends)} UTC" if ends else "all predictions"


def segment(key: object) -> str:
    if not isinstance(key, Range):
        return "(missing)" if key is None else cell(key)
    lower, upper = (moment(end) if isinstance(end, str) else cell(end) for end in key)
    return f"under {upper}" if key.lower is None else f"{lower} and up" if key.upper is None else f"{lower} to {upper}"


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


def change(value: float | None, before: float) -> str:
    if value is None:
        return NOTHING
    ratio = value / before
    return f"× {number(ratio, 2)}" if ratio >= 3 else f"{round(100 * (ratio - 1)):+}%".replace("-", "−")


def positive_share(metrics: Metrics, side: Literal["predicted", "observed"]) -> float | None:
    """The mean probability, or the share that proved positive, of rows that are not weighted."""
    bins = metrics.get("calibration")
    return sum(each["n"] * (each[side] or 0) for each in bins) / metrics["n"] if bins else None


_NUMBERS = (number, plain, span, percent, probability, probable_range, p_value, counted, cell, segment)
_TIMES = (day, minute, moment, covered)
_METRICS = (has_labels, error_name, error, against, change, positive_share)
FILTERS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (*_NUMBERS, *_TIMES, *_METRICS)}
