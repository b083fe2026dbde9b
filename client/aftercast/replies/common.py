"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from typing import Literal

from aftercast.record import Record


class Notice(Record):
    """A warning that the caller gets beside a result. One about a cell of a CSV or a sheet has its `line`."""

    code: str
    detail: str
    line: int | None


class Reading(Record):
    """How a file was read. What does not apply to it is null."""

    format: Literal["json", "ndjson", "csv", "parquet", "xlsx"]
    encoding: str | None
    separator: str | None
    decimal: str | None
    date_format: str | None
    header_row: int | None
    sheet: str | None


class RowError(Record):
    """What is wrong with one cell. `row` counts data rows from 0, and `line` a CSV's or a sheet's lines from 1."""

    row: int | None
    line: int | None
    column: str | None
    detail: str


class Confusion(Record):
    """Rows by the label predicted and whether it was right."""

    true_positive: int
    false_positive: int
    true_negative: int
    false_negative: int


class CalibrationBin(Record):
    """The rows with a probability from `lower` up to `upper`: its mean, and the share that proved positive."""

    lower: float
    upper: float
    n: int
    predicted: float | None
    observed: float | None


class Metrics(Record):
    """How well predictions met their outcomes, in the response column's units. What is undefined is null.

    `effective_n` is the number of independent rows that would estimate the MSPE as precisely as these `n` do.
    The held-out test of a version that release 0.1.0 fitted has none.
    """

    n: int
    effective_n: int | None
    mspe: float | None
    mspe_interval: list[float] | None
    baseline_mspe: float | None
    rmse: float | None
    mae: float | None
    bias: float | None
    r_squared: float | None
    coverage: float | None
    nominal_coverage: float | None
    misclassification_rate: float | None
    log_loss: float | None
    auc: float | None
    auc_error: float | None
    confusion: Confusion | None
    calibration: list[CalibrationBin] | None
