"""The options of a fit, declared once for requests, the statistics and the command line.

Nothing here imports Pydantic, which the command line must start without.
"""

from dataclasses import field
from typing import Any, Literal

from app.schemas.plain import FamilyName, Label, Penalty


def _option(default: object, description: str, **bounds: float) -> Any:
    """Pydantic reads a dataclass field's metadata as the arguments of its own `Field`."""
    return field(default=default, metadata={"description": description, **bounds})


class FitOptionFields:
    family: FamilyName | None = _option(None, "Default: logistic for a response of two labels, else linear.")
    power: float | None = _option(None, "Tweedie: the power of the mean in the variance. Default: 1.5.", gt=1, lt=2)
    positive: Label | None = _option(None, "Logistic: the label that is modelled as 1.")
    threshold: float = _option(0.5, "Logistic: the probability from which `label` is positive.", ge=0, le=1)
    weights: str | None = _option(None, "A column of precision weights. Not for logistic.")
    penalty: Penalty | None = _option(None, "Shrinks the coefficients. The lasso sets some to 0.")
    strength: float | None = _option(None, "Of the penalty. Default: chosen by cross-validation.", gt=0, lt=1e300)
    missing: Literal["drop", "learn"] = _option("drop", "`learn` fits and predicts rows with missing inputs.")
    unseen: Literal["refuse", "pool"] = _option("refuse", "`pool` predicts a new level as the average level.")
    test_fraction: float = _option(0.0, "The share of rows to hold out.", ge=0, lt=1)
    seed: int = _option(0, "Chooses the rows held out, or the folds.", ge=0, lt=2**63)
    split: Literal["random", "last"] = _option("random", "Which rows to hold out.")
    robust: bool = _option(False, "HC3 standard errors for the coefficients.")
    cluster: str | None = _option(None, "A column whose equal values belong together, such as a day or a customer.")
    tz: str | None = _option(None, "The IANA zone of hour, weekday, month and year. Default: the file's, or UTC.")
