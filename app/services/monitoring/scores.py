"""The metrics of two lists, with no model."""

from pathlib import Path
from typing import Any

import numpy as np

from app.columns import Field
from app.errors import Invalid
from app.schemas.common import parse_options
from app.schemas.metrics import Metrics, ScoresRequest
from app.services.runtime.context import Context
from app.services.serving.row_errors import RowErrors
from app.stats.families import FAMILIES
from app.stats.families.labels import choose_labels, outcomes_of, same_label, truth
from app.stats.monitoring.metrics import Outcomes, metrics
from app.tabular.formats.json_body import decode_json
from app.tabular.request_table import read_cells


def scores(context: Context, body: bytes | Path) -> Metrics:
    document = decode_json(body.read_bytes() if isinstance(body, Path) else body, context.settings)
    if not isinstance(document, dict):
        raise Invalid("bad_options", "Send an object with `family`, `predicted` and `actual`.")
    request = parse_options(ScoresRequest, document)
    count, family = len(request.predicted), FAMILIES[request.family]
    if count != len(request.actual):
        raise Invalid(
            "bad_options", f"`predicted` has {count:,} values and `actual` {len(request.actual):,}. They must pair up."
        )

    fields = [Field("predicted", "number"), Field("actual", "text" if family.has_labels else "number")]
    table = read_cells({"predicted": request.predicted, "actual": request.actual}, count, fields)
    predicted, column = table.frame["predicted"].values, table.frame["actual"]
    actual, unknown = outcomes_of(column, _labels(list(column.levels), request.positive) if family.has_labels else None)
    row_errors = RowErrors(count)
    row_errors.add_each(table.errors)
    row_errors.add_each({"row": row, "column": "actual", "detail": detail} for row, detail in unknown.items())
    for name, values in (("predicted", predicted), ("actual", actual)):
        row_errors.add_same(np.isnan(values), name, "The value is missing.")
    if family.has_labels:
        row_errors.add_same((predicted < 0) | (predicted > 1), "predicted", "A probability must be from 0 to 1.")
    row_errors.raise_any()
    return metrics(family, Outcomes(actual, predicted, threshold=request.threshold))


def _labels(seen: list[Any], positive: Any) -> tuple[Any, Any]:
    """The outcomes may all be of one label, which then stands beside its opposite."""
    if all(truth(label) is not None for label in seen) and (positive is None or truth(positive) is not None):
        return choose_labels("actual", [0, 1], positive)
    if positive is not None and len(seen) == 1:
        return (f"not {positive}" if same_label(seen[0], positive) else seen[0]), positive
    return choose_labels("actual", seen, positive)
