"""What a version was fitted from and what came of it, converted to and from the stored formats."""

from collections.abc import Iterable
from typing import cast

import msgspec
from msgspec.structs import asdict

from app.columns import Field, time_text
from app.schemas.fits import FitOptions
from app.schemas.models import ModelReport, VersionReport, VersionState
from app.storage import datasets
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.storage.formats import ColumnTypes, StoredFitOptions, StoredFitSpec, StoredReport
from app.storage.models import ModelRow
from app.storage.versions import VersionRow


class FitSpec(msgspec.Struct):
    """The training rows are the dataset's first `dataset_rows`, then a refit's copy of `recorded_rows` ledger rows.

    `columns` are the dataset's, as they are stored. `formula_columns` are those that the formula was read against.
    """

    options: FitOptions
    columns: ColumnTypes
    formula_columns: ColumnTypes
    dataset_rows: int
    recorded_rows: int
    refit_of: int | None

    @classmethod
    def of(cls, row: VersionRow) -> "FitSpec":
        stored = asdict(msgspec.json.decode(row.spec, type=StoredFitSpec))
        return cls(options=FitOptions(**asdict(stored.pop("options"))), **stored)

    def to_json(self) -> str:
        fields = asdict(self)
        return as_json(StoredFitSpec(options=StoredFitOptions(**fields.pop("options").model_dump()), **fields))


def report_json(report: ModelReport) -> str:
    return as_json(StoredReport(**report))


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
        "target": spec.options.target,
        "external": spec.options.external,
    }
    if spec.options.tz is not None:
        state["tz"] = spec.options.tz
    if row.status == "ready":
        return cast(VersionReport, {**state, **asdict(msgspec.json.decode(row.report or "", type=StoredReport))})
    if row.report:
        state["error"] = msgspec.json.decode(row.report)["error"]
    return state
