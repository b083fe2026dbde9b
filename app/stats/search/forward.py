"""The choice for rows in time order, by rolling-origin validation: each term must lower the error on later rows.

Errors are autocorrelated there, so a curve in time can fit the training period's noise and fail on every later row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.columns import Floats, Ints
from app.stats.families.base import Family
from app.stats.search.stepwise import useful_terms
from app.stats.search.validation import FOLDS, Choice, Sample
from app.stats.smooths.estimation import Arguments, SampleFit

# The shares of the rows that fits are made on. Each is judged on the next `_HORIZON` of them.
_ORIGINS = (0.5, 0.65, 0.8, 0.9)
_HORIZON = 0.25
# An input is a proxy for time where over this share of the later rows have a value beyond the earlier ones'.
_NEW_VALUES = 0.3
_MAX_TIME_PROXIES = 4
# It must lower the loss from the last origin and from half of them, and by this share in all.
_MIN_PROXY_GAIN = 0.03
# The share by which a surface or kernel must lower it.
_MIN_JOINT_GAIN = 0.002


def choose_forwards(sample: Sample, order: Ints) -> Choice:
    """Chooses from all the rows. To judge that, it chooses again without the last ones, and predicts those."""
    earlier, last = np.split(order, [len(order) - max(len(order) // FOLDS, 2)])
    family, terms, dropped = _chosen(sample, order)
    fit = sample.stepwise(earlier).fitted(family, _chosen(replace(sample, families=[family]), earlier)[1])
    eta = sample.eta(fit, last)
    proxies = {index for index in sample.inputs if _is_time_proxy(sample, index, earlier, last)}
    # A level that has just moved can only show in the choice from all the rows.
    if sample.gains(fit, last, eta).sum() <= 0 and not any(term[0] in proxies for term in terms):
        terms = []
    return Choice(family, terms, last, family.link.inverse(eta), dropped)


def _chosen(sample: Sample, rows: Ints) -> tuple[Family, list[Arguments], list[int]]:
    """The family, the terms that help on later rows, and the inputs that seemed to matter and did not."""
    ends = [min(round(origin * len(rows)), len(rows) - 1) for origin in _ORIGINS]
    splits = [(rows[:end], rows[end : end + round(_HORIZON * len(rows))]) for end in ends]
    steps, later = [sample.stepwise(earlier) for earlier, _ in splits], [own for _, own in splits]
    whole = steps[-1].additive(sample.families, sample.inputs)
    in_sample = [term[0] for term in useful_terms(whole)]
    proxies = [index for index in sample.inputs if any(_is_time_proxy(sample, index, *split) for split in splits)]

    def fits(inputs: list[int]) -> list[SampleFit]:
        return [each.additive([whole.basis.family], inputs) for each in steps]

    def losses(own: Sequence[SampleFit]) -> Floats:
        return np.array([_loss(sample, fit, at, sample.eta(fit, at)) for fit, at in zip(own, later, strict=True)])

    inputs = [index for index in sample.inputs if index not in proxies]
    best, variances = fits(inputs), whole.argument_variances()
    for proxy in sorted(proxies, key=lambda index: -variances[index])[:_MAX_TIME_PROXIES]:
        trial = fits([*inputs, proxy])
        before, after = losses(best), losses(trial)
        if (
            after[-1] < before[-1]
            and np.mean(after < before) >= 0.5
            and sum(after) < (1 - _MIN_PROXY_GAIN) * sum(before)
        ):
            best, inputs = trial, [*inputs, proxy]
    curves = _eliminate_backwards(sample, best, later, [(index,) for index in inputs], 0)

    # Surfaces and the kernel are found from the second origin. An input whose curve does nothing may still interact.
    fit = steps[1].with_kernel(steps[1].with_surfaces(best[1], inputs), inputs)
    rest = rows[ends[1] :]
    joint = _eliminate_backwards(
        sample, [fit], [rest], [term for term in useful_terms(fit) if len(term) > 1], _MIN_JOINT_GAIN
    )
    without = _loss(sample, best[1], rest, sample.eta(best[1], rest))
    if _loss(sample, fit, rest, _eta(sample, fit, rest, joint)) >= (1 - _MIN_JOINT_GAIN) * without:
        joint = []
    useful = {term for each in best for term in useful_terms(each)}
    used = sorted({index for term in (*(own for own in curves if own in useful), *joint) for index in term})
    return (
        whole.basis.family,
        [*((index,) for index in used), *joint],
        [index for index in in_sample if index not in used],
    )


def _is_time_proxy(sample: Sample, index: int, earlier: Ints, later: Ints) -> bool:
    before, after = sample.values[index, earlier], sample.values[index, later]
    if sample.levels[index]:
        return bool(np.mean(~np.isin(after, before)) > 1 - _NEW_VALUES)
    return bool(np.mean((after > np.fmax.reduce(before)) | (after < np.fmin.reduce(before))) > _NEW_VALUES)


def _eliminate_backwards(
    sample: Sample, fits: list[SampleFit], later: list[Ints], terms: list[Arguments], gain: float
) -> list[Arguments]:
    """Backward elimination on the later rows' loss. A term stays only if it lowers that by the share `gain`."""
    effects = [
        fit.effects(fit.basis.columns(sample.observations(fit.basis.margins, rows)))
        for fit, rows in zip(fits, later, strict=True)
    ]
    etas, kept = [sample.eta(fit, rows) for fit, rows in zip(fits, later, strict=True)], list(terms)

    def without(term: Arguments) -> list[Floats]:
        return [eta - own.get(term, 0) for eta, own in zip(etas, effects, strict=True)]

    def loss(own: list[Floats]) -> float:
        return sum(_loss(sample, *each) for each in zip(fits, later, own, strict=True))

    while kept:
        sample.checkpoint()
        worst = min(kept, key=lambda term: loss(without(term)))
        if loss(without(worst)) > (1 + gain) * loss(etas):
            break
        etas = without(worst)
        kept.remove(worst)
    return kept


def _eta(sample: Sample, fit: SampleFit, rows: Ints, joint: list[Arguments]) -> Floats:
    """Of the fit's curves, and those of its other terms that are in `joint`."""
    effects = fit.effects(fit.basis.columns(sample.observations(fit.basis.margins, rows)))
    kept = [effect for term, effect in effects.items() if len(term) == 1 or term in joint]
    return np.asarray(fit.solution.coefficients[0] + np.sum(kept, axis=0))


def _loss(sample: Sample, fit: SampleFit, rows: Ints, eta: Floats) -> float:
    return float(sample.losses(rows, fit.basis.family.link.inverse(eta)).sum())
