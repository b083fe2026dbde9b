"""The first pass over the training rows: which can be used, their levels and ranges, and an even sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.coded_column import extremes
from app.columns import Column, Floats, Frame, Ints, Mask, take
from app.errors import ERRORS_SHOWN, Invalid, RowError, bad_rows, listed, quoted
from app.settings import Settings
from app.stats.design.chunks import Rows, length, total
from app.stats.design.row_errors import negative_weight, outside_domain, undefined
from app.stats.design.split import Split, evenly_sampled
from app.stats.formula.evaluation import categories, evaluate
from app.stats.formula.functions import tolerates_missing
from app.stats.formula.terms import too_wide
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node
from app.stats.models.options import ResolvedFit

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 8_000_000


@dataclass(frozen=True)
class Ranges:
    low: Floats
    high: Floats

    def __add__(self, other: "Ranges") -> "Ranges":
        return Ranges(np.fmin(self.low, other.low), np.fmax(self.high, other.high))


class DataScan(NamedTuple):
    """What the used rows hold. `ranges` follow `ResolvedFit.needed`; `levels` are by text column or category.

    `outcomes` holds a few of the response's distinct values, and all of them where there are just two.
    `incomplete` are the columns that some row lacks, and `missing_counts` counts the used rows that do. A category
    that is missing in any of those has the level None.
    """

    used: int
    incomplete: set[str]
    outcomes: set[Any]
    ranges: Ranges | None = None
    levels: dict[str | int, set[Any]] | None = None
    samples: list[Frame] | None = None
    missing_counts: dict[str, int] | None = None

    def sample(self) -> Frame:
        parts = self.samples or []
        return {name: Column.joined([part[name] for part in parts]) for name in parts[0]}


def scan_rows(
    request: ResolvedFit, transforms: TransformState, split: Split, rows: Rows, settings: Settings
) -> DataScan:
    """Raises for complete rows that still can't be used: outside a domain, or with a negative weight."""
    wanted = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(request.columns))

    def sampling(share: float) -> DataScan:
        return total(rows.map(partial(_scan_chunk, request, transforms, split, share, settings), request.columns))

    found = sampling(wanted / rows.count) if rows.count else DataScan(0, set(), set())
    if not found.used:
        lacking = f" Values are missing in {listed(sorted(found.incomplete))}." if found.incomplete else ""
        weights = ", and a weight above 0" if request.weights else ""
        raise Invalid("no_rows", f"No training row has every value that the formula uses{weights}.{lacking}")
    return sampling(wanted / found.used) if rows.count > wanted and found.used < rows.count / 4 else found


def complete_rows(frame: Frame, columns: Iterable[str]) -> Mask:
    complete = np.ones(length(frame), dtype=bool)
    for name in columns:
        complete &= ~frame[name].missing()
    return complete


def rows_with_values(frame: Frame, nodes: Iterable[Node], transforms: TransformState) -> Mask:
    """All rows but those in which a missing value leaves one of these variables without a value."""
    kept = np.ones(length(frame), dtype=bool)
    for node in nodes:
        absent = categories(node, frame, transforms).missing().reshape(-1, len(kept)).any(axis=0)
        kept &= ~absent | complete_rows(frame, node.columns())
    return kept


def used_rows(frame: Frame, complete: Mask, first_row: int, split: Split, weights: str | None) -> Mask:
    """The rows that a fit learns from: complete, not held out, and with a weight above 0."""
    used = complete & ~split.held_out(first_row, len(complete)) if split.held else complete
    return used if weights is None else used & (frame[weights].values > 0)


def too_many_levels(node: Node, count: int, settings: Settings) -> Invalid:
    advice = f"Take it out of the formula (`- {node}`), or group its values."
    return too_wide(f"{quoted(node.label())} has {count:,} or more different values", settings, advice)


@np.errstate(all="ignore")
def _scan_chunk(
    request: ResolvedFit,
    transforms: TransformState,
    split: Split,
    share: float,
    settings: Settings,
    first_row: int,
    frame: Frame,
) -> DataScan:
    ranges = _ranges(extremes(frame[name]) for name in request.needed)
    lows = dict(zip(request.needed, ranges.low.tolist(), strict=True))
    incomplete = {name for name, low in lows.items() if np.isnan(low) or (frame[name].type == "text" and low < 0)}
    complete = _complete(request, transforms, frame, incomplete)
    if errors := _unusable(request, transforms, frame, complete):
        raise bad_rows([{**error, "row": first_row + (error["row"] or 0)} for error in errors])
    response = frame[request.formula.response.name]
    may_be_labels = request.family is None or request.family.has_labels
    outcomes = _outcomes(response[complete] if incomplete else response) if may_be_labels else set()

    used = used_rows(frame, complete, first_row, split, request.weights)
    if not used.any():
        return DataScan(0, incomplete, outcomes)
    sampled = used & evenly_sampled(np.arange(first_row, first_row + len(used)), share)
    sample = {name: compact(column) for name, column in take(frame, np.flatnonzero(sampled)).items()}
    rows: Ints | slice = slice(None)
    if incomplete or not used.all():
        rows = np.flatnonzero(used)
        kept = (frame[name][rows].values for name in request.needed)
        ranges = _ranges((np.fmin.reduce(values), np.fmax.reduce(values)) for values in kept)
    missing_counts = {name: int(np.count_nonzero(frame[name].missing() & used)) for name in incomplete}
    levels = _levels(request, transforms, frame, rows, settings)
    return DataScan(int(used.sum()), incomplete, outcomes, ranges, levels, [sample], missing_counts)


def _complete(request: ResolvedFit, transforms: TransformState, frame: Frame, incomplete: set[str]) -> Mask:
    """The rows with an outcome and, unless missing values are learnt, with a value for every variable."""
    needed, tolerant = {request.formula.response.name}, []
    for variable in request.formula.variables if incomplete and request.options.missing == "drop" else ():
        if tolerates_missing(variable.node):
            tolerant.append(variable.node)
        else:
            needed.update(variable.node.columns())
    return complete_rows(frame, incomplete & needed) & rows_with_values(frame, tolerant, transforms)


def _ranges(pairs: Iterable[tuple[float, float]]) -> Ranges:
    low, high = np.array(list(pairs), np.float64).T
    return Ranges(low, high)


def compact(column: Column) -> Column:
    """Without the levels that go unused."""
    if column.type != "text":
        return column
    present = np.unique(column.values[~column.missing()])
    codes = np.where(column.missing(), -1, present.searchsorted(column.values))
    return Column("text", codes.astype(np.int32), [column.levels[code] for code in present.tolist()])


def _distinct(column: Column) -> list[Any]:
    """With None for a missing value."""
    if column.type == "text":
        levels = [None, *column.levels]
        return [levels[code] for code in np.flatnonzero(np.bincount(column.values + 1)).tolist()]
    return [None if value != value else value for value in np.unique(column.values + 0.0).tolist()]


def _outcomes(response: Column) -> set[Any]:
    values = response.values
    if response.type == "text" or not len(values):
        return set(_distinct(response)[: ERRORS_SHOWN + 1])
    low, high = float(values.min()), float(values.max())
    between = np.flatnonzero((low < values) & (values < high))[:3]
    return {low, high, *values[between].tolist()}


def _levels(
    request: ResolvedFit, transforms: TransformState, frame: Frame, rows: Ints | slice, settings: Settings
) -> dict[str | int, set[Any]]:
    nodes: dict[str | int, Node] = {
        field.name: Node("name", field.name) for field in request.formula.inputs if field.type == "text"
    }
    nodes |= {index: variable.node for index, variable in enumerate(request.formula.variables) if variable.categorical}
    levels = {key: set(_distinct(categories(node, frame, transforms)[rows])) for key, node in nodes.items()}
    for key, found in levels.items():
        if len(found) > settings.max_design_columns:
            raise too_many_levels(nodes[key], len(found), settings)
    return levels


def _unusable(request: ResolvedFit, transforms: TransformState, frame: Frame, complete: Mask) -> list[RowError]:
    formula = request.formula
    nodes = [variable.node for variable in formula.variables if variable.node.kind != "name"]
    if formula.function:
        nodes.append(Node("call", formula.function, (Node("name", formula.response.name),)))
    errors: list[RowError] = []
    for node in nodes:
        finite = np.isfinite(evaluate(node, frame, transforms)).reshape(-1, len(complete)).all(axis=0)
        if not finite.all():
            rows = np.flatnonzero(complete & ~finite & complete_rows(frame, node.columns()))[:ERRORS_SHOWN].tolist()
            errors += [undefined(node, frame, transforms, row) for row in rows]
    if request.family and not request.family.has_labels:
        outside = complete & (frame[formula.response.name].values < request.family.domain[0])
        rows = np.flatnonzero(outside)[:ERRORS_SHOWN].tolist()
        errors += [outside_domain(request.family, formula.response.name, frame, row) for row in rows]
    if request.weights:
        weights = frame[request.weights].values
        errors += [
            negative_weight(request.weights, frame, row) for row in np.flatnonzero(weights < 0)[:ERRORS_SHOWN].tolist()
        ]
    return errors
