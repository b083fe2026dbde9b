"""What a fit reports when its rows are not independent: in the clusters of a column, or as neighbours."""

from dataclasses import replace

import numpy as np

from app.columns import Floats
from app.schemas.models import Coefficient, FitReport
from app.stats.design.prepare import TrainingData
from app.stats.inference import clustered
from app.stats.inference.coefficients import coefficient_table
from app.stats.inference.diagnostics import TrainingSums
from app.stats.inference.row_order import errors_depend_on_neighbours
from app.stats.models.model import Model
from app.stats.models.predictor import USUAL_LEVEL, quantile
from app.stats.models.report import finite


def allow_for_dependence(
    model: Model, training: TrainingData, sums: TrainingSums, table: list[Coefficient], fit: FitReport
) -> float | None:
    """Revises the table and the overall test by `cluster`, or adds `adjusted` where neighbours' errors are alike.

    In that last case it gives the largest factor by which a standard error grew.
    """
    cluster, noisy = training.blueprint.cluster, model.predictor.sigma > 0
    if cluster is not None:
        covariance = clustered.by_column(model, training, cluster)
        fit["clusters"] = covariance.clusters
        if noisy:
            table[:] = _with_errors(model, table, covariance.standard_errors(), covariance.clusters - 1)
            f_statistic, fit["p_value"] = map(finite, covariance.wald_test(model.predictor.coefficients))
            if "f_statistic" in fit:
                fit["f_statistic"] = f_statistic
        return None

    actual, errors, rows = np.hstack(sums.stretches)
    # The errors of an exact fit are its rounding, which runs in patterns.
    rounding = 1e-12 * np.abs(model.outcome.on_formula_scale(actual)).max(initial=0)
    if not (noisy and (np.abs(errors) > rounding).any() and errors_depend_on_neighbours(actual, errors)):
        return None
    usual = _by_column(model, table, "std_error")
    # A stretch can't judge a term that lies within it, so no standard error may shrink.
    wider = np.maximum(usual, clustered.by_stretch(model, training, rows.astype(np.int64)).standard_errors())
    for row, other in zip(table, _with_errors(model, table, wider, clustered.STRETCHES - 1), strict=True):
        row["adjusted"] = {
            "std_error": other["std_error"],
            "p_value": other["p_value"],
            "lower": other["lower"],
            "upper": other["upper"],
        }
    return float(np.fmax.reduce(wider / usual, initial=1))


def _by_column(model: Model, table: list[Coefficient], figure: str) -> Floats:
    """One of the table's figures for each column of the design, and NaN for those that it leaves out."""
    values = np.full(len(model.predictor.coefficients), np.nan)
    values[model.predictor.kept] = np.array([row.get(figure) for row in table], np.float64)
    return values


def _with_errors(model: Model, table: list[Coefficient], errors: Floats, df: int) -> list[Coefficient]:
    predictor = replace(model.predictor, df=df, usual_quantile=quantile(USUAL_LEVEL, df))
    return coefficient_table(predictor, _by_column(model, table, "estimate"), errors)
