import numpy as np
import pandas as pd
import pytest

from app.time_zones import wall_clock


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_wall_clocks_agree_with_pandas_on_both_sides_of_every_change(zone):
    quarters = pd.date_range("2025-01-01", "2026-01-01", freq="15min", tz="UTC", unit="us")
    times = quarters.append(quarters - pd.Timedelta(1, "us")).as_unit("us")
    expected = times.tz_convert(zone).tz_localize(None).asi8
    assert np.array_equal(wall_clock(zone, times.asi8.astype(float)), expected)
    assert wall_clock(zone, times.asi8[:1].astype(float)) == expected[:1]


def test_gaps_the_ends_of_the_calendar_and_no_times_at_all():
    moved = wall_clock("Asia/Tokyo", np.array([np.nan, -62135596800e6, 253402300799e6]))
    assert np.isnan(moved[0]) and moved[2] == 253402300799e6 + 9 * 3600e6
    assert not len(wall_clock("Asia/Tokyo", np.empty(0)))
