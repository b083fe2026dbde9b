"""The options and replies of performance and drift reports."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from app.schemas.common import ModelName, Moment, Options, Time, Window, example
from app.schemas.metrics import Metrics

PerSubject = Annotated[
    Literal["all", "first", "last"], Field(description="Which of each subject's predictions count, by their time.")
]


class PerformanceOptions(Window):
    every: Literal["hour", "day", "week", "month"] | None = Field(None, description="Group by period.")
    tz: str = Field("UTC", description="The IANA time zone of the periods.")
    by: str | None = Field(None, description="Group by `version`, or by any column recorded with the predictions.")
    weight_column: str | None = Field(None, min_length=1, description="Weigh each row by this recorded column.")
    per_subject: PerSubject = "all"


class DriftOptions(Options):
    since: Moment | None = Field(None, description="Judge the inputs from this time on. Default: the latest 1,000.")


class Group(TypedDict):
    """One period, version or segment. A period's key is its start. With `every` and `by`, `segment` is the latter's."""

    key: str | bool | int | float | None
    segment: NotRequired[str | bool | int | float | None]
    predictions: int
    waiting: int
    voided: int
    metrics: Metrics


class Performance(TypedDict):
    """`predictions` sums `waiting`, `voided`, `rows_trained_on` and `metrics.n`. `expected_mspe` is one version's.

    `rows_refused` are no predictions: they are the rows that `on_error=skip` left without one.
    """

    model: ModelName
    version: int | None
    predictions: int
    waiting: int
    voided: int
    rows_trained_on: int
    rows_pruned: Annotated[int, Field(description="Of the predictions, those that are known by their totals alone.")]
    rows_refused: int
    pending_actuals: int
    expected_mspe: float | None
    metrics: Metrics
    groups: list[Group]


Status = Literal["ok", "alarm", "no_baseline"]
Cause = Literal["size", "bias"]


class Alarm(TypedDict):
    """`after` is how many outcomes the version had seen, and `raised_at` the last one's prediction time.

    `cause` is `bias` where the errors have moved to one side, and `size` where they have only grown.
    """

    version: int
    cause: Cause
    raised_at: Time
    after: int
    cleared_at: Time | None


@example(column="sqft", shift=0.031, shifted=False)
class InputShift(TypedDict):
    """`shift` is the population stability index against the training rows."""

    column: str
    shift: float | None
    shifted: bool


ConcernCode = Literal["large_errors", "inputs_shifted", "extrapolating", "rows_refused", "actuals_stalled"]


@example(code="rows_refused", detail="400 of the latest 1,000 rows got no prediction: 'sqft' is missing in 400.")
class Concern(TypedDict):
    """Something that is wrong with the latest traffic, whether or not an alarm is active."""

    code: ConcernCode
    detail: str


class Drift(TypedDict):
    """`status`, `n` and `concerns` are those of `version`. On a bare name, `alarms` covers all versions."""

    model: ModelName
    version: int
    status: Status
    n: int
    alarms: list[Alarm]
    concerns: list[Concern]
    extrapolated_share: float | None
    inputs: list[InputShift]
