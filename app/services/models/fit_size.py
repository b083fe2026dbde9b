"""How much work a fit or an evaluation is, judged from a formula's text before any row is read."""

import re
from collections.abc import Sequence
from typing import Literal

from app.columns import Field
from app.schemas.fits import FitOptions

# A light fit can't hold up the predictions of its process. A short one could, but takes about a second at most.
FitSize = Literal["light", "short", "long"]

# The work is the arithmetic, about rows × columns².
MAX_INLINE_WORK, MAX_INLINE_ROWS = 20_000_000, 20_000
MAX_SHORT_WORK, MAX_SHORT_ROWS, MAX_SHORT_COLUMNS = 1_000_000_000, 2_000_000, 500
MAX_SHORT_SEARCH_CELLS = 50_000
MAX_SHORT_FITS = 100


def fit_size(options: FitOptions, fields: Sequence[Field], rows: int) -> FitSize:
    if options.external is not None:
        return "light" if rows <= MAX_INLINE_ROWS else "short" if rows <= MAX_SHORT_ROWS else "long"
    formula = options.formula.casefold()
    every = "." in formula or options.target is not None
    used = [field for field in fields if every or field.name.casefold() in formula]
    width = sum(max(len(field.levels), 1) for field in used)
    if options.target is not None or re.search(r"\bs\s*\(", formula):
        return "short" if rows * len(used) <= MAX_SHORT_SEARCH_CELLS and width <= MAX_SHORT_COLUMNS else "long"
    columns = width**2 if any(sign in formula for sign in "*:^") else width
    if rows <= MAX_INLINE_ROWS and rows * columns**2 <= MAX_INLINE_WORK:
        return "light"
    is_short = rows <= MAX_SHORT_ROWS and columns <= MAX_SHORT_COLUMNS and rows * columns**2 <= MAX_SHORT_WORK
    return "short" if is_short else "long"


def folds_size(candidates: Sequence[FitOptions], fields: Sequence[Field], rows: int, folds: int) -> FitSize:
    """Of a cross-validation. A formula's folds share their passes, and take about three times as long as its fit."""
    if rows * len(candidates) * folds <= MAX_INLINE_ROWS:
        return "light"
    sizes = {fit_size(options, fields, 3 * len(candidates) * rows) for options in candidates}
    return "long" if "long" in sizes or len(candidates) * folds > MAX_SHORT_FITS else "short"


def scoring_size(rows: int, models: int) -> FitSize:
    return "light" if rows <= MAX_INLINE_ROWS else "short" if rows * models <= MAX_SHORT_ROWS else "long"
