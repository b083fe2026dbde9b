"""A version's errors by segment, ranked by how much worse each has become."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from app.columns import Column, Field, Floats, Ints, match_name
from app.errors import Invalid
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Group
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.monitoring.groupings import ByColumn, ByRange
from app.services.monitoring.performance import measure
from app.services.views.time_window import TimeWindow, change_began
from app.tabular.request_table import read_cells

# A column with more values than this is not chosen unasked, or is divided into ranges. Whole numbers may be codes.
FEW_LEVELS, FEW_FRACTIONS = 50, 10
RANGES = 8
# With fewer earlier outcomes in all, there is nothing to compare with.
MIN_EARLIER_ROWS = 30
# A segment's earlier error is drawn towards that of all segments, which counts as this many rows.
PRIOR_ROWS = 5
_PARTITIONS_SAMPLED, _ROWS_SAMPLED = 4, 2_000


class Segment(NamedTuple):
    """`key` is a value or a `Range`. `earlier` is the segment's MSPE before the window, where it had rows."""

    key: Any
    metrics: Metrics
    earlier: float | None


class Segments(NamedTuple):
    """Worst first: by the growth of the error where they are `compared` with earlier rows, and else by its size.

    `in_ranges` is None for a column that is not of numbers or times.
    """

    column: str | None
    ranked: list[Segment]
    compared: bool = False
    in_ranges: bool | None = None
    error: str | None = None


def default_column(ledger: LedgerSnapshot, number: int) -> str | None:
    """The first input with few values, or else the first."""
    inputs = ledger.version(number).model.describe()["inputs"]
    few = [each for each in inputs if each["type"] == "boolean" or 0 < len(each.get("levels", ())) <= FEW_LEVELS]
    return next((each["name"] for each in (*few, *inputs)), None)


def ranked_segments(
    ledger: LedgerSnapshot,
    number: int,
    window: TimeWindow,
    column: str,
    in_ranges: bool | None,
    weight: str | None,
    scored: dict[Partition, int],
) -> Segments:
    """`scored` are the version's outcomes by partition, whatever the window."""
    # Cut points that moved with each write would have the whole ledger summed again. These move when it has doubled.
    stamp = sum(scored.values()).bit_length()
    by_range, many = ledger.cached(("ranges", number, column), stamp, lambda: _ranges(ledger, number, column, scored))
    in_ranges = None if by_range is None else many if in_ranges is None else in_ranges
    grouping = by_range if by_range and in_ranges else ByColumn(column)

    def groups_of(selection: Selection) -> list[Group]:
        groups = measure(ledger, selection, grouping, with_auc=False, weight=weight)["groups"]
        return [group for group in groups if group["metrics"]["n"]]

    try:
        groups = groups_of(window.of(number))
    except Invalid as error:
        return Segments(column, [], in_ranges=in_ranges, error=error.detail)
    until = change_began(ledger, window.alarm) if window.alarm and window.follows_alarm else window.since
    try:
        earlier = [] if until is None else groups_of(Selection(number, None, until))
    except Invalid:  # The earlier rows were recorded without this column, or without the weight.
        earlier = []
    return Segments(column, *_ranked(groups, earlier), in_ranges)


def _ranked(groups: list[Group], earlier: list[Group]) -> tuple[list[Segment], bool]:
    known = [(str(each["key"]), each["metrics"]) for each in earlier]
    before = {key: (own["n"], own["mspe"]) for key, own in known if own["mspe"] is not None}
    rows = sum(n for n, _ in before.values())
    if rows < MIN_EARLIER_ROWS:
        before = {}
    usual = sum(n / rows * mspe for n, mspe in before.values()) or 1

    def growth(segment: Segment) -> float:
        """A lower bound of the log of the MSPEs' ratio, so that a few unlucky rows do not lead. var ≈ 2 / n each."""
        mspe, (n, own) = segment.metrics["mspe"], before.get(str(segment.key), (0, usual))
        if not mspe:
            return math.inf if mspe is None else -math.inf  # None has overflowed.
        baseline = (n * own + PRIOR_ROWS * usual) / (n + PRIOR_ROWS)
        variance = 2 / segment.metrics["n"] + (2 / (n + PRIOR_ROWS) if before else 0)
        return math.log(mspe) - math.log(baseline) - 2 * math.sqrt(variance)

    segments = [Segment(each["key"], each["metrics"], before.get(str(each["key"]), (0, None))[1]) for each in groups]
    return sorted(segments, key=growth, reverse=True), bool(before)


def _ranges(
    ledger: LedgerSnapshot, number: int, name: str, scored: dict[Partition, int]
) -> tuple[ByRange | None, bool]:
    """The column's ranges, if it is of numbers or times, and whether it has too many values to list each."""
    cells = _sample(ledger, number, name, sorted(scored))
    known = {field.name: field for field in ledger.version(number).model.inputs}
    is_category = (own := match_name(name, known)) is not None and bool(known[own].levels)
    for field in () if is_category else (Field(name, "number"), Field(name, "datetime")):
        column = read_cells({name: cells}, len(cells), [field]).frame[name]
        values = column.values[~column.missing()]
        if len(values) > 0.9 * len(cells):
            whole = field.type == "number" and bool((values == np.trunc(values)).all())
            many = len(np.unique(values)) > (FEW_LEVELS if whole else FEW_FRACTIONS)
            return ByRange(name, type=field.type, cuts=_cuts(values, field, whole)), many
    return None, False


def _sample(ledger: LedgerSnapshot, number: int, name: str, partitions: list[Partition]) -> list[Any]:
    """Values of the column from end to end of the ledger, without the missing ones."""
    cells: list[Any] = []
    for place in _spread(len(partitions), _PARTITIONS_SAMPLED):
        loaded, rows = ledger.load(partitions[place], Selection(number))
        for group in loaded.inputs(rows[_spread(len(rows), _ROWS_SAMPLED)], ByColumn(name).columns_among):
            for each in group.cells.values():
                cells += Column("number", each).cells() if isinstance(each, np.ndarray) else cast(list[Any], each)
    return [cell for cell in cells if cell not in (None, "")]


def _spread(length: int, count: int) -> Ints:
    return np.unique(np.linspace(0, length - 1, min(count, length)).astype(np.int64))


def _cuts(values: Floats, field: Field, whole: bool) -> tuple[float, ...]:
    """Quantiles, each rounded as far as its distance from its neighbours allows. Times are cut at days or minutes."""
    points, cuts = np.unique(np.quantile(values, np.linspace(0, 1, RANGES + 1), method="lower")).tolist(), set()
    for before, point, after in zip(points, points[1:], points[2:], strict=False):
        gap = min(point - before, after - point)
        if field.type == "datetime":
            step = 86_400e6 if gap > 86_400e6 else 60e6
            cuts.add(point // step * step)
        else:
            digits = -math.floor(math.log10(gap))
            cuts.add(round(point, min(digits, 0) if whole else digits))
    return tuple(sorted(cut for cut in cuts if cut > points[0])) or (points[-1],)
