"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from typing import Literal

from aftercast.record import Record
from aftercast.replies.common import Notice, Reading


class LevelCount(Record):
    """A category and the number of rows that have it."""

    level: str | bool
    count: int


class ColumnReport(Record):
    """A column at a glance. `distinct` is null past 1,000 levels, and the counts in `levels` are then lower
    bounds.
    """

    name: str
    type: Literal["number", "text", "boolean", "datetime"]
    missing: int
    min: float | str | None
    max: float | str | None
    mean: float | str | None
    std: float | None
    distinct: int | None
    levels: list[LevelCount] | None


class DatasetReport(Record):
    """A dataset. `reading` says how the file last sent was read."""

    name: str
    rows: int
    created_at: str
    columns: list[ColumnReport]
    warnings: list[Notice]
    reading: Reading
