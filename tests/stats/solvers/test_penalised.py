import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import GammaRegressor, Lasso, LogisticRegression, PoissonRegressor, Ridge, TweedieRegressor

from app.columns import take
from app.schemas.fits import FitOptions
from app.stats.design.chunks import FrameRows
from app.stats.inference.influence import residuals
from app.stats.selection.cross_validation import cross_validate
from app.stats.selection.folds import Folds
from tests.stats.tables import SETTINGS, coefficients, fields_of, fit_error, fitted, scored, table, values

POWERS = {"linear": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


def made_up(family, seed, n, p):
    """Correlated columns in unlike units, of which three matter."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    eta = x[:, :3] @ [0.6, -0.4, 0.3]
    y = {
        "linear": eta + rng.normal(size=n),
        "logistic": 1.0 * (rng.logistic(size=n) < 2 * eta),
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(3, np.exp(eta)),
        "tweedie": rng.gamma(rng.poisson(np.exp(eta)), 5),
    }[family]
    return (x + 3) * np.arange(1, p + 1), y


def frame_of(x, y, **more):
    return table(**{f"x{j}": column for j, column in enumerate(x.T)}, y=y, **more)


@pytest.mark.parametrize(
    ("family", "penalty", "theirs"),
    [
        ("linear", "lasso", Lasso(0.05, tol=1e-14, max_iter=100_000)),
        ("linear", "ridge", Ridge(0.05 * 300)),
        ("logistic", "ridge", LogisticRegression(C=1 / (0.05 * 300), solver="newton-cholesky", tol=1e-12)),
        ("poisson", "ridge", PoissonRegressor(alpha=0.05, solver="newton-cholesky", tol=1e-12)),
        ("gamma", "ridge", GammaRegressor(alpha=0.05, solver="newton-cholesky", tol=1e-12)),
        ("tweedie", "ridge", TweedieRegressor(power=1.5, alpha=0.05, solver="newton-cholesky", tol=1e-12)),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_penalised_fit_is_that_of_scikit_learn(family, penalty, theirs, weighted):
    x, y = made_up(family, 0, 300, 8)
    weighted = weighted and family != "logistic"
    w = np.resize([0.5, 1, 1.5], 300) if weighted else np.ones(300)
    spread = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    theirs.fit(x / spread, y, sample_weight=w)
    options = {"family": family, "penalty": penalty, "strength": 0.05, "weights": "w" if weighted else None}
    model = fitted("y ~ . - w", frame_of(x, y, w=7 * w), chunk_rows=128, **options)
    assert values(model) == approx(np.r_[theirs.intercept_, theirs.coef_.ravel() / spread], abs=1e-7)


@pytest.mark.parametrize("family", [*POWERS, "logistic"])
@pytest.mark.parametrize(("n", "p", "strength"), [(200, 10, 0.03), (40, 90, 0.02), (40, 90, 1e-3)])
def test_the_lasso_meets_its_conditions_of_optimality(family, n, p, strength):
    x, y = made_up(family, 1, n, p)
    x[:, 4] = 2 * x[:, 0]
    model = fitted("y ~ .", frame_of(x, y), family=family, penalty="lasso", strength=strength)
    mean, beta = scored(model, frame_of(x, y)).prediction, np.array(values(model)[1:])
    scores = (y - mean) * (1 if family in ("linear", "logistic") else mean ** (1 - POWERS[family]))
    gradient = scores @ (x - x.mean(axis=0)) / x.std(axis=0) / n
    assert abs(scores.mean()) < 1e-7 and np.abs(gradient).max() < strength * (1 + 1e-5)
    assert gradient[beta != 0] == approx(strength * np.sign(beta[beta != 0]), rel=1e-5)


def test_zeros_are_listed_and_what_a_penalty_leaves_undefined_is_null():
    x, y = made_up("linear", 2, 200, 8)
    model = fitted("y ~ .", frame_of(x, y, same=np.full(200, 0.1)), penalty="lasso", strength=0.2)
    report, estimates = model.describe(), coefficients(model)
    assert len(estimates) == 10 and estimates["same"] == estimates["x7"] == 0 != estimates["x0"]
    assert {each[key] for each in report["coefficients"] for key in ("std_error", "p_value", "lower")} == {None}
    assert {report["fit"][key] for key in ("aic", "bic", "p_value", "f_statistic")} == {None}
    assert report["fit"]["effective_df"] == np.count_nonzero(list(estimates.values()))
    assert (report["penalty"], report["strength"], report["interval"]) == ("lasso", 0.2, "conformal")
    assert report["aliased"] == report["warnings"] == []
    errors = residuals(model, 0, frame_of(x, y, same=np.full(200, 0.1)))["residual"]
    assert report["fit"]["r_squared"] == approx(1 - errors.var() / y.var())


def test_ridges_expected_error_is_that_of_leaving_each_row_out():
    x, y = made_up("linear", 3, 40, 15)
    scaled, model = x / x.std(axis=0), fitted("y ~ .", frame_of(x, y), penalty="ridge", strength=0.3)
    left_out = [Ridge(12).fit(scaled[rows], y[rows]).predict(scaled[~rows])[0] for rows in ~np.eye(40, dtype=bool)]
    assert model.expected_mspe == approx(np.mean((y - left_out) ** 2))


@pytest.mark.parametrize("family", [*POWERS, "logistic"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_a_chosen_strength_is_the_best_when_each_fold_is_really_fitted_and_can_be_given_again(family, penalty):
    x, y = made_up(family, 5, 150, 40)
    frame, folds = frame_of(x, y), Folds(150, 10, 0).of(np.arange(150))

    def deviance(strength, fold):
        model = fitted("y ~ .", take(frame, folds != fold), family=family, penalty=penalty, strength=strength)
        eta = scored(model, take(frame, folds == fold), include=["linear_predictor"]).linear_predictor
        return model.outcome.family.unit_deviance(y[folds == fold], eta).sum()

    chosen = fitted("y ~ .", frame, family=family, penalty=penalty)
    strength = chosen.describe()["strength"]
    weaker, own, stronger = (sum(deviance(strength * factor, fold) for fold in range(10)) for factor in (0.5, 1, 2))
    assert own < min(weaker, stronger)
    again = fitted("y ~ .", frame, family=family, penalty=penalty, strength=strength)
    assert values(again) == approx(values(chosen), abs=1e-6)


def test_cross_validation_fits_each_fold_with_the_penalty():
    x, y = made_up("linear", 5, 25, 6)
    frame, options = frame_of(x, y), FitOptions(formula="y ~ .", penalty="lasso", strength=0.1)
    left_out = [
        Lasso(0.1, tol=1e-13).fit(x[rows] / x[rows].std(axis=0), y[rows]).predict(x[~rows] / x[rows].std(axis=0))[0]
        for rows in ~np.eye(25, dtype=bool)
    ]
    (ranked,) = cross_validate([options], fields_of(frame), FrameRows(frame), 25, 0, SETTINGS).comparison.ranking()
    assert ranked["metrics"]["mspe"] == approx(np.mean((y - left_out) ** 2))


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x", "y ~ 0 + x", "y ~ g + offset(x)"])
@pytest.mark.parametrize("y", [[2], [2, 2, 2], [1, 5, 2, 7]])
def test_the_smallest_tables_get_an_answer(penalty, family, formula, y):
    frame = table(x=np.arange(1, len(y) + 1), g=np.resize(["a", "b"], len(y)), y=y)
    assert np.isfinite(scored(fitted(formula, frame, family=family, penalty=penalty), frame).prediction).all()


def test_options_that_do_not_go_with_a_penalty_are_refused():
    frame = frame_of(*made_up("linear", 6, 20, 3))
    assert "Set `penalty`" in fit_error("y ~ .", frame, strength=1).detail
    assert "no standard errors" in fit_error("y ~ .", frame, penalty="ridge", robust=True).detail
