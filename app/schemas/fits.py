"""Requests that make a version."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from app.errors import listed
from app.schemas.common import Name, Options, Reason, Since, with_example
from app.schemas.fit_options import FitOptionFields

Live = Annotated[bool, Field(description="Serve the new version at once. A name's first version always goes live.")]
Force = Annotated[bool, Field(description="Go live even if it would refuse over 1% of the latest recorded rows.")]


class Fitting(Options, FitOptionFields):
    """The options of a fit, validated."""

    def for_formula(self, formula: str) -> "FitOptions":
        return FitOptions(formula=formula, **self.model_dump(include=set(Fitting.model_fields)))


class FitOptions(Fitting):
    """With a `target`, the formula is searched for, and `formula` only shows what has been chosen.

    With `external` too, nothing is fitted: that column is the prediction.
    """

    formula: str
    target: str | None = None
    exclude: list[str] = Field([])
    external: str | None = None


def _check_split(request: "FitRequest | RefitRequest") -> None:
    """A generated client spells out both defaults, which asks for nothing."""
    given = request.model_fields_set
    if "split" in given and not request.test_fraction and (request.split != "random" or "test_fraction" not in given):
        raise ValueError("`split` says which rows `test_fraction` holds out, so give a `test_fraction` above 0")


class FitRequest(Fitting):
    """A model to fit on `dataset`, of a `target` or by a `formula`. Or a known equation, by its `coefficients`.

    Or a model of a `target` that is served elsewhere, and whose predictions come in the column `external`.
    """

    model_config = with_example(name="houses", dataset="sales", formula="price ~ sqft + region")

    name: Name
    target: str | None = Field(None, description="The column to predict. The best formula for it is searched for.")
    exclude: list[str] = Field([], description="Columns that the search must not use, or that are not to be watched.")
    external: str | None = Field(
        None,
        min_length=1,
        description="For a model served elsewhere: the column that holds its prediction in each row. "
        "`dataset` is then optional, and holds the target with that model's out-of-sample predictions.",
    )
    formula: str | None = None
    dataset: str | None = None
    coefficients: dict[str, Annotated[float, Field(strict=True)]] | None = None
    live: Live = False
    force: Force = False
    reason: Reason = None

    @model_validator(mode="after")
    def _served_elsewhere(self) -> Self:
        if self.external is None:
            return self
        if not (self.target and self.target.strip() and self.external.strip()):
            raise ValueError("`external` needs `target`, and both are names of columns")
        if self.target.strip().casefold() == self.external.strip().casefold():
            raise ValueError("`target` holds the outcomes and `external` the predictions, so they must be two columns")
        unused = {*Fitting.model_fields, "formula", "coefficients"} - {"family", "positive", "threshold"}
        if given := sorted(name for name in unused if getattr(self, name) != type(self).model_fields[name].default):
            raise ValueError(f"a model served elsewhere is not fitted here, and has no use for {listed(given)}")
        if self.family not in (None, "linear", "logistic"):
            raise ValueError("with `external`, `family` is logistic for a probability, and linear for any number")
        if self.exclude and self.dataset is None:
            raise ValueError("`exclude` names columns of a `dataset`")
        return self

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.external is None and (self.dataset is None) == (self.coefficients is None):
            raise ValueError("give either `dataset`, to fit, or `coefficients`, for a known equation")
        if self.coefficients is not None and (
            self.weights is not None or self.cluster is not None or self.test_fraction or self.robust
        ):
            raise ValueError("`weights`, `test_fraction`, `robust` and `cluster` need a `dataset` to fit on")
        if self.coefficients is not None and (
            self.penalty or self.strength or self.missing != "drop" or self.unseen != "refuse"
        ):
            raise ValueError("`penalty`, `strength`, `missing` and `unseen` need a `dataset` to fit on")
        _check_split(self)
        return self

    @model_validator(mode="after")
    def _target_or_formula(self) -> Self:
        if (self.target is None) == (self.formula is None):
            raise ValueError("give either `target`, to search for the best formula, or a `formula` of your own")
        if self.target is None and self.exclude:
            raise ValueError("`exclude` is for a search with `target`; in a formula, write `. - column`")
        searched = self.target is not None and self.external is None
        if searched and (self.dataset is None or self.penalty or self.strength or self.robust):
            raise ValueError("`target` needs a `dataset`, and chooses its own penalties: no `penalty` or `robust`")
        return self

    def options(self) -> FitOptions:
        """A search always has `missing=learn` and `unseen=pool`."""
        if self.formula is not None:
            return self.for_formula(self.formula)
        if self.external is not None:
            named = {"target": self.target, "exclude": self.exclude, "external": self.external}
            return self.for_formula(f"{self.target} ~ {self.external}").model_copy(update=named)
        search = {"target": self.target, "exclude": self.exclude, "missing": "learn", "unseen": "pool"}
        return self.for_formula(f"{self.target} ~ ?").model_copy(update=search)


class RefitRequest(Options):
    """The rows to fit the next version on."""

    model_config = with_example(include_dataset=False, since="2027-01-01")

    dataset: str | None = Field(None, description="Another dataset than the version's own.")
    include_dataset: bool = Field(True, description="`false` fits on the recorded rows alone.")
    since: Since = None
    test_fraction: float = Field(0.0, ge=0, lt=1, description="The share of rows to hold out. It is not inherited.")
    split: Literal["random", "last"] = Field("random", description="Which rows to hold out.")
    tz: str | None = Field(None, description="The IANA zone of hour, weekday, month and year. Default: the version's.")
    live: Live = False
    force: Force = False
    reason: Reason = None

    @model_validator(mode="after")
    def _dataset_is_used(self) -> Self:
        if self.dataset is not None and not self.include_dataset:
            raise ValueError("`dataset` has no use with `include_dataset: false`")
        _check_split(self)
        return self
