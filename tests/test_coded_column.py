"""A coded column gives what a plain column of the same floats gives, however it is read."""

import pickle
from functools import partial

import numpy as np
import pytest

from app.coded_column import copy_rows, extremes
from app.columns import Column, Field
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.models.fitting import fit
from app.storage.packed_numbers import packed, unpacked

RNG = np.random.default_rng(0)
COUNT = 2001


@pytest.fixture(params=[RNG.normal(size=COUNT).round(6), 1e6 * RNG.integers(1_700_000_000, 1_800_000_000, COUNT)])
def numbers(request):
    return request.param


@pytest.fixture(params=[False, True])
def values(request, numbers):
    return np.where(request.param & (np.arange(COUNT) % 7 == 0), np.nan, numbers)


def coded(values):
    return unpacked(packed(values, np.isnan(values)), COUNT)


@pytest.mark.parametrize("rows", [slice(None), slice(5, 900), np.array([7, 3, 2000]), np.array([], np.int64)])
def test_any_rows_come_back_bit_for_bit(values, rows):
    out = np.empty(len(values[rows]))
    copy_rows(coded(values), rows, out)
    assert out.tobytes() == coded(values)[rows].values.tobytes() == values[rows].tobytes()


def test_the_extremes_are_those_of_the_floats(values):
    np.testing.assert_array_equal(extremes(coded(values)), (values.min(), values.max()))


def test_it_pickles_as_a_plain_column(values):
    column = pickle.loads(pickle.dumps(coded(values)))
    assert type(column) is Column
    assert column.values.tobytes() == values.tobytes()


class ChunkedRows:
    count = 3 * COUNT

    def __init__(self, table, column_of):
        self.table, self.column_of = table, column_of

    def map(self, function, columns, threaded=False):
        for first in range(0, self.count, COUNT):
            yield function(first, {name: self.column_of(self.table[name][first : first + COUNT]) for name in columns})


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ a + gappy"},
        {"formula": "y ~ a + gappy", "missing": "learn"},
        {"formula": "y ~ 0 + a + count", "weights": "count", "test_fraction": 0.2},
        {"formula": "won ~ a * C(count) + log(count)"},
        {"formula": "y ~ a + C(count)", "penalty": "lasso", "unseen": "pool"},
    ],
)
def test_a_fit_is_that_of_the_floats(options):
    rng = np.random.default_rng(1)
    a, b, noise = rng.normal(size=(3, ChunkedRows.count)).round(3) + 0.0
    table = {"a": a, "gappy": np.where(b > 2, np.nan, b), "count": 1.0 * rng.integers(1, 5, len(a))}
    table |= {"y": (a + b + noise).round(3) + 0.0, "won": 1.0 * (a > noise)}
    fields = [Field(name, "number") for name in table]
    found, expected = (
        fit(FitOptions(**options), fields, ChunkedRows(table, column_of), Settings()).describe()
        for column_of in (coded, partial(Column, "number"))
    )
    assert found == expected
