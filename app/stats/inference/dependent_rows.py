"""What a fit reports when its rows are not independent: in the clusters of a column, or as neighbours."""

from dataclasses import replace

import numpy as np

from app.columns import Floats, Ints
from app.schemas.models import Coefficient, FitReport
from app.stats.design.prepare import TrainingData
from app.stats.inference import clustered
from app.stats.inference.clustered import ClusteredCovariance
from app.stats.inference.coefficients import coefficient_table
from app.stats.inference.diagnostics import TrainingSums
from app.stats.inference.left_out_groups import group_count, left_out_mspe
from app.stats.inference.row_order import errors_depend_on_neighbours
from app.stats.models.model import Model
from app.stats.models.predictor import USUAL_LEVEL, quantile
from app.stats.models.report import finite


def dependent_covariance(
    model: Model, training: TrainingData, sums: TrainingSums, in_runs: bool
) -> ClusteredCovariance | None:
    """By `cluster`, or else by stretches where neighbours' errors are alike. None for independent rows."""
    if (cluster := training.blueprint.cluster) is not None:
        return clustered.by_column(model, training, cluster)
    return clustered.by_stretch(model, training, _sampled_rows(sums)) if in_runs else None


def revise_by_cluster(covariance: ClusteredCovariance, table: list[Coefficient], fit: FitReport) -> None:
    """Replaces the table's standard errors and the overall test."""
    model = covariance.model
    if model.predictor.sigma > 0:
        table[:] = _with_errors(model, table, covariance.standard_errors(), covariance.clusters - 1)
        f_statistic, fit["p_value"] = map(finite, covariance.wald_test(model.predictor.coefficients))
        if "f_statistic" in fit:
            fit["f_statistic"] = f_statistic


def add_adjusted(covariance: ClusteredCovariance, table: list[Coefficient]) -> float:
    """Gives each coefficient its `adjusted` figures, and returns the largest factor by which a standard error grew."""
    model = covariance.model
    usual = _by_column(model, table, "std_error")
    # A stretch can't judge a term that lies within it, so no standard error may shrink.
    wider = np.maximum(usual, covariance.standard_errors())
    for row, other in zip(table, _with_errors(model, table, wider, covariance.clusters - 1), strict=True):
        row["adjusted"] = {
            "std_error": other["std_error"],
            "p_value": other["p_value"],
            "lower": other["lower"],
            "upper": other["upper"],
        }
    return float(np.fmax.reduce(wider / usual, initial=1))


def errors_come_in_runs(model: Model, stretches: list[Floats]) -> bool:
    """`stretches` have a row of outcomes, and one of their errors."""
    actual, errors, *_ = np.hstack(stretches)
    response = model.outcome.on_formula_scale(actual)
    # The errors of an exact fit are its rounding, which runs in patterns.
    rounding = 1e-12 * np.abs(response).max(initial=0)
    noisy = model.predictor.sigma > 0 and bool((np.abs(errors) > rounding).any())
    return noisy and errors_depend_on_neighbours(response, errors)


def left_out_error(model: Model, training: TrainingData, sums: TrainingSums, in_runs: bool) -> float | None:
    """The MSPE of rows left out: one by one, or where that is higher, with their clusters or their neighbours."""
    one_by_one, cluster = sums.left_out_unit_squares / sums.left_out_rows, training.blueprint.cluster
    if cluster is not None:
        groups = clustered.cluster_groups(training, cluster, group_count(model))
    elif in_runs:
        groups = clustered.stretches(_sampled_rows(sums), group_count(model))
    else:
        return finite(one_by_one)
    return finite(max(one_by_one, left_out_mspe(model, training, groups)))


def _sampled_rows(sums: TrainingSums) -> Ints:
    return np.concatenate([part[2] for part in sums.stretches]).astype(np.int64)


def _by_column(model: Model, table: list[Coefficient], figure: str) -> Floats:
    """One of the table's figures for each column of the design, and NaN for those that it leaves out."""
    values = np.full(len(model.predictor.coefficients), np.nan)
    values[model.predictor.kept] = np.array([row.get(figure) for row in table], np.float64)
    return values


def _with_errors(model: Model, table: list[Coefficient], errors: Floats, df: int) -> list[Coefficient]:
    predictor = replace(model.predictor, df=df, usual_quantile=quantile(USUAL_LEVEL, df))
    return coefficient_table(predictor, _by_column(model, table, "estimate"), errors)
