"""Replies that describe a version, and requests to promote or invert one."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict

from app.columns import ColumnType
from app.errors import Notice, RowError
from app.schemas.common import FamilyName, Label, Level, ModelName, Number, Options, Reason, Time, example, with_example
from app.schemas.fits import Force
from app.schemas.metrics import Metrics
from app.schemas.plain import Interval, Penalty

Formula = Annotated[str, Field(examples=["price ~ sqft + region"])]


@example(name="sqft", type="number", min=840, max=3990)
class InputReport(TypedDict):
    """A column that a row to predict must have, with its range or its levels in the training rows.

    An `optional` one had missing values in those rows, and may be left out.
    """

    name: str
    type: ColumnType
    min: NotRequired[Number | str | None]
    max: NotRequired[Number | str | None]
    levels: NotRequired[list[Label]]
    optional: NotRequired[bool]


@example(std_error=7.1, p_value=2.0e-12, lower=222.4, upper=253.6)
class Adjusted(TypedDict):
    """A coefficient's uncertainty after allowing for autocorrelated errors."""

    std_error: float | None
    p_value: float | None
    lower: float | None
    upper: float | None


@example(term="sqft", estimate=238.0, std_error=2.3, statistic=103.3, p_value=1.6e-173, lower=233.5, upper=242.6)
class Coefficient(TypedDict):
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
    adjusted: NotRequired[Adjusted]


@example(rows_used=200, rows_dropped=0, aic=4695.9, residual_df=197, r_squared=0.982, p_value=1.5e-172)
class FitReport(TypedDict):
    """How well the model fits its training rows, on the formula's scale."""

    rows_used: int
    rows_dropped: int
    aic: float | None
    residual_df: int
    clusters: NotRequired[int]
    r_squared: NotRequired[float | None]
    adjusted_r_squared: NotRequired[float | None]
    residual_std_error: NotRequired[float | None]
    f_statistic: NotRequired[float | None]
    total_variation: NotRequired[float | None]
    explained_variation: NotRequired[float | None]
    unexplained_variation: NotRequired[float | None]
    bic: NotRequired[float | None]
    loo_mspe: NotRequired[float | None]
    deviance: NotRequired[float | None]
    null_deviance: NotRequired[float | None]
    dispersion: NotRequired[float | None]
    effective_df: NotRequired[float]
    misclassification_rate: NotRequired[float | None]
    p_value: float | None


@example(term="s(sqft)", share=0.94)
class Importance(TypedDict):
    """The variance of a term's contribution over the training rows, as a share of the sum for all terms."""

    term: str
    share: float


LeftOutReason = Literal["identifier", "free_text", "constant", "too_many_levels", "stray_text", "fails_on_later_rows"]


@example(column="listing_id", reason="identifier")
class LeftOut(TypedDict):
    """A column that a search could not use, or that can't be watched for drift."""

    column: str
    reason: LeftOutReason


class ModelReport(TypedDict):
    """A fitted model, a known equation or a model served elsewhere. What needs training rows is null for the last two.

    Of one served elsewhere, `test` is from its dataset, and `watched` are the other columns whose drift is reported.
    """

    family: FamilyName
    formula: Formula
    response: str
    inputs: list[InputReport]
    coefficients: list[Coefficient]
    equation: str
    aliased: list[str]
    fit: FitReport | None
    test: Metrics | None
    expected_mspe: float | None
    warnings: list[Notice]
    positive: Label | None
    threshold: float | None
    method: Literal["ml", "firth"] | None
    power: NotRequired[float | None]
    penalty: NotRequired[Penalty | None]
    strength: NotRequired[float | None]
    missing: NotRequired[Literal["drop", "learn"]]
    unseen: NotRequired[Literal["refuse", "pool"]]
    interval: NotRequired[Interval]
    importance: NotRequired[list[Importance] | None]
    left_out: NotRequired[list[LeftOut]]
    validation: NotRequired[Literal["random", "forward"] | None]
    watched: NotRequired[list[str]]


Status = Literal["fitting", "ready", "failed"]


class Failure(TypedDict):
    """Why a fit in the background failed. `status` is the one that it would have answered with at once."""

    status: NotRequired[int]
    code: str
    detail: str
    errors: list[RowError]


# Were a ready version ever to match only this part of `VersionReport`, it would still lose no field.
@with_config(extra="allow")
class VersionState(TypedDict):
    """A version of a model. `dataset` is null for a known equation, and once the dataset is deleted.

    `tz` is the time zone of its hours, weekdays, months and years. With none, that is UTC.
    """

    name: ModelName
    version: int
    live: bool
    status: Status
    progress: float
    created_at: Time
    formula: Formula
    dataset: str | None
    dataset_rows: int
    recorded_rows: int
    refit_of: int | None
    target: NotRequired[
        Annotated[str | None, Field(description="Set where the formula was searched for, and with `external`.")]
    ]
    external: NotRequired[
        Annotated[str | None, Field(description="Of a model served elsewhere: its predictions' column.")]
    ]
    tz: NotRequired[str]
    error: NotRequired[Failure]


@with_config(extra="ignore")
class ReadyVersion(VersionState, ModelReport):
    """A version whose `status` is `ready`."""


VersionReport = ReadyVersion | VersionState


class Promotion(Options):
    """The version to serve."""

    model_config = with_example(version=2)

    version: int = Field(ge=1, lt=10**9, strict=True)
    force: Force = False
    reason: Reason = None


class InverseRequest(Options):
    """Which value of one input gives the target."""

    model_config = with_example(target=859000, solve_for="sqft", given={"region": "north"})

    target: float = Field(strict=True, description="In the response column's units; a probability for logistic.")
    solve_for: str
    given: dict[str, str | bool | int | float | None] = Field({}, description="The other inputs.")
    level: Level = 0.95


@example(value=3388.65, lower=3138.64, upper=3639.3, extrapolated=False)
class Solution(TypedDict):
    """A value that gives the target. The bounds enclose those whose interval holds it; null where they have no end."""

    value: float
    lower: float | None
    upper: float | None
    extrapolated: bool


@example(row=0, actual=404100, fitted=404704, residual=-604, leverage=0.0168, cooks_distance=2.3e-06)
class Residual(TypedDict):
    """One training row, on the formula's scale. `row` counts the dataset's rows from 0."""

    row: int
    actual: Number
    fitted: Number
    residual: Number
    leverage: Number | None
    cooks_distance: Number | None


class Inverse(TypedDict):
    """The values of `solve_for` at which the model gives the target, ascending."""

    model: ModelName
    version: int
    solutions: list[Solution]
