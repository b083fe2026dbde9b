"""From a fit's coefficients to the tables that predict."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.columns import Floats
from app.stats.formula.typecheck import SmoothTerm
from app.stats.smooths.components import Curve, Nystroem, Surface
from app.stats.smooths.estimation import Arguments
from app.stats.smooths.fitting import AdditiveFit
from app.stats.smooths.tables import Kernel, Singles, Smooths, Table, Term

_MAX_GROUPS, _ROWS_A_GROUP = 20, 25


def smooths_of(fit: AdditiveFit, terms: Sequence[SmoothTerm]) -> Smooths:
    """A kernel can stand in for its arguments' curves, which would then mislead. So the part of it that curves can
    express is moved into them. The predictions stay the same.
    """
    basis, solution = fit.estimate.basis, fit.estimate.solution
    unit = float(np.abs(solution.coefficients[basis.linear_width :]).max(initial=0)) or 1.0
    coefficients = solution.coefficients / unit
    spans = {part.arguments: span for part, span in zip(basis.components, basis.spans, strict=True)}
    # A curve that no term names belongs to the first that has its argument.
    owners: dict[Arguments, Arguments] = {(index,): term.arguments for term in terms[::-1] for index in term.arguments}
    owners |= {term.arguments: term.arguments for term in terms}
    curves = {part.arguments: part for part in basis.components if isinstance(part, Curve)}
    # A curve's coefficients are these rows times all of the fit's.
    maps = {key: np.eye(spans[key].stop - spans[key].start, basis.width, spans[key].start) for key in curves}

    tables: list[tuple[Arguments, Table]] = []
    kernels: list[tuple[Arguments, Kernel]] = []
    for part, span in zip(basis.components, basis.spans, strict=True):
        if isinstance(part, Surface):
            tables.append((part.arguments, part.fitted(coefficients[span])))
        elif isinstance(part, Nystroem):
            kernels.append((part.arguments, part.fitted(coefficients[span])))
            named = [curve for key, curve in curves.items() if key[0] in part.arguments and owners[key] == key]
            for curve, projection in _projections(fit, named, [spans[curve.arguments] for curve in named], span):
                maps[curve.arguments][:, span] = projection
                tables.append((part.arguments, curve.fitted(-projection @ coefficients[span])))
    tables += [(owners[key], curve.fitted(maps[key] @ coefficients)) for key, curve in curves.items()]

    parts = [owner for owner, _ in (*tables, *kernels)]
    fitted = [
        Term(
            term.label,
            term.arguments,
            tuple(place for place, owner in enumerate(parts) if owner == term.arguments),
            sum(edf for key, edf in fit.estimate.edf.items() if owners[key] == term.arguments),
            0.0,
            _errors(fit, curves[term.arguments], maps[term.arguments], unit) if term.arguments in curves else None,
        )
        for term in terms
    ]
    shares = [margin.shares.astype(np.float32) for margin in basis.margins]
    smooths = Smooths(
        basis.grid,
        [own for _, own in tables],
        [own for _, own in kernels],
        fitted,
        unit,
        shares,
        *_typical_variances(fit),
    )
    assert fit.sample.arguments is not None
    variances = smooths.by_term(fit.sample.arguments).var(axis=1).tolist()
    return replace(smooths, terms=[replace(term, variance=own) for term, own in zip(fitted, variances, strict=True)])


def _typical_variances(fit: AdditiveFit) -> tuple[Floats, Floats]:
    eta, variances = fit.left_out
    groups = np.array_split(np.argsort(eta), np.clip(len(eta) // _ROWS_A_GROUP, 1, _MAX_GROUPS))
    return np.array([eta[rows].mean() for rows in groups]), np.array([variances[rows].mean() for rows in groups])


def _projections(
    fit: AdditiveFit, curves: list[Curve], spans: list[slice], kernel: slice
) -> list[tuple[Curve, Floats]]:
    """The lightly penalised regression of the kernel's columns on the curves', in a block of rows for each curve."""
    if not curves:
        return []
    columns = np.vstack([fit.pilot.columns[span] for span in spans])
    gram = (columns @ columns.T).astype(np.float64)
    penalties = np.concatenate([curve.penalties.sum(axis=1) for curve in curves]) + 1e-4 * np.diag(gram)
    projection = np.linalg.solve(gram + np.diag(penalties), columns @ fit.pilot.columns[kernel].T)
    ends = np.cumsum([span.stop - span.start for span in spans])
    return list(zip(curves, np.split(projection, ends[:-1]), strict=True))


def _errors(fit: AdditiveFit, curve: Curve, mapping: Floats, unit: float) -> Singles:
    """From the posterior covariance φ(XᵀWX + P)⁻¹, as in mgcv."""
    solution = fit.estimate.solution
    whitened = solution.posterior.root @ mapping[:, solution.posterior.active].T.astype(np.float32)
    variances = np.einsum("js,js->s", curve.margin.basis, (whitened.T @ whitened) @ curve.margin.basis)
    return np.asarray(np.sqrt(np.maximum(variances, 0)) * (solution.dispersion**0.5 / unit), np.float32)
