"""Packed decimals come back bit for bit, and what can't is not packed."""

import numpy as np
import pytest

from app.storage.packed_numbers import as_floats, is_packed, packed, packed_quickly, unpacked

RNG = np.random.default_rng(0)
COUNT = 2001


def pack(values):
    data = packed(values, np.isnan(values))
    if data is not None:
        assert is_packed(data)
        assert unpacked(data, len(values)).values.tobytes() == values.tobytes()
    return data


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("values", "size"),
    [
        (RNG.integers(0, 2, COUNT), 1),
        (np.arange(COUNT) % 254 - 127, 1),
        (np.arange(COUNT) % 256 - 128, 2),
        (RNG.integers(1900, 2030, COUNT), 1),
        (np.full(COUNT, 0.25), 1),
        ([float(f"{cents // 100}.{cents % 100:02}") for cents in RNG.integers(0, 60_000, COUNT)], 2),
        ([float(f"{value:.6f}") for value in RNG.normal(size=COUNT)], 4),
        (1e6 * RNG.integers(1_700_000_000, 1_800_000_000, COUNT), 4),
        (2**53 - 1 - 2 * np.arange(COUNT), 2),
        ([*range(1000), 0.125, *range(1000)], 4),
    ],
)
def test_decimals_take_the_bytes_that_their_range_needs(values, size, gaps):
    values = np.array(values, np.float64)
    if gaps:
        values[::7] = np.nan
    assert len(pack(values)) - size * COUNT in (16, 17)


@pytest.mark.parametrize("odd", [-0.0, 1 / 3, 0.1 + 0.2, 5e-324, 1e308, 2.0**53, 2.0**32 + 1, np.inf])
@pytest.mark.parametrize("row", [0, 1])
def test_one_value_that_would_not_come_back_leaves_the_column_unpacked(odd, row):
    values = np.arange(COUNT, dtype=np.float64)
    values[row] = odd
    assert pack(values) is None


def test_any_range_and_number_of_decimals_comes_back():
    rng, sizes = np.random.default_rng(1), set()
    for _ in range(300):
        centre, span = int(rng.normal() * 10 ** rng.integers(0, 16)), 2 ** int(rng.choice([7, 8, 16, 31, 32, 33]))
        whole = centre + rng.integers(0, span, 1024 + rng.integers(2))
        whole[:2] = centre, centre + span - rng.integers(4)
        data = pack(whole / 10.0 ** rng.integers(0, 14))
        sizes.add(data and len(data) // 1024)
    assert sizes == {None, 1, 2, 4}


def test_columns_of_up_to_nine_digits_are_packed_quickly_at_any_scale():
    rng = np.random.default_rng(2)
    columns = [
        rng.integers(-(10**digits), 10**digits, 700) / 10**decimals for digits in range(10) for decimals in range(10)
    ]
    columns += [np.zeros(700), np.full(700, 2.0**31 - 1), np.full(700, -(2.0**31))]
    for values, data in zip(columns, packed_quickly(columns), strict=True):
        assert len(data) == 4 * 700 + 17
        assert as_floats(data).tobytes() == values.tobytes()


@pytest.mark.parametrize("odd", [-0.0, 1 / 3, 0.1 + 0.2, 5e-324, 1e308, 2.0**31, -(2.0**31) - 1, np.inf, np.nan])
def test_one_value_that_would_not_come_back_spoils_only_its_own_column(odd):
    values = np.arange(COUNT, dtype=np.float64)
    spoilt, whole = packed_quickly([np.append(values, odd), np.append(values, 1)])
    assert spoilt is None
    assert as_floats(whole).tolist() == [*values, 1]


def test_packed_and_plain_parts_are_joined_in_order():
    cents, thirds, counts = np.arange(700) / 100, np.arange(5) / 3, np.arange(701) * 1e6
    parts = [*packed_quickly([cents]), thirds.tobytes(), *packed_quickly([counts])]
    assert as_floats(*parts).tolist() == [*cents, *thirds, *counts]
