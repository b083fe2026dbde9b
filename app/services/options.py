"""What callers may ask for, checked in one place for every way in."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from app.errors import Invalid, listed, quoted
from app.services.names import NAME_PATTERN
from app.stats.labels import Label
from app.stats.metrics import Family
from app.tabular.options import ReadOptions

M = TypeVar("M", bound=BaseModel)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _moment(value: object) -> datetime:
    try:
        # In a query string, the + of an offset that was not escaped arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", str(value)).upper())
    except ValueError:
        raise ValueError("it should be a time such as 2027-01-31 or 2027-01-31T09:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def microseconds(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - EPOCH) // timedelta(microseconds=1)


Moment = Annotated[datetime, BeforeValidator(_moment)]
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]
Since = Annotated[Moment | None, Field(description="From this prediction time on. With no offset it is UTC.")]
Until = Annotated[Moment | None, Field(description="Before this prediction time. With no offset it is UTC.")]
Level = Annotated[float, Field(gt=0, lt=1, description="The share of outcomes that the interval should hold.")]
OnError = Annotated[Literal["fail", "skip"], Field(description="`skip` lets the good rows through.")]
Live = Annotated[bool, Field(description="Serve the new version at once. A name's first version always goes live.")]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PageOptions(Options):
    limit: int = Field(100, ge=1, le=10_000, description="The most items to give.")
    cursor: str | None = Field(None, description="`next` of the page before.")


class DeleteOptions(Options):
    force: bool = Field(False, description="Delete it although it is in use.")


class RowOptions(ReadOptions):
    on_error: OnError = "fail"

    @cached_property
    def plain(self) -> bool:
        """No option changes how cells are read."""
        return self.model_fields_set.isdisjoint(ReadOptions.model_fields)


class PredictionOptions(RowOptions):
    id_column: str | None = Field(None, description="The column of your own ids. Default: `id`, where there is one.")
    time_column: str | None = Field(None, description="When each prediction was made, to load history.")
    level: Level = 0.95
    interval: Literal["model", "conformal"] = Field(
        "model", description="`conformal` goes by the model's out-of-sample errors, and needs no normal errors."
    )
    include: tuple[Literal["confidence", "leverage", "linear_predictor", "contributions"], ...] = Field(
        (), description="More fields for each entry."
    )
    record: bool = Field(True, description="`false` for a what-if: nothing is stored or looked up.")

    @field_validator("include", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        parts = value if isinstance(value, list | tuple) else [value]
        return [word.strip() for part in parts for word in str(part).split(",") if word.strip()]


class ActualOptions(RowOptions):
    id_column: str = Field("id", description="The column of the predictions' ids.")
    actual_column: str = Field("actual", description="The column of the outcomes.")
    unmatched: Literal["keep", "skip"] = Field("keep", description="What to do with an id that has no prediction yet.")


class Window(Options):
    since: Since = None
    until: Until = None


class LedgerOptions(Window, PageOptions):
    status: Literal["waiting", "resolved"] | None = Field(None, description="Only those without, or with, an actual.")


class PruneOptions(Options):
    until: Moment = Field(description="Entries predicted before this time are erased.")
    force: bool = Field(False, description="Erase also entries that still wait, and actuals that wait for one.")


class PerformanceOptions(Window):
    every: Literal["hour", "day", "week", "month"] | None = Field(None, description="Group by period.")
    tz: str = Field("UTC", description="The IANA time zone of the periods.")
    by: str | None = Field(None, description="Group by `version`, or by any column recorded with the predictions.")

    @model_validator(mode="after")
    def _one_grouping(self) -> Self:
        if self.every and self.by is not None:
            raise ValueError("give `every` or `by`, not both")
        return self


class DriftOptions(Options):
    since: Moment | None = Field(None, description="Judge the inputs from this time on. Default: the latest 1,000.")


class Fitting(Options):
    family: Family | None = Field(None, description="Default: logistic for a response of two labels, else linear.")
    positive: Label | None = Field(None, description="Logistic: the label that is modelled as 1.")
    threshold: float = Field(0.5, ge=0, le=1, description="Logistic: the probability from which `label` is positive.")
    weights: str | None = Field(None, description="Linear: a column of precision weights.")
    test_fraction: float = Field(0.0, ge=0, lt=1, description="The share of rows to hold out.")
    seed: int = Field(0, ge=0, lt=2**63, description="Chooses the rows held out, or the folds.")
    split: Literal["random", "last"] = Field("random", description="Which rows to hold out.")
    robust: bool = Field(False, description="HC3 standard errors for the coefficients.")


class FitRequest(Fitting):
    """A model to fit on `dataset`, or a known equation by its `coefficients`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "houses", "dataset": "sales", "formula": "price ~ sqft + region"}]}
    )

    name: Name
    formula: str
    dataset: str | None = None
    coefficients: dict[str, Annotated[float, Field(strict=True)]] | None = None
    live: Live = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.dataset is None) == (self.coefficients is None):
            raise ValueError("give either `dataset`, to fit, or `coefficients`, for a known equation")
        if self.coefficients is not None and (self.weights or self.test_fraction or self.robust):
            raise ValueError("`weights`, `test_fraction` and `robust` need a `dataset` to fit on")
        return self


class RefitRequest(Options):
    """The rows to fit the next version on."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"include_dataset": False, "since": "2027-01-01"}]})

    dataset: str | None = Field(None, description="Another dataset than the version's own.")
    include_dataset: bool = Field(True, description="`false` fits on the recorded rows alone.")
    since: Since = None
    live: Live = False

    @model_validator(mode="after")
    def _dataset_is_used(self) -> Self:
        if self.dataset is not None and not self.include_dataset:
            raise ValueError("`dataset` has no use with `include_dataset: false`")
        return self


class Promotion(Options):
    """The version to serve."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 2}]})

    version: int = Field(ge=1, lt=10**9, strict=True)


class InverseRequest(Options):
    """Which value of one input gives the target."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"target": 859000, "solve_for": "sqft", "given": {"region": "north"}}]}
    )

    target: float = Field(strict=True, description="In the response column's units; a probability for logistic.")
    solve_for: str
    given: dict[str, str | bool | int | float | None] = Field({}, description="The other inputs.")
    level: Level = 0.95


class ScoresRequest(Options):
    """Predictions and their outcomes. Logistic: probabilities, and labels."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"family": "linear", "predicted": [14, 15, 18], "actual": [12, 15, 20]}]}
    )

    family: Family
    predicted: list[Label | None]
    actual: list[Label | None]
    positive: Label | None = Field(None, description="Logistic: the label that counts as 1.")
    threshold: float = Field(0.5, ge=0, le=1)


class EvaluationRequest(Fitting, Window):
    """`models` on a `dataset` or on a name's `actuals`, or `formulas` cross-validated on a `dataset`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"models": ["houses:1", "houses:2"], "actuals": "houses"}]}
    )

    models: list[str] | None = Field(None, min_length=1, max_length=100)
    formulas: list[str] | None = Field(None, min_length=1, max_length=100)
    dataset: str | None = None
    actuals: str | None = Field(None, description="The name whose recorded rows are replayed.")
    folds: int = Field(10, ge=2, lt=2**31)

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.models is None) == (self.formulas is None) or (self.dataset is None) == (self.actuals is None):
            raise ValueError("give `models` with `dataset` or `actuals`, or `formulas` with `dataset`")
        if self.formulas and self.actuals:
            raise ValueError("`formulas` are cross-validated on a `dataset`, not on `actuals`")
        unused = set() if self.actuals else set(Window.model_fields)
        unused |= {"test_fraction", "split"} if self.formulas else {*Fitting.model_fields, "folds"}
        changed = sorted(name for name in unused if getattr(self, name) != type(self).model_fields[name].default)
        if changed:
            raise ValueError(f"this kind of evaluation has no use for {listed(changed)}")
        return self


def parse_options(shape: type[M], query: Mapping[str, Any], body: Mapping[str, Any] | None = None) -> M:
    """Options stand in the query string or beside the rows."""
    body = body or {}
    try:
        options = shape.model_validate({**query, **body})
        if not query.keys().isdisjoint(body) and options != shape.model_validate({**body, **query}):
            twice = listed([name for name in query if name in body])
            raise Invalid("bad_options", f"The query and the body give different values for {twice}.")
    except ValidationError as error:
        raise bad_options(error.errors(), shape.model_fields) from None
    return options


def bad_options(errors: Iterable[Mapping[str, Any]], known: Iterable[str] = ()) -> Invalid:
    """Pydantic's findings as one refusal."""
    findings = []
    for error in list(errors)[:10]:
        place = quoted(".".join(map(str, error["loc"])))
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            findings.append(f"There is no option {place}" + (f"; there are {listed(list(known))}." if known else "."))
        elif error["type"] == "missing":
            findings.append(f"{place if error['loc'] else 'A JSON body'} is required.")
        elif error["loc"]:
            findings.append(f"{place} cannot be {quoted(error['input'])}: {message[0].lower()}{message[1:]}.")
        else:
            findings.append(f"{message[0].upper()}{message[1:]}.")
    return Invalid("bad_options", " ".join(findings))
