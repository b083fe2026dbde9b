"""On a large table the folds are fitted together, and each must come out as if it had been fitted alone."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit

from app.schemas.fits import FitOptions
from app.stats.design.blocks import is_small
from app.stats.design.chunks import FrameRows
from app.stats.design.prepare import prepare
from app.stats.models.options import resolve_fit
from app.stats.selection.folds import Folds, fold_models
from tests.stats.tables import SETTINGS, fields_of, fitted, scored, table

ROWS, FOLDS = 52_000, 3
RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(4, ROWS)), RNG.uniform(0.5, 2, ROWS)
SIGNAL = X[0] - X[1] / 2
OUTCOMES = {
    "logistic": (1.0 * (RNG.random(ROWS) < expit(SIGNAL)), sm.families.Binomial()),
    "poisson": (1.0 * RNG.poisson(np.exp(SIGNAL / 2)), sm.families.Poisson()),
    "gamma": (RNG.gamma(2, np.exp(SIGNAL / 2)), sm.families.Gamma(sm.families.links.Log())),
}


def models_of(formula, frame, folds, **options):
    request = resolve_fit(FitOptions(formula=formula, **options), fields_of(frame), SETTINGS)
    training = prepare(request, FrameRows(frame), SETTINGS)
    assert not is_small(training)
    return fold_models(training, folds)


@pytest.mark.parametrize(("family", "kind"), [("logistic", "random"), ("poisson", "last"), ("gamma", "blocks")])
def test_each_fold_agrees_with_statsmodels(family, kind):
    (y, theirs), folds = OUTCOMES[family], Folds(ROWS, FOLDS, 1, kind)
    weights = np.ones(ROWS) if family == "logistic" else WEIGHTS
    frame = table(y=y, a=X[0], b=X[1], c=X[2], d=X[3], w=weights)
    options = {} if family == "logistic" else {"weights": "w"}
    models = models_of("y ~ a + b + c + d + I(a + b)", frame, folds, family=family, **options)
    design = sm.add_constant(X.T)
    for fold in range(kind == "last", FOLDS):
        rows, predictor = folds.learnt_from(fold, np.arange(ROWS)), models[fold].predictor
        expected = sm.GLM(y[rows], design[rows], theirs, var_weights=weights[rows])
        expected = expected.fit(tol=1e-11, tol_criterion="params", scale=1.0)
        assert predictor.coefficients == approx([*expected.params, 0], abs=1e-9)
        if family != "logistic":
            assert np.sqrt(np.diag(predictor.factor.covariance))[:5] == approx(expected.bse, rel=1e-7)
        if family == "gamma":
            assert predictor.sigma**2 == approx(expected.deviance / expected.df_resid, rel=1e-9)


def test_a_fold_that_is_separated_or_lacks_a_column_is_fitted_alone():
    y, folds = OUTCOMES["logistic"][0].copy(), Folds(ROWS, FOLDS, 1, "blocks")
    separating, lacking = np.zeros((2, ROWS))
    separating[::1000], y[::1000], y[0], lacking[-40:] = 1, 1, 0, 1
    frame = table(y=y, a=X[0], b=X[1], separating=separating, lacking=lacking)
    formula, methods = "y ~ a + b + separating + lacking", []
    for fold, model in enumerate(models_of(formula, frame, folds)):
        rows = folds.learnt_from(fold, np.arange(ROWS))
        own = {name: column[rows] for name, column in frame.items()}
        alone = fitted(formula, own)
        methods.append(alone.describe()["method"])
        np.testing.assert_allclose(scored(model, own).prediction, scored(alone, own).prediction, rtol=1e-6)
    assert methods == ["firth", "ml", "ml"]
