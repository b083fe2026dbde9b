"""IANA time zones: finding one by name, and its offset from UTC at many times."""

import hashlib
import zoneinfo
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from app.columns import Floats
from app.errors import Invalid, quoted

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS_A_DAY = 86_400
# Python's datetimes end at the years 1 and 9999, and a local time must stay within them.
_FIRST_DAY, _LAST_DAY = -719_160, 2_932_893


def time_zone(name: str) -> ZoneInfo:
    known = name if name == "UTC" else _zones().get(name.strip().casefold())
    if known is None:
        raise Invalid("bad_options", f"{quoted(name)} is no time zone. Give `tz` an IANA name such as Europe/Berlin.")
    return ZoneInfo(known)


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


@cache
def rules_digest(zone: ZoneInfo) -> str:
    """Of the file that the zone was read from. An update of the time zone data can change what past clocks showed."""
    system = (path for folder in zoneinfo.TZPATH if (path := Path(folder, zone.key)).is_file())
    source = next(system, None) or files("tzdata.zoneinfo").joinpath(zone.key)
    return hashlib.sha256(source.read_bytes()).hexdigest()[:16]


def wall_clock(zone: str, microseconds: Floats) -> Floats:
    """Times in UTC, moved to what the zone's clocks showed."""
    days = np.fmin(np.fmax(microseconds // (_SECONDS_A_DAY * 1e6), _FIRST_DAY), _LAST_DAY)
    distinct, places = (days, [0]) if len(days) == 1 else np.unique(days, return_inverse=True)
    table = np.array([_day(zone, int(day)) for day in distinct.tolist()], np.float64).reshape(-1, 3)
    before, change, after = table[places].T * 1e6
    local: Floats = microseconds + np.where(microseconds < change, before, after)
    return local


@lru_cache(maxsize=2**15)
def _day(zone: str, day: int) -> tuple[float, int, float]:
    """In seconds: the offset as a day in UTC starts, the time at which it changes, and the offset as the day ends."""

    def offset(second: int) -> float:
        local = (_EPOCH + timedelta(seconds=second)).astimezone(ZoneInfo(zone))
        return (local.utcoffset() or timedelta()).total_seconds()

    low, high = day * _SECONDS_A_DAY, (day + 1) * _SECONDS_A_DAY
    before, after = offset(low), offset(high)
    while before != after and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offset(middle) == before else (low, middle)
    return before, high, after
