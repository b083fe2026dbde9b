"""A version's errors by segment, ranked by how much worse each has become."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np

from app.columns import Column, Field, Floats, Ints, match_name
from app.errors import Invalid
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Group
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.monitoring.groupings import ByColumn, ByRange
from app.services.monitoring.performance import measure
from app.services.summaries.codec import register, storable
from app.services.summaries.store import NO_ROWS
from app.services.views.time_window import TimeWindow, change_began
from app.tabular.request_table import read_cells

# A column with more values than this is not chosen unasked, or is divided into ranges. Whole numbers may be codes.
FEW_LEVELS, FEW_FRACTIONS = 50, 10
RANGES = 8
# With fewer earlier outcomes in all, there is nothing to compare with.
MIN_EARLIER_ROWS = 30
# A segment's earlier error is drawn towards that of all segments, which counts as this many rows.
PRIOR_ROWS = 5
_PARTITIONS_SAMPLED, _ROWS_SAMPLED = 4, 1_000
# Text that is no number or time is slow to read as one, so a type is first tried on so many cells.
_CELLS_TRIED = 50
# Each takes a pass over the ledger, once.
_COLUMNS_TRIED = 5


class Segment(NamedTuple):
    """`key` is a value or a `Range`. `earlier` is the segment's MSPE before the window, where it had rows.

    `growth` is a lower bound of the log of the MSPEs' ratio, so that a few unlucky rows do not lead.
    """

    key: Any
    metrics: Metrics
    earlier: float | None
    growth: float


class Segments(NamedTuple):
    """Worst first: by the growth of the error where they are `compared` with earlier rows, and else by its size.

    `in_ranges` is None for a column that is not of numbers or times.
    """

    column: str | None
    ranked: list[Segment]
    compared: bool = False
    in_ranges: bool | None = None
    error: str | None = None


register(ByRange, astuple, lambda parts: ByRange(*parts))


@storable
class _Profile(NamedTuple):
    """What a sample says of a column: its ranges if it is of numbers or times, and whether it has `many` values."""

    by_range: ByRange | None
    many: bool


@dataclass
class SegmentRanker:
    """Of one version in one window. `scored` are the version's outcomes by partition, whatever the window."""

    ledger: LedgerSnapshot
    number: int
    window: TimeWindow
    weight: str | None
    scored: dict[Partition, int]

    def of_likeliest_column(self, recorded: Sequence[str]) -> Segments:
        """Under an alarm, the column with the segment that has worsened most. Else the first input with few values."""
        model = self.ledger.version(self.number).model
        inputs = {field.name: field for field in model.inputs}
        categories = [name for name, field in inputs.items() if field.levels or field.type == "boolean"]
        others = [name for name in recorded if match_name(name, {*inputs, "id", model.outcome.column.name}) is None]
        few = (name for name in [*categories, *others][: 2 * _COLUMNS_TRIED] if not self._profile(name).many)
        names = list(islice(few, _COLUMNS_TRIED if self.window.follows_alarm else 1)) or list(inputs)[:1]
        found = [self.of_column(name) for name in names] or [Segments(None, [])]
        return max(found, key=lambda each: (each.compared, each.ranked[0].growth if each.ranked else -math.inf))

    def of_column(self, column: str, in_ranges: bool | None = None) -> Segments:
        by_range, many = self._profile(column)
        in_ranges = None if by_range is None else many if in_ranges is None else in_ranges
        grouping, window = by_range if by_range and in_ranges else ByColumn(column), self.window
        try:
            groups = self._groups(window.of(self.number), grouping)
        except Invalid as error:
            return Segments(column, [], in_ranges=in_ranges, error=error.detail)
        until = change_began(self.ledger, window.alarm) if window.alarm and window.follows_alarm else window.since
        try:
            earlier = [] if until is None else self._groups(Selection(self.number, None, until), grouping)
        except Invalid:  # The earlier rows were recorded without this column, or without the weight.
            earlier = []
        return Segments(column, *_ranked(groups, earlier), in_ranges)

    def _groups(self, selection: Selection, grouping: ByColumn) -> list[Group]:
        groups = measure(self.ledger, selection, grouping, with_auc=False, weight=self.weight)["groups"]
        return [group for group in groups if group["metrics"]["n"]]

    def _profile(self, column: str) -> _Profile:
        """Cuts that moved with each write would have the whole ledger summed again. These move when it has doubled."""
        stamp = sum(self.scored.values()).bit_length()
        make = partial(_profile_of, self.ledger, self.number, column, sorted(self.scored))
        return self.ledger.cached(("column profile", self.number, column), NO_ROWS, stamp, make)


def _ranked(groups: list[Group], earlier: list[Group]) -> tuple[list[Segment], bool]:
    known = [(str(each["key"]), each["metrics"]) for each in earlier]
    before = {key: (own["n"], own["mspe"]) for key, own in known if own["mspe"] is not None}
    rows = sum(n for n, _ in before.values())
    if rows < MIN_EARLIER_ROWS:
        before = {}
    usual = sum(n / rows * mspe for n, mspe in before.values()) or 1

    def segment(group: Group) -> Segment:
        metrics, (n, own) = group["metrics"], before.get(str(group["key"]), (0, None))
        if not metrics["mspe"]:  # None has overflowed.
            return Segment(group["key"], metrics, own, math.inf if metrics["mspe"] is None else -math.inf)
        baseline = (n * (own or 0) + PRIOR_ROWS * usual) / (n + PRIOR_ROWS)
        variance = 2 / metrics["n"] + (2 / (n + PRIOR_ROWS) if before else 0)  # Of the log ratio, for normal errors.
        growth = math.log(metrics["mspe"]) - math.log(baseline) - 2 * math.sqrt(variance)
        return Segment(group["key"], metrics, own, growth)

    return sorted(map(segment, groups), key=lambda each: each.growth, reverse=True), bool(before)


def _profile_of(ledger: LedgerSnapshot, number: int, name: str, partitions: list[Partition]) -> _Profile:
    cells = _sample(ledger, number, name, partitions)
    known = {field.name: field for field in ledger.version(number).model.inputs}
    is_category = (own := match_name(name, known)) is not None and bool(known[own].levels)
    for field in () if is_category else (Field(name, "number"), Field(name, "datetime")):
        tried = [cells[place] for place in _spread(len(cells), _CELLS_TRIED)]
        if len(_readable(tried, field)) and len(values := _readable(cells, field)) > 0.9 * len(cells):
            whole = field.type == "number" and bool((values == np.trunc(values)).all())
            many = len(np.unique(values)) > (FEW_LEVELS if whole else FEW_FRACTIONS)
            return _Profile(ByRange(name, type=field.type, cuts=_cuts(values, field, whole)), many)
    return _Profile(None, len(set(map(str, cells))) > FEW_LEVELS)


def _readable(cells: list[Any], field: Field) -> Floats:
    column = read_cells({field.name: cells}, len(cells), [field]).frame[field.name]
    values: Floats = column.values[~column.missing()]
    return values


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
