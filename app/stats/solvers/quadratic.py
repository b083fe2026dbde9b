"""Ridge and lasso on a quadratic: the β that minimises βᵀGβ / 2 − cᵀβ + λ(‖β‖² / 2 or ‖β‖₁). No rows are needed."""

from collections.abc import Iterator

import numpy as np

from app.columns import Floats
from app.schemas.plain import Penalty

_MAX_STEPS = 5_000
# Added to the diagonal in a step's equations only, so that collinear columns still give a direction.
_DAMPING = 1e-11


def path(penalty: Penalty, gram: Floats, targets: Floats, strengths: Floats, start: Floats) -> Iterator[Floats]:
    """The solution for each λ in turn. The lasso is quickest where they fall gradually."""
    if penalty == "lasso":
        for strength in strengths.tolist():
            yield (start := lasso(gram, targets, strength, start))
    else:
        values, vectors = np.linalg.eigh(gram)
        real = values > 1e-14 * values.max(initial=0)
        rotated = (targets @ vectors) * real
        for strength in strengths.tolist():
            yield vectors @ (rotated / (np.abs(values) + strength))


def lasso(gram: Floats, targets: Floats, strength: float, start: Floats) -> Floats:
    """By feature-sign search (Lee, Battle, Raina and Ng, 2006), with many columns entering and leaving at once.

    Given the signs of the coefficients that are not 0, the problem is linear. So each step is one Cholesky
    factorisation, and the result is exact.
    """
    beta, tolerance = start.copy(), 1e-12 * max(np.abs(targets).max(initial=0), strength)
    solved = 0
    for _ in range(_MAX_STEPS):
        gradient, signs = gram @ beta - targets, np.sign(beta)
        if solved or not signs.any():
            excess = np.where(signs == 0, np.abs(gradient) - strength, 0)
            entering = np.argsort(-excess)[: max(8, np.count_nonzero(signs) // 4)]
            entering = entering[excess[entering] > tolerance]
            exact = np.abs((gradient + strength * signs) * signs).max(initial=0) <= 100 * tolerance
            if not len(entering) and (exact or solved > 3):
                break
            signs[entering] = -np.sign(gradient[entering])
        step = _step(gram, gradient + strength * signs, beta, signs)
        crossing = np.flatnonzero((beta + step) * signs < 0)
        if not len(crossing):
            moved = beta + step
            solved = solved + 1 if np.array_equal(np.sign(moved), np.sign(beta)) else 1
            beta = moved
            continue
        shares = -beta[crossing] / step[crossing]
        first, projected = beta + shares.min() * step, beta + step
        first[crossing[shares.argmin()]] = projected[crossing] = 0
        costs = [each @ (gram @ each / 2 - targets) + strength * np.abs(each).sum() for each in (first, projected)]
        beta, solved = (projected if costs[1] < costs[0] else first), 0
    return beta


def _step(gram: Floats, slope: Floats, beta: Floats, signs: Floats) -> Floats:
    """Newton's step on the columns with a sign. One that would enter with the wrong sign loses it, and stays out."""
    from scipy.linalg.lapack import dposv

    while True:
        active, step = np.flatnonzero(signs), np.zeros(len(beta))
        if not len(active):
            return step
        own, damping, failed = gram[active[:, None], active], _DAMPING * max(gram.diagonal().max(), 1e-300), 1
        while failed and damping < np.inf:
            _, step[active], failed = dposv(own + damping * np.eye(len(active)), -slope[active])
            damping *= 100
        wrong = (beta == 0) & (step * signs < 0)
        if not wrong.any():
            return step
        signs[wrong] = 0
