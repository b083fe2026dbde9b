"""The JSON that is stored with datasets and versions. These names are the stored format, and never change.

A new field needs a default. The services convert by keyword, so a working class that drifts from these fails at once.
"""

from typing import Any

from msgspec import Struct

from app.columns import ColumnType

ColumnTypes = list[tuple[str, ColumnType]]


class StoredColumn(Struct, omit_defaults=True):
    name: str
    type: ColumnType
    count: int = 0
    missing: int = 0
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    spread: float = 0.0
    levels: dict[str, int] = {}
    partial: bool = False
    stray: tuple[int, str] | None = None
    zone: str = ""


class StoredDescription(Struct):
    """`warnings` and `reading` are as the API shows them. `lines` are (row, line) pairs of the first upload."""

    columns: list[StoredColumn]
    warnings: list[Any]
    reading: Any
    lines: list[tuple[int, int]] = []


class StoredFitOptions(Struct):
    formula: str
    family: str | None
    positive: bool | int | float | str | None
    threshold: float
    weights: str | None
    test_fraction: float
    seed: int
    split: str
    robust: bool
    power: float | None = None
    penalty: str | None = None
    strength: float | None = None
    missing: str = "drop"
    unseen: str = "refuse"
    cluster: str | None = None
    tz: str | None = None
    target: str | None = None
    exclude: list[str] = []
    external: str | None = None


class StoredFitSpec(Struct):
    options: StoredFitOptions
    columns: ColumnTypes
    formula_columns: ColumnTypes
    dataset_rows: int
    recorded_rows: int
    refit_of: int | None


class StoredReport(Struct):
    """A ready version's. The nested values are as the API shows them. A failed version has only `error`."""

    family: str
    formula: str
    response: str
    inputs: list[Any]
    coefficients: list[Any]
    equation: str
    aliased: list[str]
    fit: Any
    test: Any
    expected_mspe: float | None
    warnings: list[Any]
    positive: bool | int | float | str | None
    threshold: float | None
    method: str | None
    power: float | None = None
    penalty: str | None = None
    strength: float | None = None
    missing: str = "drop"
    unseen: str = "refuse"
    interval: str = "model"
    importance: list[Any] | None = None
    left_out: list[Any] = []
    validation: str | None = None
    watched: list[str] = []
