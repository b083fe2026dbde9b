"""Dates and times as people and programs write them, in microseconds since 1970 (UTC)."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import nan

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime(1, 1, 1, tzinfo=UTC) - _EPOCH) / _MICROSECOND
LATEST = (datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC) - _EPOCH) / _MICROSECOND

_MONTH_NAMES = (
    "jan january januar jän jänner janv janvier ene enero",
    "feb february februar févr février febrero",
    "mar march mär märz mrz mars marzo",
    "apr april avr avril abr abril",
    "may mai mayo",
    "jun june juni juin junio",
    "jul july juli juil juillet julio",
    "aug august août ago agosto",
    "sep sept september septembre septiembre",
    "oct october okt oktober octobre octubre",
    "nov november novembre noviembre",
    "dec december dez dezember déc décembre dic diciembre",
)
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d+)?)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?", re.ASCII)
_WORD = r"[a-zäéû]{3,10}"
_DAY = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ )?
    (?: (?P<a>\d{{1,2}}|\d{{4}}) (?P<mark>[-/.])\ ? (?P<b>\d{{1,2}}) (?P=mark)\ ? (?P<c>\d{{4}}|\d{{1,2}})
      | (?: (?P<day>\d{{1,2}})(?:st|nd|rd|th|\.)?[-/\ ]? (?P<month>{_WORD})\.?
          | (?P<month_first>{_WORD})\.?[-/\ ] (?P<day_second>\d{{1,2}})(?:st|nd|rd|th)?(?!\d) )
        ,?[-/\ ]? (?P<year>\d{{4}}|\d\d) )""",
    re.VERBOSE | re.ASCII,
)
_CLOCK_STARTS = re.compile(r"[ t:](?=\d\d?:\d\d)")
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?(?: ?([ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:([-+])(\d\d?):?([0-5]\d)?)?",
    re.ASCII,
)


def iso_time(text: str) -> float:
    """A time in ISO 8601, or NaN."""
    try:
        return _microseconds(datetime.fromisoformat(text)) if _ISO.fullmatch(text) else nan
    except ValueError:
        return nan


def patterned_time(text: str, pattern: str) -> float:
    """A time in a `strptime` pattern, or NaN."""
    try:
        return _microseconds(datetime.strptime(text, pattern))
    except ValueError:
        return nan


def read_date(text: str, year_first: bool) -> tuple[str, float, float] | None:
    """The order that a date shows, and its value; None if it is no date.

    The order is `ymd`, `dmy`, `mdy`, or empty where it is no matter. A date that reads both ways is `?` (`dmy?`
    with dots, which only day-first countries use), and has its day-first and its month-first value.
    """
    if (moment := iso_time(text)) == moment:
        return "ymd", moment, nan
    day, *clock = _CLOCK_STARTS.split(text.lower(), 1)
    date = _read_day(day.rstrip(", "), year_first) if len(day) < 40 else None
    if not (date and clock):
        return date
    time = _read_clock(clock[0])
    return (date[0], date[1] + time, date[2] + time) if EARLIEST <= date[1] + time <= LATEST else None


# Timestamps are mostly distinct, but their days and their times of day repeat.
@lru_cache(2**13)
def _read_day(text: str, year_first: bool) -> tuple[str, float, float] | None:
    parts = _DAY.fullmatch(text)
    if not parts:
        return None
    a, mark, b, c = parts.group("a", "mark", "b", "c")
    if not mark:
        month = _MONTHS.get(parts["month"] or parts["month_first"], 0)
        readings = {"": _midnight(parts["year"], month, parts["day"] or parts["day_second"])}
    elif len(a) == 4 or (year_first and len(a) == len(c) == 2):
        readings = {"ymd": _midnight(a, b, c)}
    elif len(c) == 4 or (len(c) == 2 and (mark == "/" or len(a) == len(b) == 2)):  # 1.2.10 is a version
        readings = {"dmy": _midnight(c, b, a), "mdy": _midnight(c, a, b)}
    else:
        return None
    match [(order, moment) for order, moment in readings.items() if moment == moment]:
        case [(order, moment)]:
            return order, moment, nan
        case [(_, day_first), (_, month_first)] if day_first != month_first:
            return "dmy?" if mark == "." else "?", day_first, month_first
        case [(_, moment), _]:
            return "", moment, nan
    return None


def _midnight(year: str, month: str | int, day: str) -> float:
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    try:
        return _microseconds(datetime(century + int(year), int(month), int(day)))
    except ValueError:
        return nan


@lru_cache(2**13)
def _read_clock(text: str) -> float:
    """Microseconds since midnight in UTC, or NaN."""
    parts = _CLOCK.fullmatch(text)
    if not parts:
        return nan
    hour, minute, second, fraction, half, sign, hours, minutes = parts.groups("")
    clock = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
    offset = (60 * int(hours or 0) + int(minutes or 0)) * (-1 if sign == "-" else 1)
    seconds = 60 * (60 * clock + int(minute) - offset) + int(second or 0)
    return seconds * 10**6 + int(fraction[:6].ljust(6, "0")) if clock < 24 else nan


def _microseconds(moment: datetime) -> float:
    since = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / _MICROSECOND
    return min(max(since, EARLIEST), LATEST)
