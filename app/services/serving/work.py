"""Estimates a request's work before its rows are scored. A small body can ask for much."""

from app.errors import TooLarge
from app.schemas.predictions import PredictionOptions, RowOptions
from app.services.runtime.context import Context
from app.stats.models.cost import coefficient_count, scoring_seconds
from app.stats.models.model import Model

# Of one core: to store and answer a row, to read a cell by its type, and to answer one more number.
_ROW_SECONDS = 2e-6
_CELL_SECONDS = {"number": 5e-8, "boolean": 1e-7, "text": 2e-7, "datetime": 2e-6}
_EXTRA_SECONDS = 4e-7
# So few are brief even for the widest model, and are spared the estimate.
_FEW_ROWS = 64

# A reply may always have this many contributions, and beyond that a few for each cell that was sent.
MAX_CONTRIBUTIONS = 500_000
CONTRIBUTIONS_PER_INPUT = 4


def admit(context: Context, model: Model, options: RowOptions, rows: int) -> None:
    """Raises `TooLarge` where the rows are too much work for this place, or for any."""
    if rows <= _FEW_ROWS and not getattr(options, "include", None):
        return
    seconds = _ROW_SECONDS
    if isinstance(options, PredictionOptions):
        seconds += scoring_seconds(model) + sum(_CELL_SECONDS[field.type] for field in model.inputs)
        seconds += len(options.include) * _EXTRA_SECONDS
        if "contributions" in options.include:
            width = coefficient_count(model)
            if rows * width > MAX_CONTRIBUTIONS and width > CONTRIBUTIONS_PER_INPUT * (len(model.inputs) + 1):
                detail = f"This model gives `contributions` for at most {MAX_CONTRIBUTIONS // width:,} rows a request."
                raise TooLarge("too_many_rows", f"{detail} Send the rows in parts.")
            seconds += width * _EXTRA_SECONDS
    context.admit(rows * seconds)
