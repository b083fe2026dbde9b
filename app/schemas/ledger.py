"""The options and replies of reading, pruning and erasing the ledger."""

from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import Field, StringConstraints, model_validator
from typing_extensions import TypedDict

from app.schemas.common import Label, Moment, Options, PageOptions, Reason, Time, Window, example

Where = Annotated[
    list[Annotated[str, StringConstraints(pattern=r"^[^:]+:.*\S")]],
    Field(max_length=20, description="`column:value`: only rows that were sent with it. Of several, all must hold."),
]


class LedgerOptions(Window, PageOptions):
    status: Literal["waiting", "resolved", "voided"] | None = Field(
        None, description="Only those that wait for an actual, that have one, or that never will."
    )
    where: Where = Field(default_factory=list)
    changed_since: Moment | None = Field(
        None, description="Only those recorded, or whose actual was reported, corrected or withdrawn, from then on."
    )
    order: Literal["oldest", "newest", "worst"] = Field(
        "oldest",
        description="As they were recorded, or the reverse. `worst` lists those with an actual, largest miss first.",
    )


class ErasureOptions(Options):
    reason: Reason = None


class PruneOptions(Options):
    """With `where` it is an erasure, which also takes entries that still wait."""

    until: Moment | None = Field(None, description="Only entries predicted before this time.")
    where: Where = Field(default_factory=list)
    keep_totals: bool = Field(False, description="Keep what `performance` and `drift` say of the pruned entries.")
    force: bool = Field(False, description="Erase also entries that still wait, and actuals that wait for one.")
    reason: Reason = None

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.until is None and not self.where:
            raise ValueError("`until` is required to prune old entries, or `where` to erase some")
        if self.where and self.keep_totals:
            raise ValueError("an erasure keeps no totals, so `keep_totals` does not go with `where`")
        return self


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
    actual_at: Annotated[Time | None, Field(description="When the actual that counts was reported.")]
    voided: bool
    residual: float | None
    history: list[Report]


class LedgerPage(TypedDict):
    """`next` is the `cursor` of the next page, and null on the last.

    With `changed_since`, the first page has the `changed_since` with which the next sync misses nothing.
    """

    items: list[Entry]
    next: str | None
    next_changed_since: NotRequired[Time]


class Erased(TypedDict):
    """How many entries were erased. `learnt_by` lists the versions that were fitted on any of them."""

    deleted: int
    learnt_by: NotRequired[list[int]]


class Pruned(TypedDict):
    """How many entries were erased, how many actuals that had no prediction, and how many refused rows."""

    deleted: int
    deleted_pending_actuals: int
    deleted_rows_refused: NotRequired[int]
