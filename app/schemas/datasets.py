"""Replies that describe a dataset."""

from typing import NotRequired

from typing_extensions import TypedDict

from app.columns import ColumnType
from app.errors import Notice
from app.schemas.common import Time, example
from app.schemas.reading import Reading


class LevelCount(TypedDict):
    """A category and the number of rows that have it."""

    level: str | bool
    count: int


@example(name="sqft", type="number", missing=0, min=840, max=3990, mean=2491.05, std=922.546)
class ColumnReport(TypedDict):
    """A column at a glance. `distinct` is null past 1,000 levels, and the counts in `levels` are then lower bounds."""

    name: str
    type: ColumnType
    missing: int
    min: NotRequired[float | str | None]
    max: NotRequired[float | str | None]
    mean: NotRequired[float | str | None]
    std: NotRequired[float | None]
    distinct: NotRequired[int | None]
    levels: NotRequired[list[LevelCount]]


class DatasetReport(TypedDict):
    """A dataset. `reading` says how the file last sent was read."""

    name: str
    rows: int
    created_at: Time
    columns: list[ColumnReport]
    warnings: list[Notice]
    reading: Reading
