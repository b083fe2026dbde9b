"""An additive model fitted to rows in memory, and grown or pruned from where it stands."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from app.columns import Floats
from app.stats.design.blocks import slices
from app.stats.families.base import Family
from app.stats.smooths.basis import Basis, Observations
from app.stats.smooths.components import Component, Curve, Nystroem, Surface
from app.stats.smooths.margins import Margin, curve_margin, level_margin
from app.stats.smooths.smoothing import Posterior, Problem, Refresh, Solution, Sums, product
from app.stats.smooths.tables import Singles

Arguments = tuple[int, ...]

_MAX_KNOTS = 64
_SURFACE_WIDTH = 100
_MIN_SURFACE_WIDTH, _MAX_SURFACE_WIDTH = 4, 300
_KERNEL_WIDTH = 800
# Of the limit on columns: the most that all curves of numbers take, and all categories.
_CURVES_SHARE = 0.25
_LEVELS_SHARE = 0.5
_MIN_ONE_MINUS_LEVERAGE = 0.02
_MAX_SHIFT = 1.5
_MAX_ADDED_ROWS = 1_000
# Many smoothing parameters overfit if they are run to the end, so their updates stop early.
_STEPS, _STEPS_OF_FEW, _FEW_COMPONENTS = 5, 14, 8


def margins_of(
    values: Floats, levels: Sequence[int], limit: int, joint: bool, sizes: Mapping[int, int]
) -> list[Margin]:
    """`levels` is 0 for a number. `sizes` are the `k` that were asked for. `joint` leaves room for surfaces."""
    varied = sum(not count and len(np.unique(own[:500])) > 8 for own, count in zip(values, levels, strict=True))
    knots = min(_MAX_KNOTS, max(round(values.shape[1] ** 0.5), 10), max(int(_CURVES_SHARE * limit / (varied or 1)), 5))
    room = _LEVELS_SHARE * limit if joint else limit - knots * sum(not count for count in levels) - 1
    most = max(levels, default=0) + 1
    while most > 2 and sum(min(count + 1, most) for count in levels if count) > room:
        most = int(most * 0.95)
    return [
        level_margin(own, count, sizes.get(index, most)) if count else curve_margin(own, sizes.get(index, knots))
        for index, (own, count) in enumerate(zip(values, levels, strict=True))
    ]


def joint_widths(margins: Sequence[Margin], terms: Sequence[Arguments], rows: int, room: int) -> tuple[int, int]:
    """The columns of each surface and each kernel, shrunk together until they fit in `room`."""
    surface, kernel = float(_SURFACE_WIDTH), float(min(_KERNEL_WIDTH, rows))
    full = [len(margins[term[0]].basis) * len(margins[term[1]].basis) for term in terms if len(term) == 2]
    kernels = sum(len(term) > 2 for term in terms)
    while kernel > 1 and sum(min(size, int(surface)) for size in full) + kernels * int(kernel) > room:
        surface, kernel = max(surface * 0.95, _MIN_SURFACE_WIDTH), kernel * 0.98
    return int(surface), max(int(kernel), 1)


class LeftOut(NamedTuple):
    """`variances` are xᵀ(XᵀWX + P)⁻¹x."""

    eta: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """A solution with its basis."""

    basis: Basis
    solution: Solution
    checkpoint: Callable[[], None]

    @classmethod
    def null(
        cls, family: Family, margins: Sequence[Margin], rows: Observations, checkpoint: Callable[[], None]
    ) -> Self:
        """The start of every fit: no component, and the linear columns as near to the mean as they come."""
        mean = np.average(rows.y, weights=rows.weights)
        if family.is_least_squares:
            level, target = mean, rows.y - rows.offset
        else:
            level = family.link.apply(np.clip(mean, family.domain[0] + 1e-12, family.domain[1] - 1e-12))
            target = np.full(len(rows), level - np.log(np.average(np.exp(rows.offset), weights=rows.weights)))
        coefficients = np.asarray(np.linalg.lstsq(rows.linear.T, target)[0], np.float64)
        unit_weight = float(rows.weights.mean() * family.working_weights(family.link.inverse(np.asarray(level))))
        nothing = Posterior(np.zeros(0, np.int64), np.zeros((0, 0), np.float32), np.zeros(len(coefficients)))
        basis = Basis(family, unit_weight, len(coefficients), margins, [])
        return cls(
            basis, Solution(coefficients, np.zeros(0), nothing, 1.0, math.inf, math.inf, coefficients), checkpoint
        )

    @cached_property
    def coefficients(self) -> dict[Arguments, Floats]:
        return self._by_component(self.solution.coefficients, self.basis.spans)

    @cached_property
    def edf(self) -> dict[Arguments, float]:
        parts = self._by_component(self.solution.posterior.edf, self.basis.spans)
        return {key: float(own.sum()) for key, own in parts.items()}

    def refitted(self, components: Sequence[Component], rows: Observations, steps: int) -> "SampleFit":
        """Components that it already has start from their coefficients and λ."""
        basis = replace(self.basis, components=[part for part in components if len(part.penalties)])
        coefficients, lambdas = np.zeros(basis.width), np.full(basis.penalties.shape[1], 3 + 0.3 * len(components))
        coefficients[: basis.linear_width] = self.solution.coefficients[: basis.linear_width]
        known = self._by_component(self.solution.lambdas, self.basis.lambda_spans)
        for part, span, own in zip(basis.components, basis.spans, basis.lambda_spans, strict=True):
            if part.arguments in known:
                earlier = self.coefficients[part.arguments][: span.stop - span.start]
                coefficients[span][: len(earlier)], lambdas[own] = earlier, known[part.arguments]
        # From a warm start, only a logistic model's weights move enough to call for a new XᵀWX.
        schedule: list[Refresh] = ["gradient"] * steps
        if not known and not basis.family.is_least_squares:
            schedule[:2] = ["gram", "gram", "gradient", "gram"]
        elif basis.family.has_labels:
            schedule[1] = "gram"
        columns = basis.columns(rows)
        problem = replace(self, basis=basis).problem(partial(basis.sums, rows, columns), len(rows))
        return SampleFit(basis, problem.solve(coefficients, lambdas, schedule), self.checkpoint, rows, columns)

    def problem(self, sums: Callable[[Floats, bool], Sums], count: int) -> Problem:
        """Counts are seldom as regular as Poisson's, so only a logistic model's dispersion is taken as known."""
        dispersion = 1 / self.basis.unit_weight if self.basis.family.has_labels else None
        return Problem(sums, count, self.basis.penalties, dispersion, self.checkpoint)

    def predict(self, rows: Observations) -> Floats:
        """η"""
        return self.basis.eta(rows, self.basis.columns(rows), self.solution.coefficients)

    def left_out(self, rows: Observations, columns: Singles | None = None) -> LeftOut:
        """For rows that were fitted, η from the fit without each: exact for least squares, else one Newton step."""
        columns = self.basis.columns(rows) if columns is None else columns
        eta = self.basis.eta(rows, columns, self.solution.coefficients)
        scores, _ = self.basis.scores_and_weights(rows, eta)
        # Leverage is below 1 only with the weights that XᵀWX was made with.
        terms = self.basis.scores_and_weights(rows, self.basis.eta(rows, columns, self.solution.weighed_at))
        earlier = self.basis.gram_weights(*terms)
        whitened = self.solution.posterior.whitened(columns)
        variances: Floats = np.einsum("ij,ij->i", whitened, whitened)
        shifts = -variances * scores / np.maximum(1 - variances * earlier, _MIN_ONE_MINUS_LEVERAGE)
        return LeftOut(self._stepped(eta, shifts), variances.astype(np.float64) / self.basis.unit_weight)

    def effects(self, columns: Singles) -> dict[Arguments, Floats]:
        """What each component adds to η."""
        spans = zip(self.coefficients.items(), self.basis.spans, strict=True)
        return {key: product(columns[span].T, coefficients) for (key, coefficients), span in spans}

    def _stepped(self, eta: Floats, step: Floats) -> Floats:
        """With a link, a long Newton step overshoots, and one such row could rule the MSPE."""
        if self.basis.family.is_least_squares:
            return eta + step
        return np.asarray(np.minimum(eta + np.clip(step, -_MAX_SHIFT, _MAX_SHIFT), eta.max()))

    def _by_component(self, values: Floats, spans: list[slice]) -> dict[Arguments, Floats]:
        return {part.arguments: values[span] for part, span in zip(self.basis.components, spans, strict=True)}


@dataclass(frozen=True, eq=False)
class SampleFit(Estimate):
    """An estimate with the rows that it was fitted to, and their design matrix."""

    rows: Observations
    columns: Singles

    @cached_property
    def scores_and_weights(self) -> tuple[Floats, Floats]:
        return self.basis.scores_and_weights(
            self.rows, self.basis.eta(self.rows, self.columns, self.solution.coefficients)
        )

    def argument_variances(self) -> Floats:
        """For each argument, the variance of the components that have it, weighted as the fit weighs the rows."""
        weights, variances = self.scores_and_weights[1], np.zeros(len(self.basis.margins))
        for arguments, effect in self.effects(self.columns).items():
            variances[list(arguments)] += effect**2 @ weights / weights.sum()
        return variances

    def left_out_when_added(self, rows: Observations) -> Floats:
        """η for new rows, each from a fit with the same λ to these rows and the other new ones.

        With V = X(XᵀWX + P)⁻¹Xᵀ over the new rows, their working residuals r have the covariance C = V + W⁻¹. What
        the others can't predict of rᵢ is (C⁻¹r)ᵢ / (C⁻¹)ᵢᵢ. Many new rows are added in groups, to bound the work.
        """
        etas = []
        for group in (rows[part] for part in slices(len(rows), _MAX_ADDED_ROWS)):
            columns = self.basis.columns(group)
            eta = self.basis.eta(group, columns, self.solution.coefficients)
            scores, weights = self.basis.scores_and_weights(group, eta)
            roots = np.sqrt(np.maximum(weights, 1e-12))
            whitened = self.solution.posterior.whitened(columns) * roots[:, None]
            precision = np.linalg.inv(whitened @ whitened.T + np.eye(len(group)))
            residuals = scores / roots
            etas.append(self._stepped(eta, (residuals - precision @ residuals / np.diag(precision)) / roots))
        return np.hstack(etas)

    def reallocated(self, terms: Sequence[Arguments], width: int) -> list[Component]:
        """The curves and surfaces of these terms, with `width` columns a surface shared out by the strength of each."""
        margins, lambdas = self.basis.margins, self._by_component(self.solution.lambdas, self.basis.lambda_spans)
        wide = [Surface.of((term[0], term[1]), margins, _MAX_SURFACE_WIDTH) for term in terms if len(term) == 2]
        wide = [surface for surface in wide if surface.arguments in lambdas]
        components = curves_and_surfaces(margins, [(index,) for term in terms for index in term], 0)
        if not wide:
            return components
        strengths = [surface.information / lambdas[surface.arguments] for surface in wide]
        ranked = np.sort(np.hstack(strengths))[::-1][: sum(min(len(own), width) for own in strengths)]
        widths = [max(int(np.count_nonzero(own >= ranked[-1])), 1) for own in strengths]
        return [
            *components,
            *(Surface.of(own.arguments, margins, size) for own, size in zip(wide, widths, strict=True)),
        ]

    def kernel(self, arguments: Arguments, width: int) -> Nystroem:
        """A kernel whose distances follow what this fit found of its arguments."""
        margins = {index: self.basis.margins[index] for index in arguments}
        unit = max((float(np.abs(own).max()) for own in self.coefficients.values()), default=0) or 1
        effects = {
            index: Curve((index,), margin).fitted(self.coefficients[index,] / unit).left
            for index, margin in margins.items()
            if (index,) in self.coefficients
        }
        variances = self.argument_variances()[list(arguments)]
        return Nystroem.of(margins, effects, variances, self.rows.at, np.abs(self.scores_and_weights[0]), width)


def curves_and_surfaces(margins: Sequence[Margin], terms: Sequence[Arguments], width: int) -> list[Component]:
    """Every argument has its curve, whether or not a term names it alone."""
    curves = [Curve((index,), margins[index]) for index in sorted({index for term in terms for index in term})]
    return [*curves, *(Surface.of((term[0], term[1]), margins, width) for term in terms if len(term) == 2)]


def curves_width(margins: Sequence[Margin], terms: Sequence[Arguments]) -> int:
    return sum(len(margins[index].basis) for index in {index for term in terms for index in term})


def minimum_width(margins: Sequence[Margin], terms: Sequence[Arguments]) -> int:
    return curves_width(margins, terms) + _MIN_SURFACE_WIDTH * sum(len(term) > 1 for term in terms)


def fit_terms(start: Estimate, terms: Sequence[Arguments], rows: Observations, limit: int) -> SampleFit:
    """Curves and surfaces first, and then kernels too, which are built on them."""
    margins = start.basis.margins
    surface, kernel = joint_widths(margins, terms, len(rows), limit - curves_width(margins, terms))
    components = curves_and_surfaces(margins, terms, surface)
    kernels = [term for term in terms if len(term) > 2]
    steps = _STEPS if len(components) >= _FEW_COMPONENTS else _STEPS_OF_FEW
    if all(len(term) == 1 for term in terms):
        return start.refitted(components, rows, steps + 2)
    fit = start.refitted(components, rows, 4)
    return fit.refitted([*fit.reallocated(terms, surface), *(fit.kernel(own, kernel) for own in kernels)], rows, steps)
