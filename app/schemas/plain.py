"""Types that need no Pydantic, which the command line must start without."""

from typing import Literal

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
NAME_RULE = "up to 100 letters, digits, '_', '.' and '-', starting with a letter or a digit"
Label = str | bool | int | float
FamilyName = Literal["linear", "logistic", "poisson", "gamma", "tweedie"]
Interval = Literal["model", "conformal"]
Penalty = Literal["ridge", "lasso"]
EventType = Literal[
    "version.created",
    "version.failed",
    "version.promoted",
    "version.deleted",
    "model.deleted",
    "alarm.raised",
    "alarm.cleared",
    "concern.raised",
    "concern.cleared",
    "ledger.pruned",
    "ledger.erased",
    "policy.changed",
    "key.created",
    "key.revoked",
]
