"""What a version was fitted from, and its description."""

from collections.abc import Iterable
from typing import Any, NotRequired, cast

import msgspec
from typing_extensions import TypedDict

from app.errors import RowError
from app.stats.columns import ColumnType, Field, time_text
from app.stats.options import FitOptions
from app.stats.report import ModelReport
from app.storage import datasets
from app.storage.models import Head
from app.storage.transaction import Transaction
from app.storage.versions import Status, VersionRow

Shape = list[tuple[str, ColumnType]]


class Recipe(msgspec.Struct):
    """The training rows are the dataset's first `dataset_rows`, then a refit's copy of `recorded_rows` ledger rows.

    `columns` are the dataset's, as they are stored. `formula_columns` are those that the formula was read against.
    """

    options: FitOptions
    columns: Shape = []
    formula_columns: Shape = []
    dataset_rows: int = 0
    recorded_rows: int = 0
    refit_of: int | None = None

    @classmethod
    def of(cls, row: VersionRow) -> "Recipe":
        return msgspec.json.decode(row.recipe, type=cls)


def shape_of(fields: Iterable[Field]) -> Shape:
    return [(field.name, field.type) for field in fields]


def fields_of(shape: Shape) -> list[Field]:
    return [Field(name, kind) for name, kind in shape]


class Failure(TypedDict):
    """Why a fit in the background failed."""

    code: str
    detail: str
    errors: list[RowError]


class VersionState(TypedDict):
    """A version of a model. `dataset` is null for a known equation, and once the dataset is deleted."""

    name: str
    version: int
    live: bool
    status: Status
    progress: float
    created_at: str
    formula: str
    dataset: str | None
    dataset_rows: int
    recorded_rows: int
    refit_of: int | None
    error: NotRequired[Failure]


class ReadyVersion(VersionState, ModelReport):
    """A version whose `status` is `ready`."""


VersionReport = ReadyVersion | VersionState


def describe(tx: Transaction, head: Head, row: VersionRow) -> VersionReport:
    recipe = Recipe.of(row)
    state: VersionState = {
        "name": head.name,
        "version": row.number,
        "live": row.number == head.live_version,
        "status": row.status,
        "progress": row.progress,
        "created_at": time_text(row.created_at),
        "formula": recipe.options.formula,
        "dataset": None if row.dataset_id is None else datasets.name_of(tx, row.dataset_id),
        "dataset_rows": recipe.dataset_rows,
        "recorded_rows": recipe.recorded_rows,
        "refit_of": recipe.refit_of,
    }
    report: dict[str, Any] = msgspec.json.decode(row.report or "{}")
    return cast(VersionReport, {**state, **report})
