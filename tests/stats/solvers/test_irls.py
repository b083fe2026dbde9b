import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, log_expit, xlogy

from app.schemas.fits import FitOptions
from app.stats.design.chunks import FrameRows
from app.stats.design.prepare import prepare
from app.stats.families.base import Family
from app.stats.families.gaussian import Gaussian
from app.stats.families.labels import outcomes_of
from app.stats.families.links import Link
from app.stats.inference.influence import residuals
from app.stats.models.options import resolve_fit
from app.stats.solvers.glm import fit_glm
from app.stats.solvers.irls import Likelihood
from tests.stats.tables import SETTINGS, fields_of, fit_error, fitted, scored, table, values, warnings, world


@pytest.mark.parametrize(
    ("terms", "n"), [("x + z", 120), ("a + x + a:x", 300), ("0 + a + z", 200), ("b + x + z", 100_000)]
)
def test_a_fit_agrees_with_statsmodels(terms, n):
    data = world(n, n)
    model = fitted(f"won ~ {terms}", table(**data))
    theirs = smf.glm(f"won ~ {terms}", pd.DataFrame(data | {"won": data["won"] * 1}), family=sm.families.Binomial())
    theirs = theirs.fit(start_params=theirs.fit(tol=1e-12).params)
    assert values(model) == approx(list(theirs.params), rel=1e-9)
    assert values(model, "std_error") == approx(list(theirs.bse), rel=1e-7)
    report = model.describe()
    assert (report["method"], report["fit"]["deviance"], report["fit"]["aic"]) == (
        "ml",
        approx(theirs.deviance),
        approx(theirs.aic),
    )
    assert report["fit"]["misclassification_rate"] == np.mean((theirs.fittedvalues >= 0.5) != data["won"])
    scores = scored(model, table(**data))
    np.testing.assert_allclose(np.column_stack([scores.lower, scores.upper]), theirs.get_prediction().conf_int(), 1e-6)
    cooks = residuals(model, 0, table(**data))["cooks_distance"]
    np.testing.assert_allclose(cooks, theirs.get_influence().cooks_distance[0], 1e-5)


def test_a_chord_step_costs_a_large_fit_no_digits(monkeypatch):
    rng, steps, chord_step = np.random.default_rng(0), [], Likelihood.with_chord_step
    monkeypatch.setattr(Likelihood, "with_chord_step", lambda *given: steps.append(1) or chord_step(*given))
    x = rng.normal(size=(24, 90_000))
    won, inputs = rng.random(90_000) < expit(x[:8].sum(axis=0)), {f"x{j}": column for j, column in enumerate(x)}
    model = fitted(f"won ~ {' + '.join(inputs)}", table(won=won, **inputs))
    theirs = sm.Logit(won, sm.add_constant(x.T)).fit(tol=1e-13, disp=False)
    assert steps
    assert values(model) == approx(list(theirs.params), abs=1e-12)
    assert values(model, "std_error") == approx(list(theirs.bse), rel=1e-7)


def test_firths_fit_of_a_table_adds_a_half_to_each_cell():
    model = fitted("y ~ g", table(g=["a"] * 10 + ["b"] * 6, y=[1] * 3 + [0] * 7 + [1] * 6))
    assert model.describe()["method"] == "firth" and "'g[b]'" in warnings(model)["separation"]
    assert scored(model, table(g=["a", "b"])).prediction == approx([3.5 / 11, 6.5 / 7], rel=1e-8)


def test_firths_fit_maximises_the_penalised_likelihood_and_names_only_the_separating_term():
    data = world(0, 40)
    x, y = np.column_stack([np.ones(40), data["x"], data["z"]]), data["x"] > 0

    def loss(beta):
        eta = x @ beta
        information = x.T * (expit(eta) * expit(-eta)) @ x
        return -log_expit(np.where(y, eta, -eta)).sum() - np.linalg.slogdet(information)[1] / 2

    best = minimize(loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-14, "maxiter": 3000})
    model = fitted("won ~ x + z", table(**data | {"won": y}))
    assert values(model) == approx(best.x, abs=1e-5)
    assert "by 'x'." in warnings(model)["separation"]


@pytest.mark.parametrize("n", [60, 3000, 90_000])
def test_separation_is_told_from_a_strong_but_finite_fit(n):
    data = world(1, n)
    x, a, won, steps = data["x"], data["a"], data["won"], np.round(data["x"] * 2)
    cases = [
        ("firth", table(x=x, a=a, y=won | (a == "r"))),
        ("firth", table(x=x, a=a, y=won & (a != "p"))),
        ("firth", table(x=steps, y=np.where(steps == 0, won, x > 0))),
        ("ml", table(x=[*x, -0.01, 0.01], y=[*(x > 0), True, False])),
        ("ml", table(x=[*x, 1e9], y=[*won, True])),
        ("ml", table(x=1.8e12 + 1e3 * x, y=won)),
    ]
    assert [fitted("y ~ .", frame).describe()["method"] for _, frame in cases] == [method for method, _ in cases]


def test_the_approximate_leave_one_out_error_is_near_that_of_refits():
    data = world(2, 60)
    x, y = sm.add_constant(data["x"]), data["won"] * 1.0
    refits = [sm.Logit(np.delete(y, i), np.delete(x, i, 0)).fit(disp=0).predict(x)[i] for i in range(60)]
    assert fitted("won ~ x", table(**data)).expected_mspe == approx(np.mean((y - refits) ** 2), rel=2e-3)


@pytest.mark.parametrize(
    ("seen", "options", "labels"),
    [
        ([0, 1], {}, (0, 1)),
        ([False, True], {"positive": "no"}, (True, False)),
        (["No", "YES"], {}, ("No", "YES")),
        (["default", "paid"], {"positive": "Default"}, ("paid", "default")),
        ([1, 2], {"family": "logistic", "positive": "2"}, (1, 2)),
        ([1, 2], {}, None),
    ],
)
def test_the_family_and_labels_follow_the_response(seen, options, labels):
    assert fitted("y ~ x", table(x=range(9), y=(seen * 5)[:9]), **options).outcome.labels == labels


@pytest.mark.parametrize(
    ("seen", "options", "words"),
    [
        (["default", "paid"], {}, "`positive`"),
        (["default", "paid"], {"positive": 1}, "'default', 'paid'"),
        (["a", "b", "c"], {"positive": "a"}, "exactly two"),
        ([0, 1, 2], {"family": "logistic"}, "exactly two"),
        ([1], {}, "exactly two"),
        ([0, 1], {"weights": "x"}, "`family` to linear"),
        ([3, 4], {"positive": 4}, "`family` to logistic"),
        (["a", "b"], {"family": "linear"}, "is text"),
        ([0] * 10 + [1, 1], {"test_fraction": 0.25, "split": "last"}, "only one label"),
    ],
)
def test_a_response_that_does_not_suit_the_options_is_refused(seen, options, words):
    assert words in fit_error("y ~ x", table(x=range(12), y=(seen * 12)[:12]), **options).detail


@pytest.mark.parametrize(
    ("cells", "labels", "expected"),
    [
        (["TRUE", "0", " Yes", None, "maybe"], ("no", "yes"), [1, 0, 1, None, "bad"]),
        ([1, 0, 2, np.nan], (False, True), [1, 0, "bad", None]),
        ([True, False], (1, 0), [0, 1]),
        ([1, 0], ("paid", "default"), ["bad", "bad"]),
        (["yes", "2.0"], (1, 2), ["bad", 1]),
        (["a", "A"], ("a", "A"), [0, 1]),
        (["2.5", "tall", "inf"], None, [2.5, "bad", "bad"]),
    ],
)
def test_outcomes_are_read_by_the_models_labels(cells, labels, expected):
    numbers, bad = outcomes_of(table(y=cells)["y"], labels)
    assert ["bad" if row in bad else None if np.isnan(y) else y for row, y in enumerate(numbers)] == expected


def test_robust_errors_are_the_hc3_sandwich():
    data = world(3, 300)
    x = np.column_stack([np.ones(300), data["x"], data["z"]])
    theirs = sm.GLM(data["won"] * 1, x, family=sm.families.Binomial()).fit(tol=1e-13)
    pulls = x * (theirs.resid_response / (1 - theirs.get_influence().hat_matrix_diag))[:, None]
    expected = np.linalg.norm(pulls @ theirs.cov_params(), axis=0)
    assert values(fitted("won ~ x + z", table(**data), robust=True), "std_error") == approx(list(expected), rel=1e-6)


class Poisson(Family):
    name = "poisson"
    link = Link("log", np.log, np.exp, lambda mean: mean)

    def variance(self, mean):
        return mean

    def unit_deviance(self, y, eta):
        return 2 * (xlogy(y, y) - y * eta - y + np.exp(eta))


@pytest.mark.parametrize(("ours", "theirs"), [(Gaussian(), sm.families.Gaussian()), (Poisson(), sm.families.Poisson())])
def test_irls_fits_any_family_from_its_link_variance_and_deviance(ours, theirs):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=200), rng.uniform(0.5, 2, 200)
    y = rng.poisson(np.exp(1 + x / 2))
    frame = table(x=x, w=w, y=y)
    request = resolve_fit(FitOptions(formula="y ~ x", weights="w"), fields_of(frame), SETTINGS)
    solution = fit_glm(prepare(request, FrameRows(frame, 70), SETTINGS), ours)
    expected = sm.GLM(y, sm.add_constant(x), theirs, var_weights=w).fit(tol=1e-12)
    np.testing.assert_allclose(solution.coefficients, expected.params, rtol=1e-9)
    np.testing.assert_allclose(solution.factor.covariance, expected.normalized_cov_params, rtol=1e-6)
    np.testing.assert_allclose(solution.deviance, expected.deviance, rtol=1e-9)


def test_firths_fit_of_a_large_table_adds_a_half_to_each_cell_too():
    groups = np.arange(130_000) % 100 == 0
    won = groups | (np.arange(130_000) % 4 == 1)
    model = fitted("y ~ g", table(g=groups, y=won))
    assert model.describe()["method"] == "firth"
    assert 1 - scored(model, table(g=[False, True])).prediction == approx([96_200.5 / 128_701, 0.5 / 1301], rel=1e-8)
