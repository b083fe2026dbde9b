"""A model's policy: what the service does for it automatically."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from app.schemas.common import Options, Reason, Time, with_example

MAX_DAYS = 36_500

Days = Annotated[float, Field(gt=0, le=MAX_DAYS, strict=True)]


class RefitPolicy(Options):
    """When to refit the live version, and on which rows."""

    on_alarm: bool = Field(False, description="Refit on the rows since the change behind an alarm.")
    every_days: Days | None = Field(None, description="Refit this long after the last fit, if there are new outcomes.")
    window_days: Days | None = Field(None, description="Learn only from this many days of recorded rows, the latest.")
    min_rows: int = Field(500, ge=1, le=10**9, strict=True, description="Wait for this many rows with an actual.")


class AlarmPolicy(Options):
    """Which alarms to ignore."""

    tolerance: float = Field(
        0, ge=0, le=1000, strict=True, description="An RMSE less than this share above the expected one is no alarm."
    )
    hours: float = Field(
        0, ge=0, le=24 * MAX_DAYS, strict=True, description="Nor is a change that has not lasted this long."
    )


class Policy(Options):
    """All of it is optional. What is left out does not happen."""

    refit: RefitPolicy | None = None
    promote: Literal["never", "if_better"] = Field(
        "never", description="`if_better` promotes the challenger once later traffic shows it better."
    )
    keep_days: Days | None = Field(None, description="Prune older rows, and keep their totals and alarms.")
    alarm: AlarmPolicy | None = None

    @property
    def refits(self) -> bool:
        return self.refit is not None and (self.refit.on_alarm or self.refit.every_days is not None)


class PolicyRequest(Policy):
    """The whole policy, which replaces the one before. `{}` turns everything off."""

    model_config = with_example(refit={"on_alarm": True, "min_rows": 500}, promote="if_better")

    reason: Reason = None

    @model_validator(mode="after")
    def _refit_has_a_trigger(self) -> Self:
        given = self.refit.model_fields_set if self.refit else set()
        if given and given.isdisjoint({"on_alarm", "every_days"}):
            raise ValueError("`refit` needs `on_alarm` or `every_days`, to say when")
        return self


class Challenger(TypedDict):
    """A version that is being compared with the live one, on `n` later outcomes so far.

    `mspe_ratio` is its MSPE over the live version's.
    """

    version: int
    n: int
    mspe_ratio: float | None


class PolicyStatus(TypedDict):
    """What a policy is doing. `former` are versions that it replaced, and would go back to if they proved better."""

    challenger: Challenger | None
    former: list[Challenger]
    refitted_at: Time | None
    next_refit_at: Time | None
    pruned_until: Time | None
