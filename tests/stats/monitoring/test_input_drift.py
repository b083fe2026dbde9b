import msgspec
import numpy as np
import pytest
from pytest import approx
from scipy import stats

from app.columns import Column
from app.stats.monitoring.input_drift import Bins, _g_test, bins_of, counts_in, shift_of

pytestmark = pytest.mark.filterwarnings("error")


def numbers(values):
    return Column("number", np.asarray(values, float))


def texts(codes):
    return Column.of_text(map(str, codes))


def shift(training, recent):
    bins = msgspec.msgpack.decode(msgspec.msgpack.encode(bins_of(training)), type=Bins)
    return shift_of(bins, counts_in(bins, recent))


def test_the_index_is_the_textbooks_over_training_deciles():
    rng = np.random.default_rng(0)
    p = np.diff(stats.norm.cdf(stats.norm.ppf(np.linspace(0, 1, 11)), loc=0.6))
    index, shifted = shift(numbers(rng.normal(size=100_000)), numbers(rng.normal(0.6, 1, 100_000)))
    assert (index, shifted) == (approx((p - 0.1) @ np.log(p / 0.1), rel=0.03), True)


def test_chance_is_scipys_g_test():
    table = np.array([[40.0, 50, 10], [9, 2, 0]])
    assert _g_test(table) == approx(stats.chi2_contingency(table, lambda_="log-likelihood").pvalue)


def test_a_trivial_shift_in_many_rows_is_not_flagged():
    rng = np.random.default_rng(1)
    assert not shift(numbers(rng.normal(size=50_000)), numbers(rng.normal(0.1, 1, 50_000)))[1]


@pytest.mark.parametrize(("training", "recent"), [(1000, 1), (1000, 10), (1000, 50), (12, 5000), (40, 5000)])
def test_few_rows_on_either_side_are_not_flagged_by_chance(training, recent):
    rng = np.random.default_rng(2)
    flags = [shift(numbers(rng.normal(size=training)), numbers(rng.normal(size=recent)))[1] for _ in range(300)]
    assert sum(flags) <= 1


@pytest.mark.parametrize("common", [0, 1])
def test_a_rare_flag_that_becomes_common_is_a_shift(common):
    training = Column("boolean", np.repeat([common, 1.0 - common], [980, 20]))
    assert shift(training, training) == (approx(0), False)
    assert shift(training, Column("boolean", np.repeat([0.0, 1.0], 200)))[1]


def test_a_constant_shifts_when_it_moves_either_way():
    assert [shift(numbers([5] * 99), numbers([value] * 99))[1] for value in (4, 5, 6)] == [True, False, True]


def test_levels_are_matched_by_name_and_unseen_ones_have_a_bin():
    bins = bins_of(Column.of_text(["a", "a", "b", None]))
    assert bins.counts == [2, 1, 0]
    assert counts_in(bins, Column.of_text(["new", "b", None, "b", "other"])).tolist() == [0, 2, 2, 1]
    assert shift(texts("ab" * 100), texts("abc" * 100))[1]


def test_a_thousand_levels_shift_only_when_their_shares_do():
    rng = np.random.default_rng(3)
    training = texts(rng.integers(0, 1000, 20_000))
    assert not shift(training, texts(rng.integers(0, 1000, 2000)))[1]
    assert shift(training, texts(rng.integers(0, 5, 2000)))[1]


def test_counts_add_across_chunks_and_end_with_what_is_missing():
    column = numbers([*range(100), np.nan])
    bins = bins_of(column)
    assert (counts_in(bins, column[:37]) + counts_in(bins, column[37:])).tolist() == [*[10] * 10, 1]
    assert (bins.counts, bins.missing) == ([10] * 10, 1)
    assert shift(column, column[:0]) == shift(column[:0], column) == (None, False)
    assert shift(column, numbers([np.nan] * 20))[1]
