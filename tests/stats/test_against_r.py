"""R's notation and R's `glm`, against the numbers that `r/reference.R` got from R."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from app.stats.inference.influence import residuals
from app.stats.models.model import Model
from tests.stats.tables import coefficients, fit_error, fitted, scored, table, values

FOLDER = Path(__file__).parent / "r"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
NAMES, *ROWS = csv.reader((FOLDER / "table.csv").read_text().splitlines())
FRAME = table(
    **{
        name: np.array([cell or None for cell in cells], object if name in ("g", "h", "t") else float)
        for name, cells in zip(NAMES, zip(*ROWS, strict=True), strict=True)
    }
)


@pytest.mark.parametrize("formula", EXPECTED["lm"])
def test_a_formula_means_what_it_does_in_r(formula):
    theirs, model = EXPECTED["lm"][formula], Model.from_bytes(fitted(formula, FRAME, chunk_rows=32).to_bytes())
    assert [model.describe()["fit"]["rows_used"]] == theirs["rows"]
    assert values(model) == approx(theirs["estimates"], rel=1e-8)
    assert values(model, "std_error") == approx(theirs["errors"], rel=1e-8)
    rows, predictions = residuals(model, 0, FRAME), scored(model, FRAME).prediction
    assert np.flatnonzero(~np.isnan(predictions)).tolist() == rows["row"].tolist()
    assert predictions[~np.isnan(predictions)] == approx(rows["fitted"])


@pytest.mark.parametrize("case", EXPECTED["glm"])
def test_a_generalised_linear_model_is_rs(case):
    theirs, (family, weights, formula) = EXPECTED["glm"][case], case.split(";")
    options = {"family": family, "weights": weights or None, "power": 1.3 if family == "tweedie" else None}
    model = fitted(formula, FRAME, chunk_rows=32, **options)
    for ours, name in ("estimate", "estimates"), ("std_error", "errors"):
        assert values(model, ours) == approx(theirs[name], rel=2e-6)
    assert values(model, "p_value") == approx(theirs["p_values"], rel=1e-4, abs=0)
    assert values(fitted(formula, FRAME, robust=True, **options), "std_error") == approx(theirs["robust"], rel=2e-6)
    fit, rows = model.describe()["fit"], residuals(model, 0, FRAME)
    figures = np.array([[fit["deviance"], fit["null_deviance"], fit["aic"]], theirs["figures"]], float)
    np.testing.assert_allclose(*figures, rtol=1e-9)
    assert [rows[name][0] for name in ("fitted", "leverage", "cooks_distance")] == approx(theirs["first_row"], rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ cut(z, c(-Inf, 2.5, Inf))", ["cut(z, c(-Inf, 2.5, Inf))[(2.5,Inf]]"]),
        ("y ~ cut(z, c(1, 5, 9), right = FALSE, include.lowest = TRUE)", ["[[5,9]]"]),
        ('y ~ cut(z, c(0, 5, 9), labels = c("low", "high"))', ["[high]"]),
        ('y ~ relevel(g, "b")', ['relevel(g, "b")[a]', "[c]"]),
        ("y ~ relevel(C(k), 8)", ["[4]", "[6]"]),
        ('y ~ I(g %in% c("a", "b"))', ['I(g %in% c("a", "b"))[true]']),
    ],
)
def test_terms_are_named_by_their_levels(formula, terms):
    names = list(coefficients(fitted(formula, FRAME)))[1:]
    assert all(name.endswith(term) for name, term in zip(names, terms, strict=True))


@pytest.mark.parametrize(
    ("terms", "naming"),
    [
        ("x / z", "I(x/z)"),
        ("x / 2", "I(x/2)"),
        ('g %in% c("a")', 'I(g %in% c("a"))'),
        ("I(g %in% c(1, 2))", "for text"),
        ("I(x %in% z)", "for numbers"),
        ('I(g %in% c("a", "d"))', "No training row has 'd'"),
        ("c(x)", "lists constants"),
        ("cut(z, 4)", "two or more different breaks"),
        ("cut(z, c(0, 5, 5, 9))", "two or more different breaks"),
        ('cut(z, c(0, 5, 9), labels = "low")', "`labels`"),
        ("cut(z, c(2, 5, 9))", "within its breaks"),
        ("cut(z, 0:100000)", "breaks"),
        ("log(cut(z, c(0, 9)))", "inside a function"),
        ('relevel(g, "d")', "No training row has 'd'"),
        ('relevel(x, "1")', "factor(k)"),
        ('ifelse(x > 0, "a", 1)', "both numbers or both text"),
        ("ifelse(x > 0, 1)", "ifelse(condition, yes, no)"),
        ("pmax(x, g)", "g is text"),
        ("pmax(x, na = TRUE)", "na.rm"),
        ("ns(z, 3, knots = 5)", "ns(x, df)"),
        ("ns(z, knots = c(5, 50))", "strictly between 1 and 9"),
        ("x:offset(z)", "can't be crossed"),
        ("I(offset(z))", "term of its own"),
        ("0 + offset(z)", "nothing to fit"),
    ],
)
def test_misused_notation_says_what_to_write(terms, naming):
    assert naming in fit_error(f"y ~ {terms}", FRAME).detail
