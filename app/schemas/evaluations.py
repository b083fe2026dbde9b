"""The request to rank candidates, and its reply."""

from typing import Literal, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from app.errors import listed
from app.schemas.common import Time, Window, example, with_example
from app.schemas.fits import FitOptions, Fitting
from app.schemas.metrics import Metrics
from app.schemas.monitoring import PerSubject

Split = Literal["random", "blocks", "last"]


class _FoldOptions:
    """Takes the place of a fit's `split`, which says what is held out."""

    split: Split | None = Field(
        None,
        description="The folds: shuffled rows, stretches of rows, or stretches each predicted from those before it. "
        "Default: `blocks` where the errors are autocorrelated, else `random`.",
    )


class EvaluationRequest(_FoldOptions, Fitting, Window):  # type: ignore[misc]
    """`models` on a `dataset` or on a name's `actuals`, or `formulas` cross-validated on a `dataset`."""

    model_config = with_example(models=["houses:1", "houses:2"], actuals="houses")

    models: list[str] | None = Field(None, min_length=1, max_length=100)
    formulas: list[str] | None = Field(None, min_length=1, max_length=100)
    dataset: str | None = None
    actuals: str | None = Field(None, description="The name whose recorded rows are replayed.")
    per_subject: PerSubject = "all"
    folds: int = Field(10, ge=2, lt=2**31)

    def for_formula(self, formula: str) -> FitOptions:
        return FitOptions(formula=formula, **self.model_dump(include=set(Fitting.model_fields) - {"split"}))

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.models is None) == (self.formulas is None) or (self.dataset is None) == (self.actuals is None):
            raise ValueError("give `models` with `dataset` or `actuals`, or `formulas` with `dataset`")
        if self.formulas and self.actuals:
            raise ValueError("`formulas` are cross-validated on a `dataset`, not on `actuals`")
        unused = set() if self.actuals else {*Window.model_fields, "per_subject"}
        unused |= {"test_fraction"} if self.formulas else {*Fitting.model_fields, "folds"} - {"cluster"}
        if self.split == "random":  # A generated client may spell it out, whatever it asks for.
            unused.discard("split")
        changed = sorted(name for name in unused if getattr(self, name) != type(self).model_fields[name].default)
        if changed:
            raise ValueError(f"this kind of evaluation has no use for {listed(changed)}")
        return self


@example(mspe=2.18e8, interval=[7.18e7, 3.64e8], p_value=0.0039)
class Difference(TypedDict):
    """How much higher the MSPE is than the best candidate's, with its 95% interval and the paired t-test's p-value."""

    mspe: float | None
    interval: list[float] | None
    p_value: float | None


class Ranked(TypedDict):
    """One candidate's place in a ranking. `difference` is null for the best.

    On the `rows_refused`, which it can't score, it counts as having predicted its training mean.
    """

    candidate: str
    metrics: Metrics
    rows_refused: int
    difference: Difference | None


class Evaluation(TypedDict):
    """The candidates, lowest MSPE first. `rows_skipped` are those with no outcome, or that none of them can score.

    `split` is that of a cross-validation. In a replay, `since` and `until` enclose the rows that were scored.
    """

    n: int
    rows_trained_on: int
    rows_skipped: int
    split: Split | None
    since: Time | None
    until: Time | None
    ranking: list[Ranked]
