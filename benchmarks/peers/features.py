"""The logistic model's features, built by hand: a scikit-learn pipeline would be many times slower on one row."""

from collections.abc import Mapping
from typing import Any


def features(row: Mapping[str, Any]) -> list[float]:
    """x1 * region + x2 * channel + x3 + ... + x8"""
    region = [row["region"] == level for level in ("east", "north", "south", "west")]
    channel = [row["channel"] == level for level in ("shop", "web")]
    numbers = [row[name] for name in ("x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8")]
    return [*numbers, *region, *channel, *(row["x1"] * on for on in region), *(row["x2"] * on for on in channel)]
