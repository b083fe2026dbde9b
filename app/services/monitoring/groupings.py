"""The ways to group a ledger's rows. Each gives the distinct keys of some rows, and each row's place among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from app.columns import Column, ColumnType, Field, Ints, match_levels, match_name, time_texts
from app.schemas.common import EPOCH
from app.services.summaries.codec import register
from app.storage.ledger.reader import LedgerSlice
from app.tabular.request_table import read_cells
from app.tabular.types.cells import text_of
from app.time_zones import rules_digest

# Every time zone's offset is a multiple of this, so a quarter hour lies within one period.
QUARTER_HOUR = 900_000_000


class Groups(NamedTuple):
    """`columns` are the names that the rows were recorded with, where the grouping looked at them."""

    keys: list[Any]
    of_row: Ints
    columns: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Ungrouped:
    def group_rows(self, loaded: LedgerSlice, rows: Ints) -> Groups:
        return Groups([0] if len(rows) else [], np.zeros(len(rows), np.int64))

    def shown(self, keys: list[Any]) -> list[Any]:
        return keys


@dataclass(frozen=True)
class ByVersion(Ungrouped):
    def group_rows(self, loaded: LedgerSlice, rows: Ints) -> Groups:
        numbers, of_row = np.unique(loaded.entries["version"][rows], return_inverse=True)
        return Groups(numbers.tolist(), of_row)


@dataclass(frozen=True)
class ByPeriod:
    every: str
    zone: ZoneInfo

    def __repr__(self) -> str:
        """It names the stored summaries, which hold only under the same rules of the zone."""
        return f"ByPeriod({self.every}, {self.zone.key}, {rules_digest(self.zone)})"

    def group_rows(self, loaded: LedgerSlice, rows: Ints) -> Groups:
        quarters, of_row = np.unique(loaded.entries["time"][rows] // QUARTER_HOUR, return_inverse=True)
        starts = [_period_start(quarter, self.every, self.zone) for quarter in quarters.tolist()]
        keys, of_quarter = np.unique(np.array(starts, np.int64), return_inverse=True)
        return Groups(keys.tolist(), of_quarter[of_row])

    def shown(self, keys: list[Any]) -> list[Any]:
        return time_texts(np.array(keys, np.int64))

    def only_period(self, earliest: int, latest: int) -> int | None:
        """The start of the one period that holds all of this span of time, if one does."""
        first, last = earliest // QUARTER_HOUR, latest // QUARTER_HOUR
        start = _period_start(last, self.every, self.zone)
        # Clocks can go back over midnight, so what lies between must be checked too.
        return (
            start if all(_period_start(each, self.every, self.zone) == start for each in range(first, last)) else None
        )

    def first_period(self, earliest: int, latest: int) -> int:
        """The start of the earliest period in this span of time, which may come second where clocks go back."""
        first = earliest // QUARTER_HOUR
        quarters = range(first, min(first + 8, latest // QUARTER_HOUR) + 1)
        return min(_period_start(each, self.every, self.zone) for each in quarters)

    def has_utc_hours(self, earliest: int, latest: int) -> bool:
        """Whether the periods in this span of time are those of `UTC_HOURS`. A long span is not looked into."""
        quarters = range(earliest // QUARTER_HOUR, latest // QUARTER_HOUR + 1)
        return (
            self.every == "hour"
            and len(quarters) <= 1_000
            and all(_period_start(each, "hour", self.zone) == each // 4 * 4 * QUARTER_HOUR for each in quarters)
        )


UTC_HOURS = ByPeriod("hour", ZoneInfo("UTC"))


class Segment(str):
    """A column's value, told apart by its text alone, as one file has 17 for a number and the next for text.

    Booleans, numbers, text and the missing value sort in that order.
    """

    __slots__ = ("order",)
    order: tuple[int, Any]

    def __lt__(self, other: Any) -> bool:
        return bool(self.order < other.order)


def _segment(text: str, order: tuple[int, Any]) -> Segment:
    segment = Segment(text)
    segment.order = order
    return segment


register(Segment, lambda segment: (str(segment), *segment.order), lambda parts: _segment(parts[0], (*parts[1:],)))


@dataclass(frozen=True)
class ByColumn:
    """`levels` are the model's, where the column is one of its categories."""

    name: str
    levels: tuple[str, ...] = ()

    def group_rows(self, loaded: LedgerSlice, rows: Ints) -> Groups:
        places: dict[Segment, int] = {}
        of_row = np.empty(len(rows), np.int64)
        columns: set[str] = set()
        for group in loaded.inputs(rows, self.columns_among):
            columns.update(group.names)
            distinct, codes = _distinct(next(iter(group.cells.values()), [None] * len(group.rows)))
            if self.levels:
                distinct = match_levels(
                    Column.of_text(text_of(value) or None for value in distinct), self.levels
                ).cells()
            found = [places.setdefault(segment_of(value), len(places)) for value in distinct]
            of_row[group.rows] = np.array(found)[codes]
        return Groups(list(places), of_row, frozenset(columns))

    def shown(self, keys: list[Any]) -> list[Any]:
        return [key.order[1] for key in keys]

    def columns_among(self, names: Sequence[str]) -> list[str]:
        match = match_name(self.name, names)
        return [] if match is None else [match]


class Range(NamedTuple):
    """From `lower`, up to but not including `upper`. None is no bound."""

    lower: Any
    upper: Any


@dataclass(frozen=True)
class ByRange(ByColumn):
    """Numbers or times, divided at `cuts`. What is missing, or is of another type, is one more group."""

    type: ColumnType = "number"
    cuts: tuple[float, ...] = ()

    def group_rows(self, loaded: LedgerSlice, rows: Ints) -> Groups:
        missing, fields = len(self.cuts) + 1, [Field(self.name, self.type)]
        ranges, columns = np.full(len(rows), missing), set[str]()
        for group in loaded.inputs(rows, self.columns_among):
            columns.update(group.names)
            for cells in group.cells.values():
                values = read_cells({self.name: cells}, len(group.rows), fields).frame[self.name].values
                ranges[group.rows] = np.where(np.isnan(values), missing, np.searchsorted(self.cuts, values, "right"))
        keys, of_row = np.unique(ranges, return_inverse=True)
        return Groups(keys.tolist(), of_row, frozenset(columns))

    def shown(self, keys: list[Any]) -> list[Any]:
        bounds = [None, *Column(self.type, np.array(self.cuts, float)).cells(), None]
        return [Range(*bounds[key : key + 2]) if key <= len(self.cuts) else None for key in keys]


@dataclass(frozen=True)
class ByPeriodAndSegment:
    period: ByPeriod
    segment: ByVersion | ByColumn

    def group_rows(self, loaded: LedgerSlice, rows: Ints) -> Groups:
        periods, segments = self.period.group_rows(loaded, rows), self.segment.group_rows(loaded, rows)
        pairs, of_row = np.unique(periods.of_row * len(segments.keys) + segments.of_row, return_inverse=True)
        places = (divmod(pair, len(segments.keys)) for pair in pairs.tolist())
        return Groups([(periods.keys[a], segments.keys[b]) for a, b in places], of_row, segments.columns)

    def shown(self, keys: list[Any]) -> list[Any]:
        return self.period.shown([period for period, _ in keys])

    def segments(self, keys: list[Any]) -> list[Any]:
        return self.segment.shown([segment for _, segment in keys])


Grouping = Ungrouped | ByPeriod | ByColumn | ByPeriodAndSegment


def period_part(grouping: Grouping) -> ByPeriod | None:
    by = grouping.period if isinstance(grouping, ByPeriodAndSegment) else grouping
    return by if isinstance(by, ByPeriod) else None


def column_part(grouping: Grouping) -> ByColumn | None:
    by = grouping.segment if isinstance(grouping, ByPeriodAndSegment) else grouping
    return by if isinstance(by, ByColumn) else None


@lru_cache(maxsize=4096)
def _period_start(quarter: int, every: str, zone: ZoneInfo) -> int:
    """Weeks start on Monday. The hour that comes twice in autumn is two periods, told apart by `fold`."""
    local = (EPOCH + timedelta(microseconds=quarter * QUARTER_HOUR)).astimezone(zone).replace(minute=0, second=0)
    if every != "hour":
        days_back = {"day": 0, "week": local.weekday(), "month": local.day - 1}[every]
        local = (local - timedelta(days=days_back)).replace(hour=0, fold=0)
    return int(local.timestamp()) * 1_000_000


def _distinct(values: Any) -> tuple[list[Any], Ints]:
    if isinstance(values, list):
        if not set(map(type, values)) <= {str, type(None)}:
            return values, np.arange(len(values))
        text = Column.of_text(values)
        return [*text.levels, *([None] if text.missing().any() else [])], text.values
    numbers, codes = np.unique(values, return_inverse=True)
    return Column("number", numbers).cells(), codes


def segment_of(value: object) -> Segment:
    text = msgspec.json.encode(value).decode() if isinstance(value, list | dict) else text_of(value)
    if isinstance(value, int | float):
        return _segment(text, (0 if isinstance(value, bool) else 1, value))
    return _segment(text, (2, text) if text else (3, None))
