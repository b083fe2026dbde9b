"""What a dataset keeps about each column: small, and mergeable across chunks and appends."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np

from app.columns import OFFSETS, Column, ColumnType, Field, time_texts
from app.moments import Moments
from app.schemas.datasets import ColumnReport
from app.tabular.types.cells import MISSING_WORDS

LEVELS_KEPT = 1_000
LEVELS_SHOWN = 10
_LEVEL_LENGTH = 200


class ColumnSummary(msgspec.Struct, omit_defaults=True):
    """`spread` is the root mean square about the mean. `levels` holds the commonest, and all unless `partial`."""

    name: str
    type: ColumnType
    count: int = 0
    missing: int = 0
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    spread: float = 0.0
    levels: dict[str, int] = {}
    partial: bool = False
    stray: tuple[int, str] | None = None
    zone: str = ""

    @classmethod
    def of(cls, name: str, column: Column) -> Self:
        missing = column.missing()
        values = column.values[~missing] if missing.any() else column.values
        summary = cls(name, column.type, len(values), len(column) - len(values))
        if column.type == "text":
            counts = np.bincount(values, minlength=len(column.levels))
            commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), LEVELS_KEPT + 1)]
            summary.levels, summary.partial = _bounded(
                Counter({column.levels[at]: int(counts[at]) for at in commonest})
            )
        elif len(values):
            summary._set_moments(Moments.of(values))
        return summary

    def merged(self, later: "ColumnSummary") -> "ColumnSummary":
        """The summary of these rows and then the later ones."""
        count = self.count + later.count
        merged = msgspec.structs.replace(
            self if self.count else later, count=count, missing=self.missing + later.missing, stray=self.stray
        )
        merged.zone = common_zone([self.zone, later.zone])
        if self.count and later.count and self.type == "text":
            merged.levels, cut = _bounded(Counter(self.levels) + Counter(later.levels))
            merged.partial = cut or self.partial or later.partial
        elif self.count and later.count:
            merged._set_moments(self._moments() + later._moments())
        return merged

    def _moments(self) -> Moments:
        return Moments(self.count, self.low, self.high, self.mean, self.spread)

    def _set_moments(self, moments: Moments) -> None:
        self.low, self.high, self.mean, self.spread = moments.low, moments.high, moments.mean, moments.spread

    def field(self) -> Field:
        return Field(self.name, self.type, tuple(sorted(self.levels)), self.stray, self.zone)

    def describe(self) -> ColumnReport:
        report = ColumnReport(name=self.name, type=self.type, missing=self.missing)
        if self.type == "text":
            report["distinct"] = None if self.partial else len(self.levels)
            commonest = sorted(self.levels.items(), key=lambda item: (-item[1], item[0]))[:LEVELS_SHOWN]
            report["levels"] = [{"level": level, "count": count} for level, count in commonest]
        elif self.type == "boolean":
            true = round(self.mean * self.count)
            report["levels"] = [{"level": False, "count": self.count - true}, {"level": True, "count": true}]
        elif not self.count:
            report["min"] = report["max"] = report["mean"] = None
        elif self.type == "datetime":
            moments = np.array([self.low, self.high, self.mean]).astype(np.int64)
            report["min"], report["max"], report["mean"] = time_texts(moments)
        else:
            report["min"], report["max"], report["mean"] = self.low, self.high, self.mean
        if self.type == "number":
            std = self._moments().standard_deviation
            report["std"] = std if math.isfinite(std) else None
        return report


def common_zone(zones: Iterable[str]) -> str:
    """The zone of a column whose parts have these. One that is named also holds for times with only an offset."""
    found = set(zones) - {""}
    named = found - {OFFSETS}
    return named.pop() if len(named) == 1 else OFFSETS if found else ""


def _bounded(counts: Counter[str]) -> tuple[dict[str, int], bool]:
    """The levels worth keeping, and whether any were not. Appends need to know if NA is one."""
    kept = {level: count for level, count in counts.most_common(LEVELS_KEPT) if len(level) <= _LEVEL_LENGTH}
    kept |= {word: counts[word] for word in sorted(MISSING_WORDS) if word in counts}
    return kept, len(kept) < len(counts)
