"""Warnings that a fit's figures do not speak for its table: rows are lost or dependent, or the total is off."""

from functools import partial

import numpy as np

from app.columns import Frame
from app.errors import Notice, quoted
from app.schemas.models import ModelReport
from app.stats.design.chunks import total
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.inference.diagnostics import TrainingSums
from app.stats.models.model import Model

MAX_SHARE_DROPPED = 0.1
MAX_TOTAL_ERROR = 0.05
_COLUMNS_NAMED = 5


def data_warnings(
    model: Model, training: TrainingData, sums: TrainingSums, report: ModelReport, widening: float | None, in_runs: bool
) -> list[Notice]:
    """`in_runs` says that the errors are autocorrelated, and `widening` the most that this raised a standard error."""
    details = {
        "rows_dropped": rows_dropped(training, report["fit"]["rows_dropped"] if report["fit"] else 0),
        "dependent_errors": dependent_errors(model, widening) if in_runs else None,
        "biased_total": biased_total(model, sums.predicted, sums.actual),
    }
    return [{"code": code, "detail": detail} for code, detail in details.items() if detail]


def rows_dropped(training: TrainingData, dropped: int) -> str | None:
    blueprint, rows = training.blueprint, training.rows
    if dropped <= MAX_SHARE_DROPPED * rows.count:
        return None
    counts = total(rows.map(partial(_unusable, blueprint), blueprint.columns))
    worst = sorted((cause for cause in counts if counts[cause]), key=lambda cause: -counts[cause])[:_COLUMNS_NAMED]
    causes = "; ".join(f"{cause} in {counts[cause]:,}" for cause in worst) or "held-out rows could not be scored"
    return (
        f"{dropped:,} of {rows.count:,} rows ({dropped / rows.count:.0%}) were dropped: {causes}. The figures hold "
        "only for rows like those that are left. Fit with `missing: learn`, or take the column out of the formula."
    )


def _unusable(blueprint: Blueprint, first_row: int, frame: Frame) -> dict[str, int]:
    counts = {f"{quoted(name)} is missing": int(frame[name].missing().sum()) for name in sorted(blueprint.incomplete)}
    if blueprint.weights is not None:
        lacking = np.count_nonzero(~(frame[blueprint.weights].values > 0))
        counts[f"the weight {quoted(blueprint.weights)} is 0 or missing"] = int(lacking)
    return counts


def dependent_errors(model: Model, widening: float | None) -> str:
    sentences = [
        "Neighbouring rows have correlated errors, as in a time series or a table sorted by what the formula misses."
    ]
    if widening is not None:
        sentences.append(
            f"Go by each coefficient's `adjusted` figures, whose standard errors are up to {widening:,.1f} times the "
            "usual ones."
        )
    sentences.append(
        "If a column tells which rows belong together, name it as `cluster`: confidence bounds then allow for it too."
    )
    if model.split.held and model.split.kind == "random":
        sentences.append("Rows held out at random understate the error: in a time series, use `split: last`.")
    return " ".join(sentences)


def biased_total(model: Model, predicted: float, actual: float) -> str | None:
    function, name = model.outcome.function, quoted(model.outcome.column.name)
    if function is None or actual <= 0 or abs(predicted / actual - 1) <= MAX_TOTAL_ERROR:
        return None
    return (
        f"The predictions add up to {predicted / actual:,.0%} of the total of {name}, because a fit of "
        f"{function}() predicts a typical outcome and not the mean. Where totals matter, fit {name} itself, with the "
        "family gamma or tweedie for a log link."
    )
