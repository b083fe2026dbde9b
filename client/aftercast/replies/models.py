"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from typing import Literal

from aftercast.record import Record
from aftercast.replies.common import Metrics, Notice, RowError


class Failure(Record):
    """Why a fit in the background failed. `status` is the one that it would have answered with at once."""

    status: int | None
    code: str
    detail: str
    errors: list[RowError]


class InputReport(Record):
    """A column that a row to predict must have, with its range or its levels in the training rows.

    An `optional` one had missing values in those rows, and may be left out.
    """

    name: str
    type: Literal["number", "text", "boolean", "datetime"]
    min: float | str | None
    max: float | str | None
    levels: list[str | bool | int | float] | None
    optional: bool | None


class Adjusted(Record):
    """A coefficient's uncertainty after allowing for autocorrelated errors."""

    std_error: float | None
    p_value: float | None
    lower: float | None
    upper: float | None


class Coefficient(Record):
    """One term's estimate, with its t (logistic and Poisson: z) statistic and its 95% interval.

    `adjusted` is there when the fit warns of `dependent_errors`, and is then the one to go by.
    """

    term: str
    estimate: float | None
    std_error: float | None
    statistic: float | None
    p_value: float | None
    lower: float | None
    upper: float | None
    adjusted: Adjusted | None


class FitReport(Record):
    """How well the model fits its training rows, on the formula's scale."""

    rows_used: int
    rows_dropped: int
    aic: float | None
    residual_df: int
    clusters: int | None
    r_squared: float | None
    adjusted_r_squared: float | None
    residual_std_error: float | None
    f_statistic: float | None
    total_variation: float | None
    explained_variation: float | None
    unexplained_variation: float | None
    bic: float | None
    loo_mspe: float | None
    deviance: float | None
    null_deviance: float | None
    dispersion: float | None
    effective_df: float | None
    misclassification_rate: float | None
    p_value: float | None


class Importance(Record):
    """The variance of a term's contribution over the training rows, as a share of the sum for all terms."""

    term: str
    share: float


class LeftOut(Record):
    """A column that a search could not use, or that can't be watched for drift."""

    column: str
    reason: Literal["identifier", "free_text", "constant", "too_many_levels", "stray_text", "fails_on_later_rows"]


class ReadyVersion(Record):
    """A version whose `status` is `ready`."""

    name: str
    version: int
    live: bool
    status: Literal["fitting", "ready", "failed"]
    progress: float
    created_at: str
    formula: str
    dataset: str | None
    dataset_rows: int
    recorded_rows: int
    refit_of: int | None
    target: str | None
    external: str | None
    tz: str | None
    error: Failure | None
    family: Literal["linear", "logistic", "poisson", "gamma", "tweedie"]
    response: str
    inputs: list[InputReport]
    coefficients: list[Coefficient]
    equation: str
    aliased: list[str]
    fit: FitReport | None
    test: Metrics | None
    expected_mspe: float | None
    warnings: list[Notice]
    positive: str | bool | int | float | None
    threshold: float | None
    method: Literal["ml", "firth"] | None
    power: float | None
    penalty: Literal["ridge", "lasso"] | None
    strength: float | None
    missing: Literal["drop", "learn"] | None
    unseen: Literal["refuse", "pool"] | None
    interval: Literal["model", "conformal"] | None
    importance: list[Importance] | None
    left_out: list[LeftOut] | None
    validation: Literal["random", "forward"] | None
    watched: list[str] | None


class VersionState(Record):
    """A version of a model. `dataset` is null for a known equation, and once the dataset is deleted.

    `tz` is the time zone of its hours, weekdays, months and years. With none, that is UTC.
    """

    name: str
    version: int
    live: bool
    status: Literal["fitting", "ready", "failed"]
    progress: float
    created_at: str
    formula: str
    dataset: str | None
    dataset_rows: int
    recorded_rows: int
    refit_of: int | None
    target: str | None
    external: str | None
    tz: str | None
    error: Failure | None


class Residual(Record):
    """One training row, on the formula's scale. `row` counts the dataset's rows from 0."""

    row: int
    actual: float
    fitted: float
    residual: float
    leverage: float | None
    cooks_distance: float | None


class Effect(Record):
    """What one term adds to the linear predictor.

    A `curve` or `levels` has `effect` at each `x`, with its 95% band. A `surface` has `surface[i][j]` at `x[i]`
    and `y[j]`. A `joint` term has too many inputs to draw. `edf` is a smooth's effective degrees of freedom. A
    term that is also in an interaction is drawn with it, where the interaction's other inputs are as in `at`.
    """

    term: str
    kind: Literal["curve", "levels", "surface", "joint"]
    inputs: list[str]
    share: float | None
    edf: float | None
    at: dict[str, str | bool | int | float | None] | None
    x: list[str | bool | int | float | None] | None
    y: list[str | bool | int | float | None] | None
    effect: list[float | None] | None
    lower: list[float | None] | None
    upper: list[float | None] | None
    surface: list[list[float | None]] | None


class Effects(Record):
    """A version's terms, the most important first. `scale` is what they add up to: the left side of its equation."""

    model: str
    version: int
    scale: str
    effects: list[Effect]


class Solution(Record):
    """A value that gives the target. The bounds enclose those whose interval holds it; null where they have no
    end.
    """

    value: float
    lower: float | None
    upper: float | None
    extrapolated: bool


class Inverse(Record):
    """The values of `solve_for` at which the model gives the target, ascending."""

    model: str
    version: int
    solutions: list[Solution]
