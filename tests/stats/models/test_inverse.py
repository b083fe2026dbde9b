import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from app.errors import Invalid
from app.schemas.fits import FitOptions
from app.stats.models.from_coefficients import known_equation
from app.stats.models.inverse import solve
from tests.stats.tables import SETTINGS, fitted, scored, table, world

FORMULAS = ["y ~ z + x", "y ~ log(z) * a", "y ~ poly(z, 3) + x", "y ~ ns(z, 4)", "log(w) ~ I(1/z)", "won ~ z * x"]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.sampled_from(FORMULAS), st.floats(0.05, 8))
def test_inverse_then_forward_gives_the_target(seed, formula, z):
    model = fitted(formula, table(**world(seed)))

    def at(z):
        return scored(model, table(z=[z], x=[0.5], a=["q"]))

    target = at(z).prediction[0]
    solutions = solve(model, target, "z", table(x=[0.5], a=["q"]))
    found = [solution["value"] for solution in solutions]
    assert found == sorted(set(found)) and approx(z) in found
    for solution in solutions:
        assert at(solution["value"]).prediction[0] == approx(target)
        for bound in {solution["lower"], solution["upper"]} - {None}:
            assert approx(target) in (at(bound).lower[0], at(bound).upper[0])


@pytest.mark.parametrize(
    ("term", "slope", "target", "expected"),
    [
        ("x", 1e-20, 6, [1e20]),
        ("x", 0, 5, []),
        ("I(x^2)", 1, 9, [-2, 2]),
        ("I(x^2)", 1, 4, []),
        ("I((x - 1.1)^2)", 1, 5, [1.1]),
        ("I((x - 1e6) * (x - 1000001))", 1, 5, [1e6, 1_000_001]),
        ("I(1/x)", 1, 5, []),
        ("I(1/(x - 0.7))", 1, 3, [0.2]),
        ("I(x > 2)", 1, 5.5, []),
        ("sqrt(x)", 1, 5, [0]),
        ("exp(x)", 1, 5, []),
        ("log(x)", 1, -45, [np.exp(-50)]),
    ],
)
def test_every_root_is_found_and_nothing_else(term, slope, target, expected):
    model = known_equation(FitOptions(formula=f"y ~ {term}"), {"Intercept": 5, term: slope}, SETTINGS)
    assert [solution["value"] for solution in solve(model, target, "x", {})] == approx(expected, rel=1e-9, abs=0)


def test_each_arm_of_a_parabola_has_its_own_bounds():
    data = world(0)
    model = fitted("y ~ x + I(x^2)", table(x=data["x"], y=data["x"] ** 2 + data["z"] / 10))
    left, right = solve(model, 2, "x", {})
    assert left["lower"] < left["value"] < left["upper"] < 0 < right["lower"] < right["value"] < right["upper"]
    assert [solution["extrapolated"] for solution in (left, *solve(model, 100, "x", {}))] == [False, True, True]


def test_bounds_have_no_end_where_the_slope_could_be_zero():
    model = fitted("y ~ x", table(x=[1, 2, 3, 4, 5], y=[2, 9, 1, 7, 5]))
    for target in (5, 500):
        (solution,) = solve(model, target, "x", {})
        assert (solution["lower"], solution["upper"]) == (None, None)


@pytest.mark.parametrize(
    ("target", "solve_for", "level", "words"),
    [(0.5, "a", "q", "'z'"), (0.5, "z", "s", "'p', 'q', 'r'"), (2, "z", "q", "probability")],
)
def test_an_inverse_that_cannot_be_asked_is_refused(target, solve_for, level, words):
    with pytest.raises(Invalid, match=words):
        solve(fitted("won ~ z + a", table(**world(0))), target, solve_for, table(a=[level]))
