"""What a search may choose from: a sample of the rows, and the inputs that its columns offer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.columns import Column, Field, Floats, Frame, Mask, take
from app.schemas.models import LeftOut, LeftOutReason
from app.settings import Settings
from app.stats.design.chunks import total
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.design.scan import compact
from app.stats.design.split import evenly_sampled
from app.stats.formula.evaluation import evaluate
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node

_SAMPLE_ROWS = 15_000
_SAMPLE_CELLS = 8_000_000
_MIN_LABEL_SHARE = 0.15
# A text column with more distinct values than this share of its rows can't be learnt from.
_MAX_DISTINCT = 0.5
_FREE_TEXT_WORDS = 3
# Rows are in time order where their numbers and their times have at least this rank correlation.
_MIN_TIME_CORRELATION = 0.95
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|uuid|index|rownames?)$|[a-z]I[Dd]$")
_TIME_NAMES = ("year", "quarter", "month", "week", "day", "date", "time", "timestamp", "period")
# The parts of a date, with the days that the rows must span for each to have come round more than once.
_DATE_PARTS = {"hour": 2, "weekday": 14, "month": 500}


@dataclass(frozen=True)
class Candidate:
    """An input, with its values in the sample. A category has `levels`, and its values are codes."""

    node: Node
    values: Floats
    levels: int = 0


@dataclass(frozen=True)
class Table:
    """An even sample of the training rows, in their order. `levels` counts each text column's, in all the rows.

    `lowest` is the target's least value in all of them. A rare label would be too scarce in a sample, so more of its
    rows are added to those that are `even`. That raises the sample's log-odds by `shift`, and changes no effect.
    """

    frame: Frame
    levels: dict[str, int]
    rows: int
    lowest: float
    even: Mask
    shift: float

    @classmethod
    def of(cls, training: TrainingData, columns: Sequence[str], settings: Settings) -> "Table":
        blueprint, wanted = training.blueprint, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
        shares = np.full(2, min(wanted / training.count, 1))
        if blueprint.outcome.labels:
            counts = 1 + np.bincount(blueprint.actuals(training.sample).astype(np.int64), minlength=2)
            shares = np.minimum(shares * np.maximum(_MIN_LABEL_SHARE * counts.sum() / counts, 1), 1)
        sampler = partial(_sample, blueprint, shares, settings.max_design_columns + 1)
        parts, levels, lows, even = total(training.rows.map(sampler, columns))
        frame = {name: Column.joined([part[name] for part in parts]) for name in columns}
        sizes, shift = {name: len(own) for name, own in levels.items()}, float(np.log(shares[1] / shares[0]))
        return cls(frame, sizes, training.rows.count, min(lows), np.hstack(even), shift)

    def unusable(self, fields: Sequence[Field], settings: Settings) -> list[LeftOut]:
        reasons = ((field.name, self._reason(field, settings)) for field in fields)
        return [{"column": name, "reason": reason} for name, reason in reasons if reason]

    def is_identifier(self, name: str) -> bool:
        """Whole numbers that never repeat, and that count the rows or are named as an id."""
        column = self.frame[name]
        values = column.values[~column.missing()]
        if column.type != "number" or len(values) < 10 or (values % 1).any() or len(np.unique(values)) < len(values):
            return False
        in_order = (np.diff(values) > 0).all() or (np.diff(values) < 0).all()
        counts_rows = np.ptp(values) < self.rows * (1.5 if in_order else 1)
        return bool(_ID_NAME.search(name) or (counts_rows and name.casefold() not in _TIME_NAMES))

    def time_direction(self, fields: Sequence[Field]) -> int:
        """1 where the rows run forwards in time, −1 backwards, and else 0. A number is a time if it is named as one."""
        for field in sorted(fields, key=lambda field: field.type != "datetime"):
            if field.type == "datetime" or (field.type == "number" and field.name.casefold() in _TIME_NAMES):
                column = self.frame[field.name]
                _, ranks, counts = np.unique(column.values[~column.missing()], return_inverse=True, return_counts=True)
                if len(counts) > 4 and len(ranks) > len(column) / 2:
                    correlation = np.corrcoef((np.cumsum(counts) - counts / 2)[ranks], np.arange(len(ranks)))[0, 1]
                    if abs(correlation) > _MIN_TIME_CORRELATION:
                        return int(np.sign(correlation))
        return 0

    def candidates(self, field: Field, zone: TransformState | None) -> Iterator[Candidate]:
        """The column, and a date's parts where it is known in which `zone` to take it apart."""
        column, name = self.frame[field.name], Node("name", field.name)
        if column.type == "text":
            yield Candidate(name, column.values.astype(np.float64), max(len(column.levels), 1))
            return
        values = evaluate(name, self.frame, {})
        yield Candidate(name, values)
        for part, days in _DATE_PARTS.items() if column.type == "datetime" and zone is not None else ():
            node = Node("call", part, (name,))
            own = evaluate(node, self.frame, zone or {})
            if np.nanmax(values) - np.nanmin(values) >= days and np.nanmin(own) < np.nanmax(own):
                yield Candidate(node, own)

    def _reason(self, field: Field, settings: Settings) -> LeftOutReason | None:
        column = self.frame[field.name]
        distinct = len(np.unique(column.values))
        if distinct < 2:
            return "constant"
        if field.stray is not None:
            return "stray_text"
        if column.type != "text":
            return "identifier" if self.is_identifier(field.name) else None
        if distinct >= 5 and distinct > _MAX_DISTINCT * np.count_nonzero(~column.missing()):
            words = np.mean([len(level.split()) for level in column.levels[:1000]])
            return "free_text" if words >= _FREE_TEXT_WORDS else "identifier"
        return "too_many_levels" if self.levels[field.name] > settings.max_design_columns else None


def _sample(
    blueprint: Blueprint, shares: Floats, max_levels: int, first_row: int, frame: Frame
) -> tuple[list[Frame], dict[str, set[str]], list[float], list[Mask]]:
    """`shares` are those to take of the negative and the positive label's rows, and are equal for numbers."""
    used = blueprint.used(first_row, frame)
    y, rows = blueprint.actuals(frame)[used], first_row + used
    taken = np.where(y == 1, evenly_sampled(rows, shares[1]), evenly_sampled(rows, shares[0]))
    sample = take(frame, used[taken])
    levels = {
        name: {column.levels[code] for code in np.unique(column.values[used])[-max_levels:].tolist() if code >= 0}
        for name, column in frame.items()
        if column.type == "text"
    }
    sample |= {name: compact(sample[name]) for name in levels}
    return [sample], levels, [float(y.min(initial=np.inf))], [evenly_sampled(rows[taken], shares.min())]
