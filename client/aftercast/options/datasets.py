"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class StoreDatasetOptions(TypedDict, total=False):
    """The options of `store_dataset` in the API's reference."""

    separator: str | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    header_row: int | None
    sheet: str | None
    totals_row: bool | None
    missing_values: Sequence[str] | None
    types: Sequence[str] | Mapping[str, Any] | Mapping[str, Literal["number", "text", "boolean", "datetime"]] | None


class DeleteDatasetOptions(TypedDict, total=False):
    """The options of `delete_dataset` in the API's reference."""

    force: bool | None


class AppendRowsOptions(TypedDict, total=False):
    """The options of `append_rows` in the API's reference."""

    separator: str | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    header_row: int | None
    sheet: str | None
    totals_row: bool | None
    missing_values: Sequence[str] | None
    types: Sequence[str] | Mapping[str, Any] | Mapping[str, Literal["number", "text", "boolean", "datetime"]] | None


class ReadRowsOptions(TypedDict, total=False):
    """The options of `read_rows` in the API's reference."""

    limit: int | None
    cursor: str | None


class ListDatasetsOptions(TypedDict, total=False):
    """The options of `list_datasets` in the API's reference."""

    limit: int | None
    cursor: str | None
