import numpy as np
import pytest
from scipy.signal import lfilter

from app.columns import Column
from app.stats.monitoring.input_runs import comes_in_runs

NOISE = np.random.default_rng(0).normal(size=20_000)
ROWS = np.arange(len(NOISE))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (NOISE, False),
        (lfilter([1], [1, -0.4], NOISE), False),
        (lfilter([1], [1, -0.6], NOISE), True),
        (np.sort(NOISE.reshape(-1, 40)).ravel(), True),
        (1.0 * (ROWS // 5 == 77), True),
        (np.where(ROWS % 2, np.nan, np.cumsum(NOISE)), True),
    ],
)
def test_a_long_column_comes_in_runs_where_neighbours_correlate_by_over_a_half(values, expected):
    assert comes_in_runs(Column("number", values)) == expected
