"""The error metrics that reports share, and the request for those of two lists."""

import math
from typing import NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from app.schemas.common import FamilyName, Label, Options, example, with_example


class Confusion(TypedDict):
    """Rows by the label predicted and whether it was right."""

    true_positive: int
    false_positive: int
    true_negative: int
    false_negative: int


class CalibrationBin(TypedDict):
    """The rows with a probability from `lower` up to `upper`: its mean, and the share that proved positive."""

    lower: float
    upper: float
    n: int
    predicted: float | None
    observed: float | None


@example(n=100, effective_n=100, mspe=7.63e8, mspe_interval=[5.97e8, 9.74e8], baseline_mspe=4.49e10, rmse=27617)
class Metrics(TypedDict):
    """How well predictions met their outcomes, in the response column's units. What is undefined is null.

    `effective_n` is the number of independent rows that would estimate the MSPE as precisely as these `n` do. The
    held-out test of a version that release 0.1.0 fitted has none.
    """

    n: int
    effective_n: NotRequired[int]
    mspe: float | None
    mspe_interval: list[float] | None
    baseline_mspe: float | None
    rmse: NotRequired[float | None]
    mae: NotRequired[float | None]
    bias: NotRequired[float | None]
    r_squared: NotRequired[float | None]
    coverage: NotRequired[float | None]
    nominal_coverage: NotRequired[float | None]
    misclassification_rate: NotRequired[float | None]
    log_loss: NotRequired[float | None]
    auc: NotRequired[float | None]
    auc_error: NotRequired[float | None]
    confusion: NotRequired[Confusion | None]
    calibration: NotRequired[list[CalibrationBin] | None]


class ScoresRequest(Options):
    """Predictions and their outcomes. Logistic: probabilities, and labels."""

    model_config = with_example(family="linear", predicted=[14, 15, 18], actual=[12, 15, 20])

    max_values = math.inf

    family: FamilyName
    predicted: list[Label | None] = Field(fail_fast=True)
    actual: list[Label | None] = Field(fail_fast=True)
    positive: Label | None = Field(None, description="Logistic: the label that counts as 1.")
    threshold: float = Field(0.5, ge=0, le=1)
