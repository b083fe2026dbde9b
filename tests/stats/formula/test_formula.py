import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.interpolate import CubicSpline

from app.columns import Field, take
from app.errors import Invalid
from app.schemas.fits import FitOptions
from app.stats.formula import fit_transforms, functions
from app.stats.models.fitting import check_fit
from app.stats.models.model import Model
from tests.stats.tables import SETTINGS, coefficients, fit_error, fitted, scored, table, values, world

DATA = world(0)
FRAME = table(**{name: DATA[name] for name in "xzaby"}, t=DATA["won"], k=np.resize([10, 2, 2, 9], 120))


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("x * z", "Intercept x z x:z"),
        ("z:x + x", "Intercept x z:x"),
        ("(x + z + b)^2 - x:b", "Intercept x z b[v] x:z z:b[v]"),
        (". - a - k - z", "Intercept x b[v] t[true]"),
        ("a * b", "Intercept a[q] a[r] b[v] a[q]:b[v] a[r]:b[v]"),
        ("b + b:a", "Intercept b[v] b[u]:a[q] b[v]:a[q] b[u]:a[r] b[v]:a[r]"),
        ("b:x", "Intercept b[u]:x b[v]:x"),
        ("x + b:x", "Intercept x x:b[v]"),
        ("0 + x + b + a", "x b[u] b[v] a[q] a[r]"),
        ("b - 1", "b[u] b[v]"),
        ("-1 + t + 1", "Intercept t[true]"),
        ("0 + b:z + x:t + b:t", "b[u]:z b[v]:z x:t[false] x:t[true] b[v]:t[true]"),
        ("C(k)", "Intercept C(k)[9] C(k)[10]"),
        ("I( x ^ 2 ) + log(z) + I(x / z)", "Intercept I(x^2) log(z) I(x/z)"),
        ("X + x + `x`", "Intercept x"),
        ("1", "Intercept"),
    ],
)
def test_terms_are_expanded_ordered_and_coded_as_in_r(formula, terms):
    assert fitted(f"y ~ {formula}", FRAME).predictor.design.names == terms.split()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-x^2 + 2^-z * 3)", -(DATA["x"] ** 2) + 2 ** -DATA["z"] * 3),
        ("I(z^2^0.5 - x - 1)", DATA["z"] ** 2**0.5 - DATA["x"] - 1),
        ("I(x > 0 & z <= 1 | !t)", (DATA["x"] > 0) & (DATA["z"] <= 1) | ~DATA["won"]),
        ('I(x * (a != "q"))', DATA["x"] * (DATA["a"] != "q")),
        ("log1p(abs(x))", np.log1p(np.abs(DATA["x"]))),
        ("scale(log2(z))", (np.log(DATA["z"]) - np.log(DATA["z"]).mean()) / np.log(DATA["z"]).std(ddof=1)),
    ],
)
def test_arithmetic_follows_rs_precedence(term, expected):
    assert values(fitted(f"y ~ {term}", FRAME, 50)) == approx(np.polyfit(expected * 1.0, DATA["y"], 1)[::-1])


def test_poly_is_orthonormal_with_rising_leading_coefficients():
    q, r = np.linalg.qr(np.vander(DATA["z"], 5, increasing=True))
    assert values(fitted("y ~ poly(z, 4)", FRAME, 17))[1:] == approx((DATA["y"] @ q * np.sign(np.diag(r)))[1:])


def test_ns_spans_the_natural_splines_on_quantile_knots_and_is_straight_beyond_them():
    x, model = DATA["x"], fitted("y ~ ns(x, df = 4)", FRAME, 50)
    basis = CubicSpline(np.quantile(x, [0, 0.25, 0.5, 0.75, 1]), np.eye(5), bc_type="natural")
    beta = np.linalg.lstsq(basis(x), DATA["y"])[0]
    assert scored(model, FRAME).prediction == approx(basis(x) @ beta)
    ends, steps = np.array([x.min(), x.max()]), np.array([-5, 7])
    expected = basis(ends) @ beta + steps * (basis(ends, 1) @ beta)
    assert scored(model, table(x=ends + steps)).prediction == approx(expected)


@pytest.mark.parametrize("rounding", [1, 9])
def test_knots_are_exact_quantiles_when_the_rows_are_too_many_to_hold(monkeypatch, rounding):
    x = np.random.default_rng(1).lognormal(size=5000).round(rounding)
    frame = table(x=x, y=np.sin(x))
    whole = values(fitted("y ~ ns(x, 7)", frame))
    monkeypatch.setattr(fit_transforms, "_SKETCH_SIZE", 100)
    assert values(fitted("y ~ ns(x, 7)", frame, 700)) == approx(whole, rel=1e-10)


def test_transforms_learn_nothing_from_held_out_rows():
    formula = "y ~ scale(x) + ns(z, 3)"
    held = fitted(formula, FRAME, test_fraction=0.25, split="last")
    assert values(held) == approx(values(fitted(formula, take(FRAME, slice(90)))))


def test_parts_of_dates_agree_with_the_calendar():
    times = np.datetime64("1968-12-25T00:00") + np.arange(900) * np.timedelta64(1733, "m")
    y = [3 * t.year + 10 * (t.month == 2) + 5 * (t.isoweekday() == 7) + (t.hour == 23) for t in times.tolist()]
    found = coefficients(fitted("y ~ year(t) + month(t) + weekday(t) + hour(t)", table(t=times, y=y)))
    expected = {"year(t)": 3, "month(t)[2]": 10, "weekday(t)[7]": 5, "hour(t)[23]": 1}
    assert found == approx(dict.fromkeys(found, 0) | expected, abs=1e-9)
    assert values(fitted("y ~ t", table(t=np.array(["1970-01-02", "1970-01-04"], "M8[D]"), y=[7, 11]))) == [5, 2]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + x^2", "I(x^2)"),
        ("y ~ x + zz", "Did you mean z?"),
        ("y ~ x + lg(z)", "x + ⟨here⟩lg(z)"),
        ("y ~ x / z", "I(x/z)"),
        ("y ~", "ends"),
        ("x", "response ~ terms"),
        ("y ~ x z", "backticks"),
        ("y ~ log(a)", "a is text"),
        ("y ~ month(x)", "datetime"),
        ("y ~ poly(x, 1.5)", "whole number"),
        ("y ~ poly(k, 3)", "too few distinct values"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ x + log(y)", "also be an input"),
        ("exp(y) ~ x", "response must be"),
        ("y ~ 0", "nothing to fit"),
        ('y ~ I(a == "s")', "'p', 'q', 'r'"),
        ("y ~ log(x)", "above 0"),
        ("y ~ " + "(" * 33 + "x" + ")" * 33, "AFTERCAST_MAX_NESTING"),
        ("y ~ I(" + "x | x & x < x + x * (" * 30 + "x" + ")" * 31, "nested"),
        ("y ~ x" + " " * 50_000, "AFTERCAST_MAX_FORMULA_LENGTH"),
        ("y ~ poly(x, 50):poly(z, 50):k + ns(x, 2001)", "AFTERCAST_MAX_DESIGN_COLUMNS"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_the_cause(formula, words):
    assert words in fit_error(formula, FRAME).detail


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ Area (m2)", "write `Area (m2)`. At character 5"),
        ("sale price ~ log(area (M2)) + y", "write `sale price`, `Area (m2)`."),
        ("y ~ `sale price` + built-in", "write `built-in`."),
        ("y ~ owner's age", "write `owner's age`."),
        ("y ~ `Area (m2)` + nope", "There is no column 'nope'"),
    ],
)
def test_a_name_that_needs_backticks_is_suggested_with_them(formula, words):
    fields = [Field(name, "number") for name in ("y", "Area (m2)", "sale price", "built-in", "owner's age")]
    with pytest.raises(Invalid) as refusal:
        check_fit(FitOptions(formula=formula), fields, SETTINGS)
    assert words in refusal.value.detail


def test_formulas_at_the_limits_are_taken_and_explosive_ones_are_not_expanded():
    fields = [Field("y", "number"), *(Field(f"x{i}", "number") for i in range(1999))]
    for formula in (".", " + ".join(field.name for field in fields[1:]), "(" * 32 + "x1" + ")" * 32, "(x1 + x2)^1e9"):
        check_fit(FitOptions(formula=f"y ~ {formula}"), fields, SETTINGS)
    for formula in (".^40", ". + x1:x2", " * ".join(f"x{i}" for i in range(60))):
        with pytest.raises(Invalid, match="AFTERCAST_MAX_DESIGN_COLUMNS"):
            check_fit(FitOptions(formula=f"y ~ {formula}"), fields, SETTINGS)


def test_numbers_with_stray_text_are_refused_unless_they_are_called_categories():
    fields = [Field("y", "number"), Field("rooms", "text", stray=(60, "about 3"))]
    with pytest.raises(Invalid, match=r"row 60 holds 'about 3'.*C\(rooms\)"):
        check_fit(FitOptions(formula="y ~ ."), fields, SETTINGS)
    check_fit(FitOptions(formula="y ~ C(rooms)"), fields, SETTINGS)


LEAVES = st.sampled_from(["x", "z", "a", "t", "k", "0", "1", "2", ".", '"p"', "TRUE", "`", ""])
FUNCTIONS = st.sampled_from(["", "I", "log", "exp", "C", "scale", "year", "-", "!"])
SIGNS = st.sampled_from(["+", "-", "*", ":", "/", "^", "==", ">", "&", ","])
EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds("{}({})".format, FUNCTIONS, inner)
        | st.builds("{} {} {}".format, inner, SIGNS, inner)
        | st.builds("{}({}, 2)".format, st.sampled_from(["poly", "ns"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(EXPRESSIONS)
def test_any_formula_is_refused_or_gives_a_model_that_scores_its_own_rows(expression):
    try:
        model = fitted(f"y ~ {expression}", FRAME)
    except Invalid:
        return
    scores = scored(Model.from_bytes(model.to_bytes()), FRAME)
    assert scores.bad is None and not scores.extrapolated.any()


PIECES = st.sampled_from([*"xzy~()+-*:^.,`'\"\\ 019e", "I(", "log(", "poly(", "1e999", "%in%", "\0"]) | st.text(
    max_size=2
)


@settings(max_examples=600, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["", "y ~ "]), st.lists(PIECES, max_size=12))
def test_any_text_is_refused_or_fitted(start, pieces):
    try:
        model = fitted(start + "".join(pieces), FRAME)
    except Invalid as refusal:
        assert refusal.detail
    else:
        assert model.describe()["fit"]["rows_used"] > 0


def test_a_function_of_several_arguments_needs_only_its_row_of_the_table(monkeypatch):
    clip = functions.Function(np.clip, {"x": "number", "low": "number", "high": "number"})
    monkeypatch.setitem(functions.FUNCTIONS, "clip", clip)
    x = np.linspace(-3, 3, 30)
    frame = table(x=x, y=1 + 2 * np.clip(x, -1, 2))
    for call in "clip(x, -1, 2)", "clip(x, high = 2, low = -1)", "clip(x, high = 2, -1)":
        np.testing.assert_allclose(values(fitted(f"y ~ {call}", frame)), [1, 2])
    assert "Write clip(x, low, high)." in fit_error("y ~ clip(x, 1)", frame).detail
    assert "There is no argument" in fit_error("y ~ clip(x, low = 1, low = 2)", frame).detail
