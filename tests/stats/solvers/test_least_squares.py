from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from app.columns import take
from app.schemas.fits import FitOptions
from app.stats.design.chunks import FrameRows
from app.stats.inference.influence import residuals
from app.stats.models.fitting import fit
from tests.stats.tables import SETTINGS, coefficients, fields_of, fit_error, fitted, scored, table, values, world

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 10**6)
FORMULAS = st.lists(
    st.sampled_from(["x", "z", "a", "b", "x * z", "a * x", "a * b", "I(x ** 2)", "b * z"]), min_size=1, max_size=3
).map(lambda terms: "y ~ " + " + ".join(terms))


def exact_solution(x, y):
    """The normal equations in rational arithmetic."""
    both = np.array([[Fraction(value) for value in row] for row in np.column_stack([x, y]).tolist()])
    system = both[:, :-1].T @ both
    for j in range(len(system)):
        system[j] /= system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] -= system[i, j] * system[j]
    return [float(value) for value in system[:, -1]]


@quick
@given(SEEDS, FORMULAS, st.booleans())
def test_a_fit_agrees_with_statsmodels(seed, formula, weighted):
    data = world(seed)
    weights = data["w"] if weighted else np.ones(120)
    theirs = smf.wls(formula, pd.DataFrame(data), weights=weights).fit()
    options = {"weights": "w"} if weighted else {}
    model = fitted(formula, table(**data), 50, **options)
    order, their_order = np.argsort(values(model)), np.argsort(theirs.params.to_numpy())
    lower, upper = theirs.conf_int().to_numpy().T
    expected = {"estimate": theirs.params, "std_error": theirs.bse, "p_value": theirs.pvalues}
    for key, want in (expected | {"lower": lower, "upper": upper}).items():
        assert np.array(values(model, key))[order] == approx(np.array(want)[their_order], rel=1e-8, abs=1e-200)
    robust = values(fitted(formula, table(**data), robust=True, **options), "std_error")
    assert np.array(robust)[order] == approx(np.array(theirs.HC3_se)[their_order])

    goodness = model.describe()["fit"]
    keys = ["r_squared", "adjusted_r_squared", "f_statistic", "p_value", "unexplained_variation", "aic", "bic"]
    want = [theirs.rsquared, theirs.rsquared_adj, theirs.fvalue, theirs.f_pvalue, theirs.ssr]
    assert [goodness[key] for key in keys] == approx([*want, theirs.aic + 2, theirs.bic + np.log(120)])

    influence = sm.OLS(theirs.model.wendog, theirs.model.wexog).fit().get_influence()
    rows = residuals(model, 0, table(**data))
    assert rows["leverage"] == approx(influence.hat_matrix_diag)
    assert rows["cooks_distance"] == approx(influence.cooks_distance[0])
    new = world(seed + 1, 12)
    prediction = theirs.get_prediction(pd.DataFrame(new), weights=new["w"] if weighted else 1)
    scores = scored(model, table(**new), level=0.9, include=["confidence"])
    assert np.column_stack([scores.lower, scores.upper]) == approx(prediction.conf_int(obs=True, alpha=0.1))
    assert scores.confidence == approx(prediction.conf_int(alpha=0.1))


@quick
@given(SEEDS, FORMULAS)
def test_residuals_are_orthogonal_to_the_design(seed, formula):
    data = world(seed)
    errors = residuals(fitted(formula, table(**data), weights="w"), 0, table(**data))["residual"]
    assert (errors * data["w"]) @ smf.ols(formula, pd.DataFrame(data)).exog == approx(0, abs=1e-10)


@quick
@given(SEEDS, FORMULAS, st.integers(1, 130), st.integers(-100, 100))
def test_the_fit_is_the_same_whatever_the_row_order_chunk_size_or_units(seed, formula, chunk_rows, power):
    data, formula = world(seed), formula + " + poly(w, 2)"
    model = fitted(formula, table(**data))
    shuffled = take(table(**data), np.random.default_rng(seed).permutation(120))
    assert values(fitted(formula, shuffled, chunk_rows)) == approx(values(model), rel=1e-9)
    rescaled = fitted(formula, table(**data | {"x": data["x"] * 10.0**power, "y": data["y"] * 1e-30}))
    assert values(rescaled, "statistic") == approx(values(model, "statistic"), rel=1e-8)


@pytest.mark.parametrize(("start", "degree"), [(0, 5), (-9, 8), (1950, 3)])
def test_an_ill_conditioned_polynomial_is_solved_to_the_last_digits(start, degree):
    x = start + np.arange(21.0)
    powers = np.vander(x, degree + 1, increasing=True)
    y = powers.sum(axis=1) + np.random.default_rng(0).normal(0, 1e6, 21)
    model = fitted("y ~ .", table(y=y, **{f"x{k}": powers[:, k] for k in range(1, degree + 1)}), 8)
    assert values(model) == approx(exact_solution(powers, y), rel=1e-14, abs=0)


@pytest.mark.parametrize("noise", [1, 0.05, 1e-3, 1e-7])
def test_a_large_fit_keeps_its_digits_however_collinear_the_columns(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 4))
    x[:, 1] = x[:, 0] + noise * x[:, 1]
    y = x.sum(axis=1) + rng.normal(size=30)
    columns = dict(zip("abcdy", np.tile([*x.T, y], 3000), strict=True))
    assert values(fitted("y ~ 0 + a + b + c + d", table(**columns))) == approx(exact_solution(x, y), rel=1e-10)


@pytest.mark.parametrize("n", [400, 6000])
def test_a_category_with_many_levels_agrees_with_its_dummy_columns(n):
    data = world(1, n)
    codes = np.arange(n) % 70
    data |= {"g": np.array([f"g{code:02}" for code in codes]), "size": np.sqrt(codes + 0.1), "z": data["z"] + 500}
    model = fitted("y ~ g + size + z + a:x", table(**data), 1000, weights="w", robust=True)
    theirs = smf.wls("y ~ g + z + a:x", pd.DataFrame(data), weights=data["w"]).fit()
    assert model.predictor.design.sparse and model.describe()["aliased"] == ["size"]
    assert values(model) == approx(list(theirs.params))
    assert values(model, "std_error") == approx(list(theirs.HC3_se))
    scores = scored(model, table(**data))
    assert scores.upper == approx(theirs.get_prediction().conf_int(obs=True)[:, 1])
    assert not scores.extrapolated.any()


def test_leave_one_out_errors_equal_those_of_refits_in_the_responses_units():
    data = world(2, 25)
    frame, logs, errors = table(**data | {"y": np.exp(data["y"])}), [], []
    for row in range(25):
        others = fitted("log(y) ~ x", take(frame, np.arange(25) != row), weights="w")
        prediction = scored(others, frame).prediction[row]
        logs.append(data["y"][row] - np.log(prediction))
        errors.append(np.exp(data["y"][row]) - prediction)
    report = fitted("log(y) ~ x", frame, weights="w").describe()
    assert (report["fit"]["loo_mspe"], report["expected_mspe"]) == approx(np.square([logs, errors]).mean(axis=1))


@pytest.mark.parametrize("n", [50, 90_000])
def test_columns_determined_to_rounding_are_aliased_and_offsets_are_not(n):
    rng = np.random.default_rng(3)
    start, duration = 1.8e9 + rng.random(n) * 1e3, rng.random(n) * 100
    columns = {"start": start, "end": start + duration, "duration": duration, "same": [0.1] * n, "one": ["a"] * n}
    frame = table(**columns, ms=1.8e12 + np.arange(n) % 50, y=rng.normal(size=n))
    assert fitted("y ~ .", frame).describe()["aliased"] == ["duration", "same", "one[a]"]


def test_rows_with_a_gap_or_no_weight_are_dropped_and_their_levels_with_them():
    data = world(4)
    data["x"][0], data["w"][1], data["w"][2], data["z"][3] = np.nan, 0, np.nan, np.nan
    data["a"][0] = "s"
    model = fitted("y ~ x + a", table(**data), weights="w")
    clean = fitted("y ~ x + a", take(table(**data), slice(3, None)), weights="w").describe()
    assert model.describe()["fit"] == approx(clean["fit"] | {"rows_dropped": 3})
    assert model.describe()["inputs"] == clean["inputs"]
    assert residuals(model, 0, table(**data))["row"].tolist() == list(range(3, 120))


def test_undefined_statistics_are_null():
    through_all = fitted("y ~ .", table(a=[1, 2], b=[3, 7], y=[3, 5])).describe()
    assert through_all["aliased"] == ["b"] and through_all["coefficients"][1]["std_error"] is None
    assert through_all["expected_mspe"] is None and through_all["fit"]["r_squared"] == 1
    flat = fitted("y ~ x", table(x=[1, 2, 4], y=[0.7] * 3))
    assert values(flat) == [0.7, 0] and flat.describe()["fit"]["r_squared"] is None
    lone = fitted("y ~ g", table(g=list("aaabbbc"), y=[1, 2, 4, 3, 5, 9, 7]), robust=True)
    assert [error is None for error in values(lone, "std_error")] == [False, False, True]
    assert lone.describe()["fit"]["loo_mspe"] is None and lone.expected_mspe == approx(8.75)


def test_with_no_intercept_variation_is_about_zero():
    model = fitted("y ~ 0 + x", table(x=[1, 2, 3], y=[2, 5, 5]))
    assert coefficients(model) == approx({"x": 27 / 14})
    assert model.describe()["fit"]["total_variation"] == approx(54)


def test_unusable_tables_are_refused_with_the_row_or_the_mend():
    data = world(5)
    data["w"][77] = -1
    frame = table(**data, id=[f"row {i}" for i in range(120)], empty=[np.nan] * 120)
    assert fit_error("y ~ x", frame, weights="w", chunk_rows=50).errors[0]["row"] == 77
    assert "`- id`" in fit_error("y ~ . - empty", frame).detail
    assert "'empty'" in fit_error("y ~ empty", frame).detail
    assert "`- id`" in fit_error("y ~ id", table(id=[f"row {i}" for i in range(3000)], y=range(3000))).detail
    assert fit_error("y ~ x:z", table(x=data["x"] * 1e200, z=data["z"] * 1e200, y=data["y"])).code == "overflow"


def test_progress_rises_and_can_cancel():
    frame, heard = table(**world(6)), []
    arguments = FitOptions(formula="y ~ x"), fields_of(frame), FrameRows(frame, 30), SETTINGS
    fit(*arguments, heard.append)
    assert len(heard) > 4 and heard == sorted(heard) and 0 < heard[0] < heard[-1] < 1
    with pytest.raises(ZeroDivisionError):
        fit(*arguments, lambda _: 1 / 0)
