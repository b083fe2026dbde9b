import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from app.columns import take
from app.schemas.fits import FitOptions
from app.stats.design.chunks import FrameRows
from app.stats.inference.influence import residuals
from app.stats.selection.cross_validation import cross_validate
from tests.stats.tables import SETTINGS, coefficients, fields_of, fit_error, fitted, scored, table, values, world

BOTH = {"missing": "learn", "unseen": "pool"}


def with_gaps(seed, n=120):
    columns = world(seed, n)
    columns["z"][::7] = np.nan
    return columns | {"a": np.where(np.arange(n) % 10, columns["a"].astype(object), None)}


def test_gaps_are_fitted_as_an_indicator_and_as_a_level():
    columns = with_gaps(0)
    model, logs = fitted("y ~ x + log(z) + a", table(**columns), chunk_rows=50, missing="learn"), np.log(columns["z"])
    levels = [columns["a"] == level for level in ("q", "r", None)]
    design = [columns["x"], np.where(np.isnan(logs), np.nanmean(logs), logs), *levels, np.isnan(logs)]
    theirs = sm.OLS(columns["y"], sm.add_constant(np.array(design, float).T)).fit()
    assert list(coefficients(model)) == ["Intercept", "x", "log(z)", "a[q]", "a[r]", "a[NA]", "is.na(z)[true]"]
    assert values(model) == approx(theirs.params) and values(model, "std_error") == approx(theirs.bse)
    assert residuals(model, 0, table(**columns))["fitted"] == approx(theirs.fittedvalues)
    assert scored(model, table(**columns)).prediction == approx(theirs.fittedvalues)
    assert [each.get("optional", False) for each in model.describe()["inputs"]] == [False, True, True]


@pytest.mark.parametrize(
    "terms", ["x * a", "ns(x, 3) + C(k)", "poly(x, 2):a + I(x > 0)", 'relevel(a, "q") + cut(x, -9:9)']
)
@pytest.mark.parametrize(("name", "blank"), [("x", np.nan), ("a", None), ("a", "new"), ("k", 99.0)])
def test_an_input_that_training_never_lacked_is_predicted_as_its_average(terms, name, blank):
    columns = world(1) | {"k": np.resize([1.0, 2.0, 2.0, 5.0], 120)}
    model, row = fitted(f"y ~ {terms}", table(**columns), **BOTH), {key: [own[0]] * 120 for key, own in columns.items()}
    each = scored(model, table(**row | {name: columns[name]}))
    filled = scored(model, table(**row | {name: np.array([blank] * 120, object if name == "a" else float)}))
    used = name in [field.name for field in model.inputs]
    assert filled.prediction[0] == approx(each.prediction.mean()) and not filled.outside
    assert (filled.filled or {}).get(0) == ([name] if used else None)


def test_each_option_excuses_only_its_own_case_and_neither_a_value_outside_a_domain():
    later = table(z=[1, np.nan, 1, 1, -1], a=np.array(["p", "p", None, "new", "new"], object))
    refused = {}
    for name, options in {"learn": {"missing": "learn"}, "pool": {"unseen": "pool"}, "both": BOTH}.items():
        scores = scored(fitted("y ~ log(z) + a", table(**world(2)), **options), later)
        refused[name] = [(error["row"], error["column"]) for error in scores.errors]
        assert not set(scores.filled) & {row for row, _ in refused[name]}
    assert refused == {"learn": [(3, "a"), (4, "a")], "pool": [(1, "z"), (2, "a"), (4, "z")], "both": [(4, "z")]}
    assert "no finite value" in fit_error("y ~ log(x) + z", table(**with_gaps(2)), **BOTH).detail


@pytest.mark.parametrize("family", ["linear", "gamma"])
@pytest.mark.parametrize("interval", ["model", "conformal"])
def test_new_levels_among_many_are_covered_and_scored_as_if_alone(family, interval):
    rng = np.random.default_rng(3)
    shop, x = np.r_[rng.integers(0, 200, 6000), rng.integers(100, 1000, 3000)], rng.normal(size=9000)
    y = rng.normal(0, 0.6, 1000)[shop] + x / 2 + rng.normal(0, 0.2, 9000)
    y = np.exp(y) if family == "gamma" else y
    frame = table(shop=shop.astype(str), x=x, y=y)
    model = fitted("y ~ x + shop", take(frame, slice(6000)), family=family, unseen="pool")
    scores, new = scored(model, take(frame, slice(6000, None)), interval=interval), shop[6000:] >= 200
    inside = (scores.lower <= y[6000:]) & (y[6000:] <= scores.upper)
    assert model.predictor.design.sparse and sorted(scores.filled) == np.flatnonzero(new).tolist()
    assert 0.9 < inside[new].mean() < 0.99 and 0.9 < inside[~new].mean() < 0.99
    alone = scored(model, take(frame, slice(6000, 6040)), interval=interval)
    assert np.array([alone.prediction, alone.upper]) == approx(np.array([scores.prediction[:40], scores.upper[:40]]))


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge"}, {"test_fraction": 0.3}])
def test_columns_with_no_value_at_all_do_no_harm(options):
    columns = world(4) | {"none": np.full(120, np.nan), "empty": np.full(120, None)}
    model = fitted("y ~ x + none + empty + C(none)", table(**columns), **BOTH, **options)
    plain = fitted("y ~ x", table(**columns), **options)
    later = table(x=[1, 1], none=[np.nan, 3], empty=np.array([None, "new"], object))
    assert scored(model, later).prediction == approx(scored(plain, later).prediction)


def test_cross_validation_pools_a_level_that_only_its_own_fold_has():
    columns = with_gaps(5)
    columns["a"][1] = "lone"
    frame, refused = table(**columns), []
    for unseen in "refuse", "pool":
        options = FitOptions(formula="y ~ z + a", missing="learn", unseen=unseen)
        comparison = cross_validate([options], fields_of(frame), FrameRows(frame), 5, 0, SETTINGS).comparison
        refused.append(comparison.skipped + comparison.refused[0])
    assert refused == [1, 0]


def test_the_confidence_bounds_of_a_new_level_hold_most_levels_means():
    rng = np.random.default_rng(0)
    level, effects = rng.integers(0, 40, 4000), rng.normal(size=40)
    frame = table(g=[f"g{each}" for each in level], y=effects[level] + rng.normal(size=4000))
    ((lower, upper),) = scored(
        fitted("y ~ g", frame, unseen="pool"), table(g=["new"]), include=["confidence"]
    ).confidence
    assert (upper - lower) / 2 == approx(1.96 * effects.std(), rel=0.1)
