"""Chooses a model from some rows: the family, then curves, then surfaces in rounds, then a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from app.stats.families.base import Family
from app.stats.search.interactions import promising_pairs
from app.stats.smooths.basis import Observations
from app.stats.smooths.estimation import (
    Arguments,
    Estimate,
    SampleFit,
    curves_and_surfaces,
    curves_width,
    fit_terms,
    joint_widths,
)
from app.stats.smooths.margins import Margin

_FAMILY_ROWS = 5_000
_IMPOSSIBLE_SHARE = 0.01
_ROUNDS = 3
_PAIRS_A_ROUND = 8
_MAX_KERNEL_INPUTS = 16
_MIN_KERNEL_ROWS = 100
# A term with fewer effective degrees of freedom has been shrunk to nothing.
_MIN_EDF = 0.3
_MIN_VARIANCE = 0.5
_MIN_KERNEL_EDF = 3.0
_MIN_KERNEL_GAIN, _KERNEL_OPTIMISM, _MAX_KERNEL_OPTIMISM = 0.002, 60, 0.04


@dataclass(frozen=True)
class Stepwise:
    """`limit` is the most columns that a model may have."""

    margins: Sequence[Margin]
    rows: Observations
    limit: int
    checkpoint: Callable[[], None]

    def additive(self, families: Sequence[Family], inputs: list[int]) -> SampleFit:
        """A curve for each input, in the family of the least leave-one-out MSPE."""
        curves = curves_and_surfaces(self.margins, [(index,) for index in inputs], 0)
        some = self.rows[:: -(-len(self.rows) // _FAMILY_ROWS)] if len(families) > 1 else self.rows
        fits = (Estimate.null(family, self.margins, some, self.checkpoint) for family in families)
        fitted = (fit.refitted(curves, some, 5) for fit in fits)
        best = next(fitted)
        for other in fitted:
            best = other if _is_better(other, best) else best
        return best if len(some) == len(self.rows) else best.refitted(curves, self.rows, 2)

    def with_surfaces(self, fit: SampleFit, inputs: list[int]) -> SampleFit:
        tried: set[Arguments] = set()
        for _ in range(_ROUNDS):
            pairs = [pair for pair in promising_pairs(fit, inputs) if pair not in tried][:_PAIRS_A_ROUND]
            if not pairs:
                break
            tried.update(pairs)
            terms = [*useful_terms(fit), *pairs]
            surface, _ = self._widths([*terms, (0, 0, 0)], terms)
            fit = fit.refitted(curves_and_surfaces(self.margins, terms, surface), self.rows, 3)
        return fit

    def with_kernel(self, fit: SampleFit, inputs: list[int]) -> SampleFit:
        """Over the inputs that matter most, if it helps."""
        terms, variances = useful_terms(fit), fit.argument_variances()
        used = {index for term in terms for index in term} & set(inputs)
        arguments = tuple(sorted(sorted(used, key=lambda index: -variances[index])[:_MAX_KERNEL_INPUTS]))
        if len(arguments) < 3 or len(self.rows) < _MIN_KERNEL_ROWS:
            return fit
        surface, kernel = self._widths([*terms, arguments], terms)
        components = [*fit.reallocated(terms, surface), fit.kernel(arguments, kernel)]
        grown = fit.refitted(components, self.rows, 4)
        # Its coordinates and centres were fitted to these rows, which flatters it.
        required = _MIN_KERNEL_GAIN + min(_KERNEL_OPTIMISM / len(self.rows), _MAX_KERNEL_OPTIMISM)
        return grown if _gcv(grown) < (1 - required) * _gcv(fit) else fit

    def fitted(self, family: Family, terms: list[Arguments]) -> SampleFit:
        return fit_terms(Estimate.null(family, self.margins, self.rows, self.checkpoint), terms, self.rows, self.limit)

    def _widths(self, terms: list[Arguments], with_curves: list[Arguments]) -> tuple[int, int]:
        columns_left = self.limit - 1 - curves_width(self.margins, with_curves)
        return joint_widths(self.margins, terms, len(self.rows), columns_left)


def useful_terms(fit: SampleFit) -> list[Arguments]:
    """Those that smoothing has left, and the curves of their arguments."""
    variances = {term: float(effect.var()) for term, effect in fit.effects(fit.columns).items()}
    noise = _MIN_VARIANCE * fit.solution.dispersion / len(fit.rows)
    kept = [
        term
        for term, edf in fit.edf.items()
        if (edf >= _MIN_KERNEL_EDF if len(term) > 2 else edf >= _MIN_EDF or variances[term] > noise)
    ]
    curves = sorted({(index,) for term in kept for index in term})
    return [*curves, *(term for term in kept if len(term) > 1)]


def _gcv(fit: SampleFit) -> float:
    """The deviance that generalised cross-validation expects of new rows."""
    return fit.solution.deviance / max(1 - float(fit.solution.posterior.edf.sum()) / len(fit.rows), 0.01) ** 2


def _is_better(fit: SampleFit, other: SampleFit) -> bool:
    """By leave-one-out MSPE. It may lose by half a standard error to a fit that predicts negative amounts."""
    ours, theirs = (each.basis.family.link.inverse(each.left_out(each.rows, each.columns).eta) for each in (fit, other))
    y, impossible = fit.rows.y, np.mean(theirs < fit.basis.family.domain[0]) > _IMPOSSIBLE_SHARE
    gains = fit.rows.weights * (((y - theirs) / y.std()) ** 2 - ((y - ours) / y.std()) ** 2)
    return bool(gains.mean() > -int(impossible) * gains.std() / len(gains) ** 0.5 / 2)
