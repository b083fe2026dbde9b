import numpy as np
import pytest

from tests.stats.tables import fitted, table, warnings

X, Z, NOISE = np.random.default_rng(0).normal(size=(3, 300))


@pytest.mark.parametrize(
    ("code", "columns", "words"),
    [
        ("too_few_rows", {"x": X[:8], "z": Z[:8], "y": 9 * X[:8] + NOISE[:8]}, "8 rows"),
        ("too_few_rows", {"x": X, "y": np.arange(300) < 3}, "3 rows have the rarer label"),
        ("aliased", {"x": X, "z": 2 * X, "y": X + NOISE}, "'z'"),
        ("collinearity", {"x": X, "z": X + Z / 20, "other": X**2, "y": X + NOISE}, ": 'x', 'z' ("),
        ("influential_row", {"x": [*X, 40], "y": [*(X + NOISE), 0]}, "Row 300"),
        ("influential_row", {"x": [*X, 0], "y": [*(9 * X + NOISE), 60]}, "Row 300"),
        ("uneven_variance", {"x": X, "z": Z, "y": 9 * X + NOISE * np.exp(Z / 2)}, "`weights`"),
        ("uneven_variance", {"x": X, "y": 9 * X + NOISE * X}, "`weights`"),
        ("no_better_than_mean", {"x": X, "z": Z, "y": NOISE}, "mean"),
        ("no_better_than_mean", {"x": X, "z": Z, "y": NOISE > 0}, "mean"),
    ],
)
def test_a_doubtful_fit_says_why(code, columns, words):
    assert words in warnings(fitted("y ~ .", table(**columns)))[code]


@pytest.mark.parametrize("n", [100, 5000])
def test_sound_fits_have_no_warnings(n):
    rng, warned = np.random.default_rng(1), 0
    for _ in range(20):
        x, z, noise = rng.normal(size=(3, n))
        year, w, g = rng.uniform(1990, 2020, n), rng.uniform(0.1, 9, n), rng.choice(["a", "b", "c"], n)
        frame = table(x=x, z=z, g=g, year=year, w=w, y=x + noise, uneven=x + noise / w**0.5, won=x + noise > 0)
        frame |= table(exact=0.1 + 3 * x)
        models = [fitted(formula, frame) for formula in ("y ~ x * g + year + I(year^2)", "won ~ x + z", "exact ~ x")]
        warned += sum(bool(warnings(model)) for model in (*models, fitted("uneven ~ x", frame, weights="w")))
    assert warned <= 1


def test_a_fit_of_the_log_is_judged_in_the_columns_units():
    size = np.exp(0.8 * X)
    frame = table(x=size, y=size**1.5 * np.exp(NOISE / 5), cost=size * np.exp(NOISE))
    assert "times the mean's" in warnings(fitted("log(y) ~ x", frame))["no_better_than_mean"]
    assert not warnings(fitted("log(y) ~ log(x)", frame))
    slope, intercept = np.polyfit(np.log(size), np.log(size) + NOISE, 1)
    share = np.sum(np.exp(intercept) * size**slope) / np.sum(size * np.exp(NOISE))
    assert f"{share:.0%} of the total" in warnings(fitted("log(cost) ~ log(x)", frame))["biased_total"]


def test_no_warning_advises_a_log():
    assert "log" not in warnings(fitted("y ~ x", table(x=X, y=9 * X + NOISE * X)))["uneven_variance"]


def test_dropping_over_a_tenth_of_the_rows_names_the_columns():
    def gappy(count):
        z = np.where(np.arange(300) < count, np.nan, Z)
        return warnings(fitted("y ~ x + z", table(x=X, z=z, y=X + NOISE), 70))

    assert not gappy(30)
    assert "31 of 300 rows (10%) were dropped: 'z' is missing in 31." in gappy(31)["rows_dropped"]


def test_a_table_sorted_by_its_response_has_no_dependent_errors():
    order = np.argsort(X + NOISE)
    assert not warnings(fitted("y ~ x", table(x=X[order], y=(X + NOISE)[order])))
