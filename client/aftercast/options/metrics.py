"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Literal, TypedDict


class ReadPerformanceOptions(TypedDict, total=False):
    """The options of `read_performance` in the API's reference."""

    since: str | date | None
    until: str | date | None
    every: Literal["hour", "day", "week", "month"] | None
    tz: str | None
    by: str | None
    weight_column: str | None
    per_subject: Literal["all", "first", "last"] | None


class ReadDriftOptions(TypedDict, total=False):
    """The options of `read_drift` in the API's reference."""

    since: str | date | None


class EvaluateOptions(TypedDict, total=False):
    """The options of `evaluate` in the API's reference."""

    family: Literal["linear", "logistic", "poisson", "gamma", "tweedie"] | None
    power: float | None
    positive: str | bool | int | float | None
    threshold: float | None
    weights: str | None
    penalty: Literal["ridge", "lasso"] | None
    strength: float | None
    missing: Literal["drop", "learn"] | None
    unseen: Literal["refuse", "pool"] | None
    test_fraction: float | None
    seed: int | None
    split: Literal["random", "blocks", "last"] | None
    robust: bool | None
    cluster: str | None
    tz: str | None
    since: str | date | None
    until: str | date | None
    models: Sequence[str] | None
    formulas: Sequence[str] | None
    dataset: str | None
    actuals: str | None
    per_subject: Literal["all", "first", "last"] | None
    folds: int | None


class ScoreListsOptions(TypedDict, total=False):
    """The options of `score_lists` in the API's reference."""

    positive: str | bool | int | float | None
    threshold: float | None
