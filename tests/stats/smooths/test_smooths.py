"""`s(...)` in a formula of one's own."""

import numpy as np
import pytest
from pytest import approx

from app.columns import take
from app.errors import Invalid
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.chunks import FrameRows
from app.stats.inference.influence import residuals
from app.stats.models.fitting import fit
from app.stats.models.inverse import solve
from app.stats.models.model import Model
from app.stats.selection.cross_validation import cross_validate
from app.stats.smooths import fitting
from tests.stats.tables import SETTINGS, coefficients, fields_of, fit_error, fitted, scored, table, warnings


def additive(seed, n):
    """Made up. `d` has no effect, and `f` is the truth."""
    rng = np.random.default_rng(seed)
    (a, b, d), g = rng.random((3, n)), rng.integers(0, 12, n)
    f = np.sin(2 * np.pi * a) + b**2 + np.cos(g) / 2
    return {
        "a": a,
        "b": b,
        "d": d,
        "g": [f"g{each}" for each in g],
        "f": f,
        "linear": f + rng.normal(0, 0.5, n),
        "logistic": 1 * (rng.random(n) < 1 / (1 + np.exp(-f))),
        "poisson": rng.poisson(np.exp(f)),
        "gamma": rng.gamma(3, np.exp(f) / 3),
    }


# mgcv's gam(y ~ s(a) + s(b) + s(d) + s(g, bs = "re"), method = "REML") on additive(0, 1500): its linear predictors
# for additive(1, 8), and their standard errors.
MGCV = {
    "linear": (
        [0.088, -0.335, 1.762, -0.118, 0.543, 1.529, -0.815, 0.271],
        [0.063, 0.066, 0.061, 0.06, 0.064, 0.058, 0.056, 0.066],
    ),
    "logistic": (
        [0.242, -0.266, 1.704, 0.006, 0.56, 1.076, -0.887, 0.257],
        [0.23, 0.25, 0.233, 0.226, 0.233, 0.215, 0.206, 0.241],
    ),
    "poisson": (
        [0.317, -0.482, 1.625, -0.101, 0.513, 1.647, -0.923, 0.262],
        [0.092, 0.113, 0.077, 0.098, 0.105, 0.07, 0.105, 0.111],
    ),
    "gamma": (
        [0.245, -0.334, 1.604, -0.015, 0.521, 1.587, -0.695, 0.288],
        [0.072, 0.075, 0.07, 0.069, 0.073, 0.066, 0.064, 0.076],
    ),
}


@pytest.mark.parametrize("family", MGCV)
def test_predictions_are_within_a_standard_error_of_mgcvs(family):
    model = fitted(f"{family} ~ s(a) + s(b) + s(d) + s(g)", table(**additive(0, 1500)), family=family)
    scores, (theirs, errors) = (
        scored(model, table(**additive(1, 8)), include=["linear_predictor", "confidence"]),
        MGCV[family],
    )
    assert np.abs((scores.linear_predictor - theirs) / errors).max() < 1
    half_widths = np.diff(model.outcome.family.link.apply(scores.confidence)) / 2
    assert half_widths.mean() / 1.96 == approx(np.mean(errors), rel=0.2)
    assert model.describe()["importance"][-1] == {"term": "s(d)", "share": approx(0, abs=0.01)}


def error(model, columns):
    return np.mean((scored(model, table(**columns), include=["linear_predictor"]).linear_predictor - columns["f"]) ** 2)


@pytest.mark.parametrize("family", MGCV)
def test_passes_over_all_rows_give_what_one_fit_in_memory_does(family, monkeypatch):
    frame, later, formula = table(**additive(2, 6000)), additive(3, 1000), f"{family} ~ s(a) + s(b) + s(g) + d"
    whole = fitted(formula, frame, family=family)
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 1000)
    chunked = fitted(formula, frame, chunk_rows=700, family=family)
    assert error(chunked, later) == approx(error(whole, later), rel=0.25)
    assert chunked.expected_mspe == approx(whole.expected_mspe, rel=0.02)
    assert chunked.describe()["fit"]["rows_used"] == 6000


def interacting(seed, n):
    rng = np.random.default_rng(seed)
    (a, b, c), g = rng.uniform(-1, 1, (3, n)), rng.choice(["p", "q"], n)
    f = a + 2 * a * b + 4 * a * b * c + (g == "p") * c
    return {"a": a, "b": b, "c": c, "g": g, "f": f, "y": f + rng.normal(0, 0.3, n)}


@pytest.fixture(scope="module")
def joint():
    return fitted("y ~ s(a) + s(a, b) + s(c, g) + s(a, b, c)", table(**interacting(0, 700)))


def test_surfaces_and_a_kernel_find_what_curves_cannot(joint):
    frame, later = table(**interacting(0, 700)), interacting(1, 1000)
    curves, surfaces = (error(fitted(f"y ~ {terms}", frame), later) for terms in ("s(a) + s(c)", "s(a, b) + s(c, g)"))
    assert curves == approx(1.12, rel=0.2) and surfaces == approx(16 / 27, rel=0.2) and error(joint, later) < 0.03


def test_a_stored_model_predicts_the_same_row_by_row_and_its_contributions_add_up(joint):
    frame, stored = table(**interacting(2, 300)), Model.from_bytes(joint.to_bytes())
    scores = scored(joint, frame, include=["contributions", "leverage"])
    alone = [scored(stored, take(frame, slice(row, row + 1))).prediction[0] for row in range(300)]
    assert alone == approx(scores.prediction, abs=1e-10)
    assert list(scores.contributions) == ["Intercept", "s(a)", "s(a, b)", "s(c, g)", "s(a, b, c)"]
    assert sum(scores.contributions.values()) == approx(scores.prediction) and np.isnan(scores.leverage).all()
    assert len(joint.to_bytes()) < 60_000


def test_a_kernel_leaves_a_curve_its_own_effect(joint):
    ends = table(a=[-0.8, 0.8], b=[0, 0], c=[0, 0], g=["p", "p"])
    assert scored(joint, ends, include=["contributions"]).contributions["s(a)"] == approx([-0.8, 0.8], abs=0.2)


def test_the_inverse_and_the_residuals(joint):
    given = {"b": [0.5], "c": [0.5], "g": ["q"]}
    target = scored(joint, table(a=[0.25], **given)).prediction[0]
    (solution,) = solve(joint, target, "a", table(**given))
    assert solution["value"] == approx(0.25) and solution["lower"] < 0.25 < solution["upper"]
    assert solve(joint, 100, "a", table(**given)) == []
    frame = table(**interacting(0, 700))
    rows = residuals(joint, 0, frame)
    assert rows["fitted"] == approx(scored(joint, frame).prediction) and np.isnan(rows["leverage"]).all()
    assert (rows["residual"] ** 2).sum() == approx(joint.describe()["fit"]["unexplained_variation"])


def test_a_curve_is_flat_past_its_range_and_says_so():
    columns = additive(4, 300)
    scores = scored(fitted("linear ~ s(b)", table(**columns)), table(b=[columns["b"].max(), 5, 1e300]))
    assert np.ptp(scores.prediction) == 0 and scores.extrapolated.tolist() == [False, True, True]


def test_a_later_date_extrapolates_a_trend_but_not_a_curve_of_the_hour():
    frame = table(at=np.datetime64("2026-01-01T00") + np.arange(100), y=np.sin(np.arange(100)))
    later = table(at=[np.datetime64("2027-01-01T05")])
    flags = [scored(fitted(f"y ~ s({x})", frame), later).extrapolated[0] for x in ("at", "hour(at)")]
    assert flags == [True, False]


def test_gaps_and_new_levels_are_refused_unless_they_are_learnt_and_pooled():
    columns = additive(5, 1500)
    columns["a"][:200], columns["linear"][:200] = np.nan, columns["linear"][:200] + 5
    rows = table(a=[np.nan, 0.5, 0.5], g=["g0", "new", "g0"])
    strict = scored(fitted("linear ~ s(a) + s(g)", table(**columns)), rows)
    assert [each["column"] for each in strict.errors] == ["a", "g"]
    model = fitted("linear ~ s(a) + s(g)", table(**columns), missing="learn", unseen="pool")
    scores = scored(model, rows, include=["contributions"])
    assert scores.prediction == approx([5 + 1 / 3 + 0.5, 1 / 3, 1 / 3 + 0.5], abs=0.25)
    assert scores.contributions["s(g)"][1] == 0 and scores.filled == {0: ["a"], 1: ["g"]}
    assert (scores.upper - scores.lower)[1] > 1.05 * (scores.upper - scores.lower)[2]


def test_a_value_outside_a_functions_domain_is_no_gap():
    model = fitted("linear ~ s(1 / (a - 0.5))", table(**additive(6, 200)), missing="learn")
    assert scored(model, table(a=[0.5, 0.6])).bad.tolist() == [True, False]


def test_plain_terms_offsets_and_weights_stand_beside_smooths():
    rng, columns = np.random.default_rng(7), additive(7, 3000)
    years = rng.uniform(0.2, 5, 3000)
    counts = rng.poisson(years * np.exp(columns["f"] + columns["d"]))
    frame = table(**columns, years=years, counts=counts, rate=counts / years, twice=2 * columns["d"])
    by_offset = fitted("counts ~ s(a) + s(b) + s(g) + d + twice + offset(log(years))", frame, family="poisson")
    by_weight = fitted("rate ~ s(a) + s(b) + s(g) + d", frame, family="poisson", weights="years")
    assert coefficients(by_offset) == approx(coefficients(by_weight), abs=0.005)
    assert coefficients(by_offset)["d"] == approx(1, abs=0.05) and by_offset.describe()["aliased"] == ["twice"]
    assert set(coefficients(by_offset, "p_value").values()) == {None}


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-60), (0, 1e60)])
def test_units_do_not_matter(shift, scale):
    columns = additive(8, 400)
    moved = table(**columns | {name: columns[name] * scale + shift for name in ("a", "linear")})
    plain, other = (fitted("linear ~ s(a) + s(b, g)", frame) for frame in (table(**columns), moved))
    assert (scored(other, moved).prediction - shift) / scale == approx(
        scored(plain, table(**columns)).prediction, abs=0.01
    )


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ s(x) + s(one) + s(one, g)", "y ~ 0 + s(x, g, one)", "one ~ s(x)"])
@pytest.mark.parametrize("n", [2, 3, 12])
def test_tiny_tables_and_constants_fit(formula, n):
    frame = table(x=np.arange(n), y=np.arange(n) * 2.5, one=np.full(n, 3), g=np.resize(["p", "q"], n))
    assert np.isfinite(scored(fitted(formula, frame), frame).prediction).all()


def test_noise_is_called_no_better_than_the_mean():
    assert "no_better_than_mean" in warnings(fitted("linear ~ s(d)", table(**additive(9, 400))))


def test_smooths_shrink_to_the_limit_on_columns_and_then_refuse():
    frame, options = table(**interacting(3, 400)), FitOptions(formula="y ~ s(a, b) + s(b, c) + s(a, b, c)")
    model = fit(options, fields_of(frame), FrameRows(frame), Settings(max_design_columns=80))
    assert len(model.predictor.smooths.kernels[0].weights) < 80 and model.expected_mspe < 0.6
    with pytest.raises(Invalid, match="AFTERCAST_MAX_DESIGN_COLUMNS"):
        fit(options, fields_of(frame), FrameRows(frame), Settings(max_design_columns=12))


def test_cross_validation_fits_each_folds_smooths():
    frame = table(**additive(10, 600))
    candidates = [FitOptions(formula=f"linear ~ {terms}") for terms in ("a + b + g", "s(a) + s(b) + s(g)")]
    best, other = cross_validate(candidates, fields_of(frame), FrameRows(frame), 5, 0, SETTINGS).comparison.ranking()
    assert best["candidate"] == candidates[1].formula
    assert (best["metrics"]["mspe"], other["metrics"]["mspe"]) == approx((0.27, 0.45), rel=0.15)


@pytest.mark.parametrize(
    ("terms", "options", "mention"),
    [
        ("s(a):g", {}, "write s(a, b)"),
        ("log(s(a))", {}, "inside a function"),
        ("s(s(a))", {}, "inside a function"),
        ("s(a, a)", {}, "different"),
        ("s(a, k = 1)", {}, "2 or more"),
        ("s(a, by = g)", {}, "s(a, b, ...)"),
        ("s(poly(a, 2))", {}, "s(x)"),
        ("s(a, b) + s(b, a)", {}, "already has s(a, b)"),
        ("s(linear)", {}, "response"),
        ("s(a)", {"penalty": "lasso"}, "penalty"),
    ],
)
def test_a_smooth_that_means_nothing_is_refused(terms, options, mention):
    assert mention in fit_error(f"linear ~ {terms}", table(**additive(0, 30)), **options).detail
