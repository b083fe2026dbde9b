"""What a version was fitted from, and its description."""

from collections.abc import Iterable
from typing import Any, cast

import msgspec

from app.columns import ColumnType, Field, time_text
from app.schemas.models import VersionReport, VersionState
from app.stats.models.options import FitOptions
from app.storage import datasets
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow
from app.storage.versions import VersionRow

ColumnTypes = list[tuple[str, ColumnType]]


class FitSpec(msgspec.Struct):
    """The training rows are the dataset's first `dataset_rows`, then a refit's copy of `recorded_rows` ledger rows.

    `columns` are the dataset's, as they are stored. `formula_columns` are those that the formula was read against.
    """

    options: FitOptions
    columns: ColumnTypes = []
    formula_columns: ColumnTypes = []
    dataset_rows: int = 0
    recorded_rows: int = 0
    refit_of: int | None = None

    @classmethod
    def of(cls, row: VersionRow) -> "FitSpec":
        return msgspec.json.decode(row.spec, type=cls)


def column_types(fields: Iterable[Field]) -> ColumnTypes:
    return [(field.name, field.type) for field in fields]


def fields_of(types: ColumnTypes) -> list[Field]:
    return [Field(name, kind) for name, kind in types]


def describe(tx: Transaction, model_row: ModelRow, row: VersionRow) -> VersionReport:
    spec = FitSpec.of(row)
    state: VersionState = {
        "name": model_row.name,
        "version": row.number,
        "live": row.number == model_row.live_version,
        "status": row.status,
        "progress": row.progress,
        "created_at": time_text(row.created_at),
        "formula": spec.options.formula,
        "dataset": None if row.dataset_id is None else datasets.name_of(tx, row.dataset_id),
        "dataset_rows": spec.dataset_rows,
        "recorded_rows": spec.recorded_rows,
        "refit_of": spec.refit_of,
    }
    report: dict[str, Any] = msgspec.json.decode(row.report or "{}")
    return cast(VersionReport, {**state, **report})
