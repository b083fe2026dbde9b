"""Renders predictions and actuals for /v1. Worker processes run this, so it does not import FastAPI."""

from itertools import chain
from typing import Literal

import msgspec

from app.columns import Field
from app.services.idempotency import Reply
from app.services.serving.actuals import ActualsResult
from app.services.serving.results import PredictionResult

TableFormat = Literal["csv", "parquet"]
TABLE_TYPES: dict[TableFormat, str] = {"csv": "text/csv; charset=utf-8", "parquet": "application/vnd.apache.parquet"}

_PART_ROWS = 2**16
_encode = msgspec.json.Encoder().encode


def predictions_reply(result: PredictionResult, start: int, stop: int) -> Reply:
    return Reply(result.json(start, stop), 200, "application/json", result.headers(start, stop))


def actuals_reply(result: ActualsResult, start: int, stop: int) -> Reply:
    return Reply(_encode(result.document(start, stop)))


def table_reply(file_format: TableFormat, result: PredictionResult, start: int, stop: int) -> Reply:
    from app.tabular.export import write_table

    # Replays and skipped rows have columns that not every part would. Issued ids take little memory.
    in_parts = result.table.ids is not None and not result.replays and result.skipped.bad is None
    step = _PART_ROWS if in_parts else stop - start
    frame = result.frame(start, min(stop, start + step))
    later = (result.frame(first, min(stop, first + step)) for first in range(start + step, stop, max(1, step)))
    fields = [Field(name, column.type) for name, column in frame.items()]
    content = b"".join(write_table(file_format, fields, chain([frame], later)))
    return Reply(content, 200, TABLE_TYPES[file_format], result.headers(start, stop))
