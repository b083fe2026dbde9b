import json

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from app.stats.inference.effects import effects
from tests.stats.smooths.test_smooths import additive
from tests.stats.tables import fitted, scored, table, world


def by_term(model):
    return {effect["term"]: effect for effect in json.loads(json.dumps(effects(model), allow_nan=False))}


def test_a_curves_band_holds_the_truth_and_its_points_are_its_contributions():
    columns = additive(0, 2000)
    model = fitted("linear ~ s(g) + s(a) + s(b)", table(**columns))
    found = by_term(model)
    assert [(term, effect["kind"]) for term, effect in found.items()] == [
        ("s(a)", "curve"),
        ("s(g)", "levels"),
        ("s(b)", "curve"),
    ]
    x, effect, lower, upper = (np.array(found["s(a)"][key]) for key in ("x", "effect", "lower", "upper"))
    truth = np.sin(2 * np.pi * x) - np.sin(2 * np.pi * columns["a"]).mean()
    assert np.mean((lower < truth) & (truth < upper)) > 0.85 and np.median(upper - lower) < 0.2
    rows = table(a=x, b=x, g=["g1"] * len(x))
    assert scored(model, rows, include=["contributions"]).contributions["s(a)"] == approx(effect)
    assert sum(each["share"] for each in found.values()) == approx(1) and found["s(a)"]["share"] == approx(
        0.7, abs=0.05
    )


def test_plain_terms_have_the_bands_of_least_squares():
    columns = world(1)
    found = by_term(fitted("y ~ x + a + x:z + x:z:w", table(**columns)))
    x, z, a = columns["x"], columns["z"], columns["a"]
    design = np.column_stack([np.ones(len(x)), x, a == "q", a == "r", x * z, x * z * columns["w"]])
    reference = sm.OLS(columns["y"], design).fit()
    assert found["a"]["x"] == ["p", "q", "r"] and found["a"]["upper"] == approx([0, *reference.conf_int()[2:4, 1]])
    assert found["x:z:w"]["kind"] == "joint"
    slope = np.array([0, 1, 0, 0, 1, np.sort(columns["w"])[(len(x) - 1) // 2]])
    slope[4:] *= np.sort(z)[(len(x) - 1) // 2]
    assert found["x"]["lower"][-1] == approx(reference.t_test(slope).conf_int()[0, 0] * np.ptp(x) / 2)


def test_a_term_of_an_interaction_is_drawn_at_the_median_of_the_other_input():
    rng = np.random.default_rng(0)
    year, size, noise = rng.uniform(2000, 2020, 301), rng.uniform(50, 90, 301), rng.normal(size=301)
    x, z, late = year - np.median(year), size - np.median(size), np.arange(301) % 2
    y = 2 * x + 3 * z + x * z / 4 + late * (5 + x) + noise
    found = by_term(fitted("y ~ year*size + year*g", table(y=y, year=year, size=size, g=np.array(["p", "q"])[late])))
    reference = sm.OLS(y, np.column_stack([np.ones(301), x, z, x * z, late, late * x])).fit()
    lower, _ = reference.conf_int().T
    assert found["year"]["lower"][-1] == approx(lower[1] * np.ptp(x) / 2)
    assert found["size"]["lower"][-1] == approx(lower[2] * np.ptp(z) / 2)
    assert found["g"]["lower"] == approx([0, lower[4]])
    assert found["year:size"]["surface"][0][-1] == approx(reference.params[3] * x.min() * z.max())
    assert found["year:g"]["surface"][0] == approx([0, reference.params[5] * x.min()])


def test_nested_slopes_are_drawn_whole_and_their_levels_at_the_median():
    x, late = np.linspace(100, 110, 101), np.arange(101) % 2
    y = np.where(late, 7 + 3 * (x - 105), x - 105)
    found = by_term(fitted("y ~ g/x", table(y=y, x=x, g=np.array(["p", "q"])[late])))
    assert found["g"]["effect"] == approx([0, 7])
    assert [slopes[-1] for slopes in found["g:x"]["surface"]] == approx([5, 15])


def far_from_zero():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 1001))
    g = rng.choice(["p", "q", "r"], 1001)
    y = 2 * x + z + x * z + (g == "q") * (3 + z) + noise / 10
    return {"y": y, "x": x + 50, "z": z + 2000, "g": g.tolist(), "on": g == "q", "k": 5.0 + (g == "q")}


@pytest.mark.parametrize(
    ("terms", "term", "name"),
    [
        ("x*z*g", "x", "x"),
        ("x*z*g", "g", "g"),
        ("on*z", "on", "on"),
        ("x + z + I(x*z)", "x", "x"),
        ("g + z + I((g == 'q')*z)", "g", "g"),
        ("poly(x, 2)*log(z)", "poly(x, 2)", "x"),
        ("s(x) + z + x:z", "s(x)", "x"),
        ("s(g) + g:z", "s(g)", "g"),
        ("s(log(x)) + z + x:z", "s(log(x))", "x"),
        ("s(log(x)) + log(x):z", "s(log(x))", "x"),
        ("s(abs(x - 50)) + z + x:z", "s(abs(x - 50))", "x"),
        ("s(C(k)) + z + k:z", "s(C(k))", "k"),
        ("s(C(k)) + C(k):z", "s(C(k))", "k"),
        ("C(k) + z + k:z", "C(k)", "k"),
        ("relevel(g, 'r') + g:z", 'relevel(g, "r")', "g"),
    ],
)
def test_a_main_effect_is_how_predictions_change_at_the_values_that_it_names(terms, term, name):
    columns = far_from_zero()
    model = fitted(f"y ~ {terms}", table(**columns))
    effect = by_term(model)[term]
    typical = {"x": np.median(columns["x"]), "z": np.median(columns["z"]), "g": "p", "on": False, "k": 5.0}
    assert effect["at"] and effect["at"].items() <= typical.items()
    places = {"on": [False, True], "k": [5.0, 6.0]}.get(name, effect["x"])
    rows = table(**{each: [value] * len(places) for each, value in typical.items()} | {name: places})
    assert np.diff(effect["effect"]) == approx(np.diff(scored(model, rows).prediction), abs=1e-5)


@pytest.mark.parametrize("interaction", ["x:z", "I(x * z)"])
def test_main_effects_and_their_surface_add_up_to_the_predictions(interaction):
    model = fitted(f"y ~ x + z + {interaction}", table(**far_from_zero()))
    found = by_term(model)
    (surface,) = (effect for effect in found.values() if effect["kind"] == "surface")
    x, z = (own.ravel() for own in np.meshgrid(surface["x"], surface["y"], indexing="ij"))
    total = np.ravel(surface["surface"]) + np.interp(x, found["x"]["x"], found["x"]["effect"])
    total += np.interp(z, found["z"]["x"], found["z"]["effect"])
    assert np.ptp(scored(model, table(x=x, z=z)).prediction - total) < 1e-6
    assert np.polyfit(found["x"]["x"], found["x"]["effect"], 1)[0] == approx(2, abs=0.2)


def test_a_smooth_of_a_dates_part_is_drawn_with_an_interaction_of_that_part():
    rng = np.random.default_rng(0)
    days, z = np.arange(701), rng.normal(2000, 1, 701)
    at, y = np.datetime64("2026-01-05") + days, days % 7 * (z - 1998) + rng.normal(size=701) / 10
    model = fitted("y ~ s(weekday(at)) + weekday(at):z", table(y=y, at=at, z=z))
    monday_on = scored(model, table(at=at[:7], z=[np.median(z)] * 7)).prediction
    assert np.diff(by_term(model)["s(weekday(at))"]["effect"]) == approx(np.diff(monday_on), abs=1e-5)


@pytest.mark.parametrize(
    "terms", ["s(x, w) + x:z", "s(x, w) + x:w:z", "s(log(x), w) + x:z + w:z", "s(x/w) + x:w:z", "x + s(x, w) + x:w:z"]
)
def test_a_smooth_surface_is_drawn_with_the_interactions_of_its_inputs(terms):
    columns = far_from_zero() | {"w": np.random.default_rng(1).uniform(1, 2, 1001)}
    model = fitted(f"y ~ z + {terms}", table(**columns))
    found = by_term(model)
    (surface,) = (effect for term, effect in found.items() if term.startswith("s("))
    assert surface["inputs"] == ["x", "w"] and surface["at"] == {"z": np.median(columns["z"])}
    x, w = (own.ravel() for own in np.meshgrid(surface["x"], surface["y"], indexing="ij"))
    total = np.ravel(surface["surface"])
    if "x" in found:
        total += np.polyval(np.polyfit(found["x"]["x"], found["x"]["effect"], 1), x)
    assert np.ptp(scored(model, table(x=x, w=w, z=[surface["at"]["z"]] * len(x))).prediction - total) < 1e-5


@pytest.mark.parametrize("terms", ["C(k) + k:z", "s(C(k), log(x)) + k:z", "s(weekday(at), k) + k:z"])
def test_interactions_are_drawn_with_factors_dates_parts_and_missing_values(terms):
    columns = far_from_zero() | {"at": np.datetime64("2026-01-05") + np.arange(1001)}
    columns["k"][:50] = np.nan
    model = fitted(f"y ~ z + {terms}", table(**columns), missing="learn")
    found = by_term(model)
    effect = found[terms.partition(" +")[0]]
    drawn = effect["effect"] if "effect" in effect else effect["surface"][0] if "at" in terms else effect["surface"]
    drawn = np.reshape(drawn, (len(drawn), -1))[:, 0]
    x = effect["y"][0] if "log" in terms else 50
    rows = table(k=[5, 6, np.nan], z=[effect["at"]["z"]] * 3, x=[x] * 3, at=columns["at"][[0, 0, 0]])
    assert drawn[1] - drawn[0] == approx(np.diff(scored(model, rows).prediction)[0], abs=1e-4)
    assert np.isfinite(drawn.astype(float)).all()


def test_an_interaction_counts_towards_one_term_of_an_input():
    found = by_term(fitted("y ~ I(x^2) + x*z", table(**far_from_zero())))
    assert "at" in found["x"] and "at" not in found["I(x^2)"]


def test_times_booleans_gaps_and_surfaces_are_spelt_as_the_table_spells_them():
    columns = additive(2, 300) | {"at": np.datetime64("2026-01-01") + np.arange(300), "on": np.arange(300) % 2 == 0}
    columns["a"][:30] = np.nan
    found = by_term(
        fitted("linear ~ s(at) + s(on) + s(a, g) + s(a, b, d) + weekday(at) + b", table(**columns), missing="learn")
    )
    assert found["s(at)"]["x"][0] == "2026-01-01T00:00:00Z" and found["s(on)"]["x"] == [False, True]
    surface = found["s(a, g)"]
    assert surface["x"][-1] is None and np.shape(surface["surface"]) == (len(surface["x"]), 12)
    assert found["s(a, b, d)"]["inputs"] == ["a", "b", "d"] and found["weekday(at)"]["x"] == list("1234567")
    assert set(found["b"]["lower"]) == {None}


def shares(formula, **columns):
    return {each["term"]: each["share"] for each in fitted(formula, table(**columns)).describe()["importance"]}


def test_the_shares_of_a_balanced_table_are_its_sums_of_squares():
    year, month = (own.ravel() for own in np.meshgrid(np.arange(2000.0, 2016), np.arange(1.0, 13)))
    parts = {"year": 3 * (year - year.mean()), "month": month - month.mean()}
    parts["year:month"] = parts["year"] * parts["month"] / 10
    total = sum(part.var() for part in parts.values())
    found = shares("y ~ year*month", y=sum(parts.values()), year=year, month=month)
    assert found == approx({term: part.var() / total for term, part in parts.items()})


@pytest.mark.parametrize("terms", ["x*z", "x*z*w", "g*x + z", "g/x", "I(x^2) + x + I(x^3)", "x + z + I(x*z)"])
@pytest.mark.parametrize("levels", [3, 80])
def test_shares_do_not_depend_on_where_the_inputs_zeros_lie(terms, levels):
    rng = np.random.default_rng(0)
    x, z, w, noise = rng.normal(size=(4, 1000)) * 5
    z, codes = z + x / 2, rng.integers(levels, size=1000)
    others = {"y": x * (1 + codes % 3) + z + w + x * z / 5 + noise, "g": [f"g{code}" for code in codes]}
    moved = shares(f"y ~ {terms}", x=x + 2000, z=z - 70, w=w + 10, **others)
    assert moved == approx(shares(f"y ~ {terms}", x=x, z=z, w=w, **others), abs=1e-5)
