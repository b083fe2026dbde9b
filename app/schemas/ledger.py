"""The options and replies of reading and pruning the ledger."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from app.schemas.common import Label, Moment, Options, PageOptions, Reason, Time, Window, example


class LedgerOptions(Window, PageOptions):
    status: Literal["waiting", "resolved", "voided"] | None = Field(
        None, description="Only those that wait for an actual, that have one, or that never will."
    )


class PruneOptions(Options):
    until: Moment = Field(description="Entries predicted before this time are erased.")
    force: bool = Field(False, description="Erase also entries that still wait, and actuals that wait for one.")
    reason: Reason = None


@example(actual=702000, recorded_at="2027-01-04T09:30:00Z")
class Report(TypedDict):
    """One value that was reported for a prediction. A `void` one says that there will be none."""

    actual: Label | None
    void: NotRequired[bool]
    recorded_at: Time
    withdrawn_at: NotRequired[Time]


class Entry(TypedDict):
    """A recorded prediction. Logistic: `actual` is a label, and `residual` its 0 or 1 minus the probability."""

    id: str
    subject: NotRequired[str]
    version: int
    predicted_at: Time
    inputs: Annotated[dict[str, Any], Field(examples=[{"id": "order-17", "sqft": 2640, "region": "north"}])]
    prediction: float
    lower: float | None
    upper: float | None
    level: float
    extrapolated: bool
    label: NotRequired[Label]
    actual: Label | None
    voided: bool
    residual: float | None
    history: list[Report]


class Pruned(TypedDict):
    """How many entries were erased, how many actuals that had no prediction, and how many refused rows."""

    deleted: int
    deleted_pending_actuals: int
    deleted_rows_refused: NotRequired[int]
