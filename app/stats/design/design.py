"""The design: all that turns rows into the design matrix, the same way for fitting, predicting and replaying."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, product
from math import prod
from typing import Any

import numpy as np

from app.coded_column import copy_rows
from app.columns import Floats, Frame, Ints
from app.stats.design.blocks import dense_block_rows
from app.stats.design.filling import Filled, Filler
from app.stats.design.limits import Limits
from app.stats.design.matrices import Dense, Matrix, Sparse
from app.stats.design.variables import FittedVariable, Input, Part
from app.stats.formula.functions import returns
from app.stats.formula.transforms import TransformState

_SPARSE_PAIRS = 2_000_000


@dataclass(frozen=True)
class Design:
    """The solver's columns are (x − `centre`) × `scale`, so that offsets and extreme units cost no digits.

    `learns_missing` and `pools_levels` are the options `missing=learn` and `unseen=pool`.
    """

    intercept: bool
    inputs: list[Input]
    variables: list[FittedVariable]
    terms: list[tuple[Part, ...]]
    transforms: TransformState = field(default_factory=dict)
    centre: Floats | None = None
    scale: Floats | None = None
    learns_missing: bool = False
    pools_levels: bool = False

    @cached_property
    def spans(self) -> list[slice]:
        """Each term's columns."""
        widths = [prod(map(self._width, term)) for term in self.terms]
        starts = accumulate(widths, initial=int(self.intercept))
        return [slice(start, start + width) for start, width in zip(starts, widths, strict=False)]

    @cached_property
    def width(self) -> int:
        return self.spans[-1].stop if self.spans else int(self.intercept)

    @cached_property
    def names(self) -> list[str]:
        """The columns' names. As in R, an interaction's first variable changes fastest."""
        names = ["Intercept"] * self.intercept
        for term in self.terms:
            names += [":".join(labels[::-1]) for labels in product(*map(self._labels, term[::-1]))]
        return names

    @property
    def term_labels(self) -> list[str]:
        return [":".join(self.variables[part.variable].node.label() for part in term) for term in self.terms]

    @cached_property
    def numeric(self) -> Ints:
        """The intercept and the columns of the terms without a category."""
        spans = [span for term, span in zip(self.terms, self.spans, strict=True) if not self._has_category(term)]
        return np.array([0] * self.intercept + [j for span in spans for j in range(span.start, span.stop)], np.int64)

    @cached_property
    def ranged(self) -> list[str]:
        """The inputs that count as numbers: a date that only gives its weekday has no range to leave."""
        nodes = [variable.node for variable in self.variables if not variable.levels]
        nodes = [node for node in nodes if not (returns(node, "smooth") and returns(node.operands[0], "calendar"))]
        numeric = {name for node in nodes for name in node.columns()}
        return [known.name for known in self.inputs if known.name in numeric and known.type in ("number", "datetime")]

    @cached_property
    def smoothed(self) -> list[int]:
        """The variables that are arguments of smooths."""
        return [index for index, variable in enumerate(self.variables) if returns(variable.node, "smooth")]

    @cached_property
    def offset_variables(self) -> list[int]:
        return [index for index, variable in enumerate(self.variables) if returns(variable.node, "offset")]

    @cached_property
    def filler(self) -> Filler | None:
        fills = self.inputs and (self.learns_missing or self.pools_levels)
        return Filler(self.inputs, self.variables, self.learns_missing, self.pools_levels) if fills else None

    @cached_property
    def limits(self) -> Limits:
        inputs = {known.name: known for known in self.inputs}
        return Limits([inputs[name] for name in self.ranged], self.variables, self.smoothed)

    @cached_property
    def sparse(self) -> bool:
        """Whether so many of the columns are a category's that it pays to skip their zeros."""
        return self.width >= max(64, 4 * self._entries, 12 * (self._entries - len(self.numeric)))

    @cached_property
    def is_plain(self) -> bool:
        """Whether every term is an input's numbers as they are, with no missing value to fill."""
        as_is = all(name and each.node.kind == "name" and not each.levels for name, each in self._shortcuts)
        return as_is and not self._other_terms and self.filler is None

    @cached_property
    def block_rows(self) -> int:
        if self.sparse:
            return min(_SPARSE_PAIRS // (self._entries * (self._entries - len(self.numeric))), 16_384)
        return dense_block_rows(self.width + len(self.smoothed))

    @property
    def offsets(self) -> Floats:
        """What centring took from each column, in the solver's units."""
        return np.zeros(self.width) if self.centre is None else self.centre * (1 if self.scale is None else self.scale)

    def recoded(self, frame: Frame) -> Frame:
        """The frame with its text coded by the training levels."""
        if not self._texts:
            return frame
        return frame | {known.name: known.recoded(frame[known.name]) for known in self._texts}

    def evaluate(self, frame: Frame) -> list[Any]:
        """The variables of a recoded frame."""
        return [
            frame[name].values if name else variable.evaluate(frame, self.transforms)
            for name, variable in self._shortcuts
        ]

    def filled(self, frame: Frame) -> tuple[list[Any], Filled | None]:
        """The same, with missing values and new levels filled as far as the options allow, and which those were."""
        values = self.evaluate(frame)
        return values, None if self.filler is None else self.filler.fill(frame, values)

    def offset(self, values: Sequence[Any]) -> Floats | None:
        """The sum of the formula's `offset()` terms."""
        own = self.offset_variables
        return sum((values[index] for index in own[1:]), values[own[0]]) if own else None

    def arguments(self, values: Sequence[Any]) -> Floats | None:
        """A row for each argument of the smooths, with a category as its codes."""
        own = [values[index] for index in self.smoothed]
        return np.concatenate(own, dtype=np.float64).reshape(len(own), -1) if own else None

    def matrix(
        self, values: Sequence[Any], count: int, filled: Filled | None = None, stacked: Floats | None = None
    ) -> Matrix:
        """The solver's design matrix, from the variables' values.

        `stacked` is from `limits`. Where the terms are just the ranged inputs, they are copied from it at once.
        """
        if stacked is not None and filled is None and self._terms_are_ranged:
            matrix: Matrix = Dense(np.empty((self.width, count)))
            matrix.values[: self.intercept] = 1.0
            matrix.values[self.intercept :] = stacked[: len(self.ranged)]
        else:
            matrix = self.raw_matrix(values, count, filled)
        matrix.standardise(self.centre, self.scale)
        return matrix

    def plain_matrix(self, frame: Frame, rows: slice | Ints, count: int) -> Matrix:
        """The same for a design that `is_plain`, with each column copied straight from these rows of a frame."""
        matrix = Dense(np.empty((self.width, count)))
        matrix.values[: self.intercept] = 1.0
        for column, variable in self._plain_terms:
            copy_rows(frame[self._shortcuts[variable][0]], rows, matrix.values[column])
        matrix.standardise(self.centre, self.scale)
        return matrix

    def raw_matrix(self, values: Sequence[Any], count: int, filled: Filled | None = None) -> Matrix:
        """The design matrix in the data's own units."""
        pooled = filled is not None and filled.pooled.any()
        if self.sparse and not pooled:
            return self._sparse_matrix(values, count)
        matrix = np.empty((self.width, count))
        if self.intercept:
            matrix[0] = 1.0
        for column, variable in self._plain_terms:
            matrix[column] = values[variable]
        coded = {part: values[part.variable] == levels for part, levels in self._dummies}
        for part in coded if pooled else ():
            if (shares := self.variables[part.variable].average) is not None:
                coded[part] = np.where(values[part.variable] < 0, shares[part.first :, None], coded[part])
        for span, (first, *others) in self._other_terms:
            columns = coded[first] if first in coded else values[first.variable]
            for part in others:
                more = coded[part] if part in coded else values[part.variable]
                columns = columns * more if more.ndim == 1 else (columns * more[:, None]).reshape(-1, count)
            matrix[span] = columns
        return Dense(matrix)

    def _sparse_matrix(self, values: Sequence[Any], count: int) -> Sparse:
        numbers, entries, places = [np.ones((int(self.intercept), count))], [], []
        for term, span in zip(self.terms, self.spans, strict=True):
            entry, place, stride = np.ones((1, count)), np.full((1, 1), span.start), 1
            for part in term:
                value = values[part.variable]
                if self.variables[part.variable].levels:
                    entry = entry * (value >= part.first)
                    place = place + stride * np.maximum(value - part.first, 0).astype(np.int64)
                else:
                    entry = (entry * value.reshape(-1, 1, count)).reshape(-1, count)
                    place = (place + stride * np.arange(self._width(part))[:, None, None]).reshape(len(entry), -1)
                stride *= self._width(part)
            if self._has_category(term):
                entries.append(entry)
                places.append(place)
            else:
                numbers.append(entry)
        return Sparse(Dense(np.vstack(numbers)), self.numeric, np.vstack(entries), np.vstack(places), self.width)

    def _has_category(self, term: tuple[Part, ...]) -> bool:
        return any(self.variables[part.variable].levels for part in term)

    def _width(self, part: Part) -> int:
        variable = self.variables[part.variable]
        return len(variable.levels) - part.first if variable.levels else variable.width

    def _labels(self, part: Part) -> list[str]:
        variable = self.variables[part.variable]
        label = variable.node.label()
        if not variable.levels and variable.width == 1:
            return [label]
        return [f"{label}[{level}]" for level in variable.levels[part.first :] or range(1, variable.width + 1)]

    # The rest is worked out once, because a single prediction has only microseconds.

    @cached_property
    def _entries(self) -> int:
        """The most values in a row that can be other than 0."""
        return self.intercept + sum(prod(self.variables[part.variable].width for part in term) for term in self.terms)

    @cached_property
    def _texts(self) -> list[Input]:
        return [known for known in self.inputs if known.type == "text"]

    @cached_property
    def _shortcuts(self) -> list[tuple[str, FittedVariable]]:
        """Each variable, with the name of the column that it simply is, if any."""
        as_is = {known.name for known in self.inputs if known.type in ("number", "text")}
        nodes = [own.node.operands[0] if returns(own.node, "smooth") else own.node for own in self.variables]
        names = [node.text if node.kind == "name" and node.text in as_is else "" for node in nodes]
        return list(zip(names, self.variables, strict=True))

    @cached_property
    def _plain_terms(self) -> list[tuple[int | slice, int]]:
        return [
            (span if variable.node.kind == "call" else span.start, term[0].variable)
            for term, span in zip(self.terms, self.spans, strict=True)
            if len(term) == 1 and not (variable := self.variables[term[0].variable]).levels
        ]

    @cached_property
    def _terms_are_ranged(self) -> bool:
        names = [self._shortcuts[variable][0] for _, variable in self._plain_terms]
        return names == self.ranged and self.width == self.intercept + len(names)

    @cached_property
    def _other_terms(self) -> list[tuple[slice, tuple[Part, ...]]]:
        pairs = zip(self.spans, self.terms, strict=True)
        return [(span, term) for span, term in pairs if len(term) > 1 or self.variables[term[0].variable].levels]

    @cached_property
    def _dummies(self) -> list[tuple[Part, Any]]:
        parts = {part: len(self.variables[part.variable].levels) for term in self.terms for part in term}
        return [(part, np.arange(part.first, levels)[:, None]) for part, levels in parts.items() if levels]
