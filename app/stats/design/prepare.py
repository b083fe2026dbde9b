"""From a request and a table to the blocks that a solver fits."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from app.columns import Column, Floats, Frame, Ints, take
from app.errors import Invalid, quoted
from app.settings import Settings
from app.stats.design.blocks import Block, is_small, slices
from app.stats.design.chunks import FrameRows, Rows, length, total
from app.stats.design.clusters import cluster_keys, with_whole_clusters
from app.stats.design.design import Design
from app.stats.design.learn_design import learn_design
from app.stats.design.matrices import NARROW
from app.stats.design.scan import DataScan, complete_rows, rows_with_values, scan_rows, used_rows
from app.stats.design.split import Split, evenly_sampled
from app.stats.families import FAMILIES
from app.stats.families.labels import choose_labels, outcomes_of
from app.stats.families.outcome import Outcome
from app.stats.formula.fit_transforms import fit_transforms
from app.stats.formula.typecheck import SmoothTerm
from app.stats.models.options import ResolvedFit, check_options

T = TypeVar("T")

_SUBSAMPLE_ROWS = 4_000
_EXTREME = 1e30  # the squares of a column's values, and of their inverses, must stay far from overflow


@dataclass(frozen=True)
class Blueprint:
    """How a chunk of a table becomes blocks. A row that lacks a value in one of `incomplete` is left out."""

    design: Design
    outcome: Outcome
    weights: str | None
    split: Split
    incomplete: Collection[str]
    cluster: str | None = None

    @property
    def columns(self) -> list[str]:
        names = [*(known.name for known in self.design.inputs), self.outcome.column.name, self.weights, self.cluster]
        return [name for name in dict.fromkeys(names) if name is not None]

    def used(self, first_row: int, frame: Frame) -> Ints:
        """Which of a chunk's rows the fit learns from."""
        design, complete = self.design, complete_rows(frame, self.incomplete)
        if not design.learns_missing and (optional := {known.name for known in design.inputs if known.missing_share}):
            nodes = [each.node for each in design.variables if not optional.isdisjoint(each.node.columns())]
            complete &= rows_with_values(frame, nodes, design.transforms)
        return np.flatnonzero(used_rows(frame, complete, first_row, self.split, self.weights))

    def clusters(self, frame: Frame, rows: Ints) -> Ints | None:
        """The cluster of each row of a frame, where `rows` are their numbers in the table."""
        return None if self.cluster is None else cluster_keys(frame[self.cluster], rows)

    def actuals(self, frame: Frame) -> Floats:
        return outcomes_of(frame[self.outcome.column.name], self.outcome.labels)[0]

    def blocks(self, first_row: int, frame: Frame, picked: Ints | None = None) -> Iterator[Block]:
        """Of a chunk's used rows, or of those picked. They are gathered block by block, which stays in the cache."""
        picked = self.used(first_row, frame) if picked is None else picked
        design = self.design
        frame, actuals, whole = design.recoded(frame), self.actuals(frame), len(picked) == length(frame)
        for part in slices(len(picked), design.block_rows):
            rows = part if whole else picked[part]
            actual = actuals[rows]
            if design.is_plain:
                x, arguments, offset = design.plain_matrix(frame, rows, len(actual)), None, None
            else:
                values, filled = design.filled(take(frame, rows))
                x = design.matrix(values, len(actual), filled)
                arguments, offset = design.arguments(values), design.offset(values)
            weights = None if self.weights is None else frame[self.weights].values[rows]
            y = self.outcome.on_formula_scale(actual)
            yield Block(x, y, weights, actual, first_row + picked[part], arguments, offset)


class Smoothing(NamedTuple):
    """A formula's smooths, and the settings that limit their columns."""

    terms: Sequence[SmoothTerm]
    settings: Settings


@dataclass(frozen=True)
class TrainingData:
    """The `count` rows that a fit learns from, as blocks. `sample` is an even sample of them."""

    blueprint: Blueprint
    rows: Rows
    count: int
    sample: Frame
    constant_response: bool
    smoothing: Smoothing | None = None

    @property
    def offsets(self) -> Floats:
        return self.blueprint.design.offsets

    @property
    def sparse(self) -> bool:
        return self.blueprint.design.sparse

    def sum(self, function: Callable[[Block], T]) -> T:
        threaded = self.blueprint.design.width <= NARROW and self.smoothing is None
        return total(self.rows.map(partial(_sum_blocks, self.blueprint, function), self.blueprint.columns, threaded))

    def pilot(self) -> "TrainingData | None":
        count = length(self.sample)
        if self.count < 4 * count:
            return None
        return replace(self, blueprint=replace(self.blueprint, split=Split()), rows=FrameRows(self.sample), count=count)

    @np.errstate(all="ignore")
    def subsample(self) -> Block:
        """A few thousand rows as one block, for judgements that need no more."""
        count = length(self.sample)
        rows = np.flatnonzero(evenly_sampled(np.arange(count), _SUBSAMPLE_ROWS / count))
        return Block.joined(list(self.blueprint.blocks(0, self.sample, rows)))


@np.errstate(all="ignore")
def _sum_blocks(blueprint: Blueprint, function: Callable[[Block], T], first_row: int, frame: Frame) -> T:
    return total(map(function, blueprint.blocks(first_row, frame)))


@np.errstate(all="ignore")
def prepare(request: ResolvedFit, rows: Rows, settings: Settings) -> TrainingData:
    """Learns the design from the rows that are not held out."""
    formula, split = request.formula, with_whole_clusters(request.split_of(rows.count), rows, request.cluster)
    transforms = fit_transforms(formula, rows, split, request.zone)
    scan = scan_rows(request, transforms, split, rows, settings)
    assert scan.ranges is not None
    sample, low, high = scan.sample(), scan.ranges.low[-1], scan.ranges.high[-1]
    outcome, squares_fit = _outcome(request, scan), low == high == 0 or 1e-140 < max(-low, high) < 1e140
    if not (squares_fit or outcome.family.has_labels or outcome.function):
        detail = f"The squared errors of {quoted(formula.response.name)} would not fit in a number. Change its units."
        raise Invalid("overflow", detail)
    if high == outcome.family.domain[0] and not outcome.family.has_labels:
        detail = f"{quoted(formula.response.name)} is 0 in every training row, and a {outcome.family.name} model needs"
        raise Invalid("bad_response", f"{detail} some above 0. Add rows.")
    design = learn_design(request, transforms, scan, sample, settings)
    optional = {known.name for known in design.inputs if known.missing_share or design.learns_missing}
    blueprint = Blueprint(design, outcome, request.weights, split, scan.incomplete - optional, request.cluster)
    smoothing = Smoothing(formula.smooths, settings) if formula.smooths else None
    training = TrainingData(blueprint, rows, scan.used, sample, low == high and not design.offset_variables, smoothing)
    return replace(training, blueprint=replace(blueprint, design=_standardised(design, training)))


def _outcome(request: ResolvedFit, scan: DataScan) -> Outcome:
    """Where no family was asked for, a response of only 0 and 1 is logistic."""
    response, seen, labels = request.formula.response, sorted(scan.outcomes), None
    family = request.family or FAMILIES["logistic" if set(seen) <= {0, 1} else "linear"]
    check_options(request.options, request.formula, family)
    if family.has_labels:
        cells = seen if response.type == "text" else Column(response.type, np.array(seen)).cells()
        labels = choose_labels(response.name, cells, request.options.positive)
    column = replace(response, levels=tuple(label for label in labels or () if isinstance(label, str)))
    return Outcome(column, family, request.formula.function, labels, request.options.threshold)


def _standardised(design: Design, training: TrainingData) -> Design:
    """Centres the columns that lie far from 0, and brings extreme ones near 1 by a power of two.

    Where a fit will be refined to the last digit, only values within a factor of 2 of the centre are moved: by
    Sterbenz's lemma that does not round.
    """
    x = training.subsample().x.dense()
    low, high = x.min(axis=1), x.max(axis=1)
    size = np.maximum(-low, high)
    extreme = np.isfinite(size) & ((size > _EXTREME) | ((size > 0) & (size < 1 / _EXTREME)))
    scale = np.where(extreme, np.ldexp(1.0, np.minimum(-np.frexp(size)[1], 1000)), 1.0)
    scaled = x * scale[:, None]
    mean = np.clip(scaled.mean(axis=1) / scale, low, high)
    exact = (np.minimum(low / mean, high / mean) >= 0.5) & (size <= 2 * np.abs(mean))
    far = np.abs(mean) * scale > scaled.std(axis=1)
    centre = np.zeros(design.width)
    if design.intercept:
        centre[design.numeric[1:]] = np.where(exact if is_small(training) else far, mean, 0)[design.numeric[1:]]
    return replace(design, centre=centre if centre.any() else None, scale=scale if extreme.any() else None)
