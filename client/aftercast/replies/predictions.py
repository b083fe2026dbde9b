"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from typing import Any

from aftercast.record import Record
from aftercast.replies.common import Notice, Reading, RowError


class Prediction(Record):
    """The prediction for one row. `outside` comes with `extrapolated`, and lists the columns out of range.

    `filled` lists the inputs that were missing or had a new level.
    """

    id: str | None
    prediction: float
    lower: float | None
    upper: float | None
    extrapolated: bool
    label: str | bool | int | float | None
    outside: list[str] | None
    filled: list[str] | None
    confidence: list[float | None] | None
    leverage: float | None
    linear_predictor: float | None
    contributions: dict[str, float | None] | None
    replayed: bool | None
    version: int | None


class SkippedRow(Record):
    """Stands in the place of a bad row under `on_error=skip`."""

    error: RowError


class Predictions(Record):
    """One entry for each row, in order.

    Where every row was answered from the ledger, `replayed` is true. Unless that is so and `version` is the one
    that the request would have got anyway, each replayed entry has `replayed` and `version` of its own.
    """

    model: str
    version: int
    predictions: list[Prediction | SkippedRow]
    replayed: bool | None
    reading: Reading | None
    warnings: list[Notice] | None


class Report(Record):
    """One value that was reported for a prediction. A `void` one says that there will be none."""

    actual: str | bool | int | float | None
    void: bool | None
    recorded_at: str
    withdrawn_at: str | None


class Entry(Record):
    """A recorded prediction. Logistic: `actual` is a label, and `residual` its 0 or 1 minus the probability."""

    id: str
    subject: str | None
    version: int
    predicted_at: str
    inputs: dict[str, Any]
    prediction: float
    lower: float | None
    upper: float | None
    level: float
    extrapolated: bool
    label: str | bool | int | float | None
    actual: str | bool | int | float | None
    actual_at: str | None
    voided: bool
    residual: float | None
    history: list[Report]


class Pruned(Record):
    """How many entries were erased, how many actuals that had no prediction, and how many refused rows."""

    deleted: int
    deleted_pending_actuals: int
    deleted_rows_refused: int | None


class Erased(Record):
    """How many entries were erased. `learnt_by` lists the versions that were fitted on any of them."""

    deleted: int
    learnt_by: list[int] | None


class ActualsReport(Record):
    """How the rows were matched. The six counts sum to the rows sent; the lists show the first 20 ids or subjects."""

    matched: int
    corrected: int
    unchanged: int
    voided: int
    pending: int
    skipped: int
    pending_ids: list[str]
    errors: list[RowError]
    reading: Reading | None
    warnings: list[Notice] | None
