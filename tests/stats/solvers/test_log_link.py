import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from app.schemas.fits import FitOptions
from app.stats.design.chunks import FrameRows
from app.stats.models.from_coefficients import known_equation
from app.stats.models.inverse import solve
from app.stats.selection.cross_validation import cross_validate
from tests.stats.tables import SETTINGS, fields_of, fit_error, fitted, scored, table, values, warnings

THEIRS = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}
FORMULA = "y ~ x + z + offset(log(years))"


def claims(family, seed, n):
    rng = np.random.default_rng(seed)
    x, z, years = rng.normal(size=n), rng.normal(50, 2, n), rng.uniform(0.2, 3, n)
    mean = years * np.exp(0.5 + 0.4 * x - 0.05 * (z - 50))
    y = {
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(2, mean / 2),
        "tweedie": rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2),
    }
    return {"x": x, "z": z, "years": years, "g": np.resize(["a", "b", "c"], n), "y": y[family]}


@pytest.mark.parametrize("family", THEIRS)
@pytest.mark.parametrize("n", [300, 90_000])
def test_a_fit_is_that_of_statsmodels(family, n):
    columns = claims(family, 0, n)
    design = sm.add_constant(np.column_stack([columns["x"], columns["z"]]))
    theirs = sm.GLM(columns["y"], design, THEIRS[family], offset=np.log(columns["years"])).fit(tol=1e-12, rtol=1e-13)
    model = fitted(FORMULA, table(**columns), family=family)
    assert values(model) == approx(theirs.params, rel=1e-6)
    assert values(model, "std_error") == approx(theirs.bse, rel=1e-6)
    fit = model.describe()["fit"]
    assert [fit["deviance"], fit["dispersion"]] == approx([theirs.deviance, theirs.pearson_chi2 / (n - 3)])
    assert not warnings(model)


@pytest.mark.parametrize("family", THEIRS)
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_units_of_the_response_and_the_weights_move_only_the_intercept(family, unit):
    columns = claims(family, 1, 200)
    usual = values(fitted(FORMULA, table(**columns), family=family))
    scaled = table(**columns | {"y": columns["y"] * unit, "w": np.full(200, 1 / unit)})
    assert values(fitted(FORMULA, scaled, family=family, weights="w")) == approx([usual[0] + np.log(unit), *usual[1:]])


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_with_only_zeros_gets_a_small_mean_and_leaves_the_others_alone(family, level):
    columns = claims(family, 2, 300)
    empty = columns["g"] == level
    columns["y"] = np.where(empty, 0, columns["y"])
    model = fitted("y ~ g", table(**columns), family=family)
    scores = scored(model, table(**columns))
    assert model.describe()["method"] == "firth" and "Every outcome is 0" in warnings(model)["separation"]
    assert 0 < scores.prediction[empty].max() <= 0.005 + 1e-9 and max(values(model, "std_error")) < 3
    assert scores.prediction[~empty].sum() == approx(columns["y"].sum(), rel=0.01)
    assert (scores.lower[empty] == 0).all() and np.isfinite(model.expected_mspe)


@pytest.mark.parametrize(
    ("family", "y", "formula", "options", "naming"),
    [
        ("poisson", [1, -2, 3], "y ~ x", {}, "is -2, and that of a poisson model can't be negative"),
        ("gamma", [1, 0, 3], "y ~ x", {}, "use tweedie"),
        ("tweedie", [0, 0, 0], "y ~ x", {}, "0 in every training row"),
        ("gamma", [1, 2, 3], "log(y) ~ x", {}, "Take log() away"),
        ("poisson", [1, 2, 3], "y ~ x", {"power": 1.5}, "`power` is for tweedie"),
        ("poisson", ["a", "b", "a"], "y ~ x", {}, "predicts numbers"),
        ("poisson", [1, 2, 3], "y ~ offset(log(x))", {}, "log(x) has no finite value"),
    ],
)
def test_what_a_family_cannot_fit_is_explained(family, y, formula, options, naming):
    assert naming in fit_error(formula, table(x=[0, 1, 2], y=y), family=family, **options).detail


def test_counts_that_vary_too_much_are_warned_of():
    columns = claims("poisson", 3, 500)
    frame = table(**columns | {"y": 3 * columns["y"]})
    assert "overdispersed" in warnings(fitted(FORMULA, frame, family="poisson"))
    assert "overdispersed" not in warnings(fitted(FORMULA, frame, family="poisson", robust=True))


@pytest.mark.parametrize("family", THEIRS)
@pytest.mark.parametrize("interval", ["model", "conformal"])
def test_intervals_cover_and_stay_within_the_family(family, interval):
    model, later = fitted(FORMULA, table(**claims(family, 4, 4000)), family=family), claims(family, 5, 9000)
    scores = scored(model, table(**later), interval=interval)
    assert ((scores.lower >= 0) & (scores.lower <= scores.prediction) & (scores.prediction <= scores.upper)).all()
    inside = ((scores.lower <= later["y"]) & (later["y"] <= scores.upper))[np.argsort(scores.prediction)]
    assert all(0.93 < third.mean() < 0.995 for third in np.split(inside, 3))


def test_contributions_and_the_inverse_allow_for_the_offset():
    model = fitted(FORMULA, table(**claims("gamma", 6, 500)), family="gamma")
    scores = scored(model, table(x=[1], z=[50], years=[2]), include=["contributions"])
    assert scores.contributions["offset(log(years))"] == approx([np.log(2)])
    assert np.exp(sum(scores.contributions.values())) == approx(scores.prediction)
    (found,) = solve(model, float(scores.prediction[0]), "years", table(x=[1], z=[50], years=[0]))
    assert found["value"] == approx(2) and found["lower"] < 2 < found["upper"]


def test_a_known_equation_has_a_log_link_and_an_offset():
    options = FitOptions(formula="claims ~ x + offset(log(years))", family="poisson")
    model = known_equation(options, {"Intercept": -1, "x": 0.5}, SETTINGS)
    assert model.describe()["equation"] == "log(claims) = -1 + 0.5 × x + log(years)"
    scores = scored(model, table(x=[2, 4], years=[3, 1]))
    assert scores.prediction == approx([3, np.e]) and np.isnan([scores.lower, scores.upper]).all()


def test_cross_validation_leaving_one_out_is_that_of_statsmodels():
    columns = claims("poisson", 7, 30)
    frame, design, offset = table(**columns), sm.add_constant(columns["x"]), np.log(columns["years"])
    errors = []
    for row, others in enumerate(~np.eye(30, dtype=bool)):
        theirs = sm.GLM(columns["y"][others], design[others], THEIRS["poisson"], offset=offset[others]).fit()
        errors.append(columns["y"][row] - np.exp(design[row] @ theirs.params + offset[row]))
    options = FitOptions(formula="y ~ x + offset(log(years))", family="poisson")
    (ranked,) = cross_validate([options], fields_of(frame), FrameRows(frame), 30, 0, SETTINGS).comparison.ranking()
    assert ranked["metrics"]["mspe"] == approx(np.mean(np.square(errors)))
