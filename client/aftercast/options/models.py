"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Literal, TypedDict


class FitModelOptions(TypedDict, total=False):
    """The options of `fit_model` in the API's reference."""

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
    split: Literal["random", "last"] | None
    robust: bool | None
    cluster: str | None
    tz: str | None
    target: str | None
    exclude: Sequence[str] | None
    external: str | None
    formula: str | None
    dataset: str | None
    coefficients: Mapping[str, float] | None
    live: bool | None
    force: bool | None
    reason: str | None


class ListModelsOptions(TypedDict, total=False):
    """The options of `list_models` in the API's reference."""

    limit: int | None
    cursor: str | None


class RefitModelOptions(TypedDict, total=False):
    """The options of `refit_model` in the API's reference."""

    dataset: str | None
    include_dataset: bool | None
    since: str | date | None
    test_fraction: float | None
    split: Literal["random", "last"] | None
    tz: str | None
    live: bool | None
    force: bool | None
    reason: str | None


class DeleteModelOptions(TypedDict, total=False):
    """The options of `delete_model` in the API's reference."""

    force: bool | None
    reason: str | None


class ListVersionsOptions(TypedDict, total=False):
    """The options of `list_versions` in the API's reference."""

    limit: int | None
    cursor: str | None


class PromoteVersionOptions(TypedDict, total=False):
    """The options of `promote_version` in the API's reference."""

    force: bool | None
    reason: str | None


class ReadResidualsOptions(TypedDict, total=False):
    """The options of `read_residuals` in the API's reference."""

    limit: int | None
    cursor: str | None


class InvertModelOptions(TypedDict, total=False):
    """The options of `invert_model` in the API's reference."""

    given: Mapping[str, str | bool | int | float | None] | None
    level: float | None
