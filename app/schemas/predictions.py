"""The options and replies of predictions and actuals."""

from functools import cached_property
from typing import Annotated, Literal, NotRequired

from pydantic import Field, field_validator
from typing_extensions import TypedDict

from app.errors import Notice, RowError
from app.schemas.common import Label, Level, ModelName, Options, example
from app.schemas.plain import Interval
from app.schemas.reading import Reading, ReadOptions

OnError = Annotated[Literal["fail", "skip"], Field(description="`skip` lets the good rows through.")]


class RowOptions(ReadOptions):
    on_error: OnError = "fail"

    @cached_property
    def plain(self) -> bool:
        """No option changes how cells are read."""
        return self.model_fields_set.isdisjoint(ReadOptions.model_fields)


class PredictionOptions(RowOptions):
    id_column: str | None = Field(None, description="The column of your own ids. Default: `id`, where there is one.")
    time_column: str | None = Field(None, description="When each prediction was made, to load history.")
    subject_column: str | None = Field(
        None, min_length=1, description="The column that names the thing predicted, where it is predicted many times."
    )
    level: Level = 0.95
    interval: Interval | None = Field(
        None, description="`conformal` goes by the model's out-of-sample errors. Default: the version's `interval`."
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
    subject_column: str | None = Field(
        None, min_length=1, description="Match by this column, not by id: a row settles all its subject's predictions."
    )
    actual_column: str = Field(
        "actual", description="The column of the outcomes. A row that will never have one has `void` true instead."
    )
    unmatched: Literal["keep", "skip"] = Field("keep", description="What to do with an id that has no prediction yet.")


class WithdrawalOptions(Options):
    subject: bool = Field(False, description="The path names a subject, all of whose predictions wait again.")


@example(id="order-17", prediction=680807, lower=621366, upper=740248, extrapolated=False)
class Prediction(TypedDict):
    """The prediction for one row. `outside` comes with `extrapolated`, and lists the columns out of range.

    `filled` lists the inputs that were missing or had a new level.
    """

    id: str | None
    prediction: float
    lower: float | None
    upper: float | None
    extrapolated: bool
    label: NotRequired[Label]
    outside: NotRequired[list[str]]
    filled: NotRequired[list[str]]
    confidence: NotRequired[list[float | None]]
    leverage: NotRequired[float | None]
    linear_predictor: NotRequired[float | None]
    contributions: NotRequired[dict[str, float | None]]
    replayed: NotRequired[bool]
    version: NotRequired[int]


class SkippedRow(TypedDict):
    """Stands in the place of a bad row under `on_error=skip`."""

    error: RowError


class Predictions(TypedDict):
    """One entry for each row, in order.

    Where every row was answered from the ledger, `replayed` is true. Unless that is so and `version` is the one that
    the request would have got anyway, each replayed entry has `replayed` and `version` of its own.
    """

    model: ModelName
    version: int
    predictions: list[Prediction | SkippedRow]
    replayed: NotRequired[bool]
    reading: NotRequired[Reading]
    warnings: NotRequired[list[Notice]]


@example(matched=1, corrected=0, unchanged=0, voided=0, pending=0, skipped=0, pending_ids=[], errors=[])
class ActualsReport(TypedDict):
    """How the rows were matched. The six counts sum to the rows sent; the lists show the first 20 ids or subjects."""

    matched: int
    corrected: int
    unchanged: int
    voided: int
    pending: int
    skipped: int
    pending_ids: list[str]
    errors: list[RowError]
    reading: NotRequired[Reading]
    warnings: NotRequired[list[Notice]]
