import numpy as np
import pytest

from app.stats.inference.row_order import errors_depend_on_neighbours, in_sampled_stretches
from tests.stats.selection.test_cross_validation import runs


def labels(rng, x):
    probability = 1 / (1 + np.exp(2 - x))
    return (rng.random(len(x)) < probability) - probability


INDEPENDENT = {
    "normal": lambda rng, x: rng.normal(size=len(x)),
    "heavy-tailed": lambda rng, x: rng.standard_t(2, len(x)),
    "uneven": lambda rng, x: np.exp(x / 2) * rng.normal(size=len(x)),
    "counts": lambda rng, x: rng.poisson(np.exp(x - 1)) - np.exp(x - 1),
    "labels": labels,
}
DEPENDENT = {
    "runs": lambda rng, x: runs(rng, len(x)),
    "bad days": lambda rng, x: np.repeat(rng.normal(size=len(x) // 50), 50) + rng.normal(size=len(x)),
    "interleaved series": lambda rng, x: np.column_stack([runs(rng, len(x) // 5) for _ in range(5)]).ravel(),
}


def found(errors_of, tables, n=2000):
    """In how many tables that are sorted by an input."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=n))
    return sum(errors_depend_on_neighbours(rng.normal(size=n), errors_of(rng, x)) for _ in range(tables))


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_independent_errors_are_not_taken_for_dependent_in_a_table_sorted_by_an_input(kind):
    assert found(INDEPENDENT[kind], 200) <= 4


@pytest.mark.parametrize("kind", DEPENDENT)
def test_dependent_errors_are_found(kind):
    assert found(DEPENDENT[kind], 50) == 50


@pytest.mark.parametrize("count", [10, 50_000, 50_001, 3_000_000])
def test_the_sample_is_bounded_and_keeps_neighbours(count):
    chosen = in_sampled_stretches(np.arange(count), count)
    assert min(count, 25_000) <= chosen.sum() <= 55_000 and np.count_nonzero(np.diff(chosen)) < 30


@pytest.mark.parametrize("slope", [0, 0.2, 1, 3, 30])
def test_sorting_by_the_response_is_not_dependence(slope):
    x, errors = np.random.default_rng(1).normal(size=(2, 2000))
    order = np.argsort(slope * x + errors)
    assert not errors_depend_on_neighbours((slope * x + errors)[order], errors[order])


def test_a_series_that_only_grows_is_not_merely_sorted():
    t, total = np.arange(500), np.cumsum(np.exp(runs(np.random.default_rng(2), 500)))
    assert errors_depend_on_neighbours(total, total - np.polyval(np.polyfit(t, total, 1), t))
    assert errors_depend_on_neighbours(total, runs(np.random.default_rng(3), 500))
