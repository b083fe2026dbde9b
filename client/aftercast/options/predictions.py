"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict


class PredictOptions(TypedDict, total=False):
    """The options of `predict` in the API's reference."""

    separator: str | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    header_row: int | None
    sheet: str | None
    totals_row: bool | None
    missing_values: Sequence[str] | None
    types: Sequence[str] | Mapping[str, Any] | Mapping[str, Literal["number", "text", "boolean", "datetime"]] | None
    on_error: Literal["fail", "skip"] | None
    id_column: str | None
    time_column: str | None
    subject_column: str | None
    level: float | None
    interval: Literal["model", "conformal"] | None
    include: Sequence[Literal["confidence", "leverage", "linear_predictor", "contributions"]] | None
    record: bool | None


class ReadLedgerOptions(TypedDict, total=False):
    """The options of `read_ledger` in the API's reference."""

    limit: int | None
    cursor: str | None
    since: str | date | None
    until: str | date | None
    status: Literal["waiting", "resolved", "voided"] | None
    where: Sequence[str] | Mapping[str, Any] | None
    changed_since: str | date | None
    order: Literal["oldest", "newest", "worst"] | None


class PruneLedgerOptions(TypedDict, total=False):
    """The options of `prune_ledger` in the API's reference."""

    until: str | date | None
    where: Sequence[str] | Mapping[str, Any] | None
    keep_totals: bool | None
    force: bool | None
    reason: str | None


class ErasePredictionOptions(TypedDict, total=False):
    """The options of `erase_prediction` in the API's reference."""

    reason: str | None


class ReportActualsOptions(TypedDict, total=False):
    """The options of `report_actuals` in the API's reference."""

    separator: str | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    header_row: int | None
    sheet: str | None
    totals_row: bool | None
    missing_values: Sequence[str] | None
    types: Sequence[str] | Mapping[str, Any] | Mapping[str, Literal["number", "text", "boolean", "datetime"]] | None
    on_error: Literal["fail", "skip"] | None
    id_column: str | None
    subject_column: str | None
    actual_column: str | None
    unmatched: Literal["keep", "skip"] | None


class WithdrawActualOptions(TypedDict, total=False):
    """The options of `withdraw_actual` in the API's reference."""

    subject: bool | None
