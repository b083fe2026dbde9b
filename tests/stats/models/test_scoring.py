import pickle
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from app.columns import take
from app.errors import Invalid
from app.schemas.fits import FitOptions
from app.stats.models.from_coefficients import known_equation
from app.stats.models.model import Model
from tests.stats.tables import SETTINGS, coefficients, fitted, scored, table, world

EVERYTHING = ["confidence", "leverage", "linear_predictor", "contributions"]


@pytest.mark.parametrize(
    "formula", ["y ~ a * ns(x, 3) + poly(z, 2) + I(2 * z)", "won ~ b * scale(z) + C(x > 0)", "sqrt(w) ~ 0 + a + log(z)"]
)
def test_a_stored_model_predicts_the_same_in_one_batch_or_row_by_row(formula):
    model, new = fitted(formula, table(**world(0)), test_fraction=0.2), table(**world(1, 20_000))
    before = scored(model, new, include=EVERYTHING)
    np.testing.assert_allclose(sum(before.contributions.values()), before.linear_predictor, atol=1e-9)
    assert list(before.contributions) == list(coefficients(model))
    for copy in (Model.from_bytes(model.to_bytes()), pickle.loads(pickle.dumps(model))):
        after = scored(copy, new, include=EVERYTHING)
        assert (copy.describe(), copy.split, copy.bins) == (model.describe(), model.split, model.bins)
        assert after.outside == before.outside
        for name in ("prediction", "lower", "upper", "extrapolated", "confidence", "leverage"):
            np.testing.assert_allclose(getattr(after, name), getattr(before, name), 1e-12)
    for row in (0, 19_999, max(before.outside)):
        alone = scored(model, take(new, slice(row, row + 1)))
        assert (alone.upper[0], alone.outside.get(0)) == (approx(before.upper[row]), before.outside.get(row))


def test_predicting_does_not_load_scipy(tmp_path):
    (tmp_path / "model").write_bytes(fitted("y ~ ns(x, 3)", table(**world(0))).to_bytes())
    program = (
        "import sys, numpy; from app import columns; from app.stats.models import model, scoring;"
        "stored = model.Model.from_bytes(open(sys.argv[1], 'rb').read());"
        "scoring.score(stored, {'x': columns.Column('number', numpy.ones(1))}, 1); print('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"], text=True) == "False\n"


def test_each_bad_row_is_explained_and_the_rest_are_scored():
    data = world(0)
    model = fitted("log(w) ~ log(z) + a + C(k) + x", table(**data, k=np.resize([4, 6], 120), v=data["w"]), weights="v")
    rows = {"z": [1, np.nan, -1, 1, 1, 1, 1, 1], "a": ["Q", *"qqsqqq", None], "k": [4, 4, 4, 4, 5, 4, 4, 4]}
    rows |= {"x": [0] * 5 + [1e300 * np.sign(coefficients(model)["x"]), 0, 0], "v": [1] * 6 + [-1, 1]}
    scores = scored(model, table(**rows))
    assert [(error["row"], error["column"]) for error in scores.errors] == list(enumerate("zzakxva", 1))
    assert "'s'" in scores.errors[2]["detail"] and "'p', 'q', 'r'" in scores.errors[2]["detail"]
    assert scores.bad.tolist() == np.isnan(scores.prediction).tolist() == [False] + [True] * 7
    assert scores.prediction[0] == approx(scored(model, table(z=[1], a=["q"], k=[4], x=[0])).prediction[0])
    assert not scores.outside


def test_a_category_in_another_case_is_matched_only_where_one_fits():
    model = fitted("y ~ g", table(g=["eu", "EU", "us"] * 2, y=[1, 2, 3] * 2))
    assert scored(model, table(g=["EU", "Us", "Eu"])).prediction == approx([2, 3, np.nan], nan_ok=True)


def test_extrapolation_is_a_range_a_combination_or_a_broken_collinearity():
    rng = np.random.default_rng(0)
    a = np.linspace(0, 10, 200)
    b = a + rng.normal(0, 0.3, 200)
    frame = table(a=a, b=b, total=a + b, gap=a - b, y=a + rng.normal(size=200))
    model = fitted("y ~ .", frame)
    scores = scored(
        model, table(a=[5, 11, 1, 5, 5], b=[5, 11, 9, 5, 5], total=[10, 22, 10, 10.01, 10.1], gap=[0, 0, -8, 0, -0.1])
    )
    assert scores.extrapolated.tolist() == [False, True, True, True, True]
    assert scores.outside == {1: ["a", "b", "total"], 2: ["gap"]}
    assert scored(fitted("y ~ a + b", frame), table(a=[1], b=[9])).extrapolated.all()
    assert not scored(model, frame).extrapolated.any()


def test_a_later_date_is_no_extrapolation_where_only_its_weekday_counts():
    frame = table(t=np.datetime64("2026-01-01") + np.arange(70), y=np.arange(70) % 5)
    later = table(t=np.array(["2030-01-01"], "M8[D]"))
    assert not scored(fitted("y ~ weekday(t)", frame), later).extrapolated[0]
    assert scored(fitted("y ~ t + weekday(t)", frame), later).outside == {0: ["t"]}


def test_a_row_without_a_weight_gets_the_harmonic_mean():
    data = world(0)
    model = fitted("y ~ x", table(**data), weights="w")
    given = scored(model, table(x=[0, 0, 0], w=[1 / np.mean(1 / data["w"]), np.nan, 0]))
    assert given.upper == approx([scored(model, table(x=[0])).upper[0]] * 2 + [np.nan], nan_ok=True)
    assert given.bad is None


def test_95_percent_intervals_cover_95_percent():
    rng = np.random.default_rng(0)
    slopes, means, outcomes = [], [], []
    for _ in range(600):
        x, w = rng.normal(size=28), rng.uniform(0.2, 5, 28)
        y = 1 + 2 * x + rng.normal(size=28) / np.sqrt(w)
        model = fitted("y ~ x", table(x=x[:8], y=y[:8], w=w[:8]), weights="w")
        scores = scored(model, table(x=x[8:], w=w[8:]), include=["confidence"])
        slopes.append(coefficients(model, "lower")["x"] <= 2 <= coefficients(model, "upper")["x"])
        means.append((scores.confidence[:, 0] <= 1 + 2 * x[8:]) & (scores.confidence[:, 1] >= 1 + 2 * x[8:]))
        outcomes.append((scores.lower <= y[8:]) & (y[8:] <= scores.upper))
    assert [np.mean(slopes), np.mean(means), np.mean(outcomes)] == approx([0.95] * 3, abs=0.02)


def test_a_probabilitys_interval_covers_95_percent():
    rng = np.random.default_rng(1)
    covered, new = [], np.linspace(-2, 2, 9)
    for _ in range(300):
        x = rng.normal(size=300)
        scores = scored(fitted("y ~ x", table(x=x, y=rng.logistic(size=300) < x)), table(x=new))
        covered.append((scores.lower <= 1 / (1 + np.exp(-new))) & (1 / (1 + np.exp(-new)) <= scores.upper))
    assert np.mean(covered) == approx(0.95, abs=0.02)


@pytest.mark.parametrize("test_fraction", [0, 0.5])
def test_conformal_intervals_miss_equally_on_both_sides_of_skewed_errors(test_fraction):
    rng = np.random.default_rng(2)
    x = rng.normal(size=40_000)
    y = x + rng.lognormal(size=40_000)
    model = fitted("y ~ x", table(x=x[:10_000], y=y[:10_000]), test_fraction=test_fraction)
    scores = scored(model, table(x=x[10_000:]), level=0.9, interval="conformal")
    assert [np.mean(y[10_000:] < scores.lower), np.mean(y[10_000:] > scores.upper)] == approx([0.05] * 2, abs=0.012)


@pytest.mark.parametrize(("n", "defined"), [(18, False), (19, True)])
def test_a_conformal_interval_needs_enough_errors(n, defined):
    scores = scored(fitted("y ~ x", table(**world(0, n))), table(x=[0]), interval="conformal")
    assert np.isfinite([scores.prediction[0], scores.lower[0]]).tolist() == [True, defined]


def test_a_known_equation_predicts_without_intervals():
    terms = {"Intercept": 1, "I(a ^ 2)": 2, "log(b):a": 3}
    model = known_equation(FitOptions(formula="log10(y) ~ I(a^2) + a:log(b)"), terms, SETTINGS)
    scores = scored(Model.from_bytes(model.to_bytes()), table(a=[1], b=[np.e]), include=EVERYTHING)
    assert scores.prediction == approx([1e6]) and not scores.extrapolated[0]
    assert np.isnan([scores.lower, scores.leverage]).all() and model.describe()["fit"] is None
    odds = known_equation(
        FitOptions(formula="y ~ 0 + x", family="logistic", positive="yes"), {"x": np.log(3)}, SETTINGS
    )
    assert odds.outcome.labels == ("no", "yes") and scored(odds, table(x=[1])).prediction == approx([0.75])


@pytest.mark.parametrize(
    ("formula", "terms", "words"),
    [
        ("y ~ x", {"x": 1}, "no value for 'Intercept'"),
        ("y ~ 0 + x", {"x": 1, "z": 2}, "'z' is not a term"),
        ("y ~ 0 + scale(x)", {"scale(x)": 1}, "learnt from training rows"),
    ],
)
def test_a_known_equation_must_match_its_formula(formula, terms, words):
    with pytest.raises(Invalid, match=words):
        known_equation(FitOptions(formula=formula), terms, SETTINGS)


@pytest.mark.parametrize(
    "terms",
    [
        *("x + z", "z + x", "0 + z + x", "far + x", "1", "x + a", "x + offset(z)", "x + s(z)", "x + s(a)"),
        *("x + x:z", "I(2 * x) + z", "x + I(x^2)", "x * z - x - z"),
    ],
)
def test_a_design_matrix_is_the_same_when_it_is_copied_from_the_stacked_inputs(terms):
    columns = world(0)
    frame = table(**columns, far=columns["z"] + 1e6)
    design = fitted(f"y ~ {terms}", frame).predictor.design
    recoded = design.recoded(take(frame, slice(5)))
    values = design.evaluate(recoded)
    stacked = design.limits.stack(recoded, values, 5)
    before = stacked.copy()
    assert design.matrix(values, 5, None, stacked).dense().tolist() == design.matrix(values, 5).dense().tolist()
    assert stacked.tolist() == before.tolist()
