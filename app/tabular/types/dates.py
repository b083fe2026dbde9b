"""Times as people and programs write them, in microseconds since 1970 (UTC), and durations in seconds."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from math import nan
from typing import NamedTuple

from app.columns import OFFSETS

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
# A time that ends in an offset other than zero.
_OFFSET = re.compile(r"(?::\d\d|\d[T ]\d\d)[^-+/]*[-+][0:]*[1-9][\d:]*\s*$", re.ASCII)
_WORD = r"[a-zäéû]{3,10}"
_DAY = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ )?
    (?: (?P<a>\d{{1,2}}|\d{{4}}) (?P<mark>[-/.])\ ? (?P<b>\d{{1,2}}) (?P=mark)\ ? (?P<c>\d{{4}}|\d{{1,2}})
      | (?: (?P<day>\d{{1,2}})(?:st|nd|rd|th|\.)?[-/\ ]? (?P<month>{_WORD})\.?
          | (?P<month_first>{_WORD})\.?[-/\ ] (?P<day_second>\d{{1,2}})(?:st|nd|rd|th)?(?!\d) )
        ,?[-/\ ]? (?P<year>\d{{4}}|\d\d) )""",
    re.VERBOSE | re.ASCII,
)
_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_MONTH = (
    re.compile(rf"{_YEAR}(?P<mark>[-/m])(?P<month>\d\d)", re.ASCII),
    re.compile(rf"(?P<month>\d\d(?=/)|{_WORD})(?P<mark>\.?[-/ ]){_YEAR}", re.ASCII),
)
_CLOCK_STARTS = re.compile(r"[ t:](?=\d\d?:\d\d)")
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?(?: ?([ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:([-+])(\d\d?):?([0-5]\d)?)?",
    re.ASCII,
)
# As pandas, Python and SQL print a duration, as a spreadsheet shows elapsed time, and as ISO 8601 has it.
_DURATIONS = (
    re.compile(r"(?:(?P<d>-?\d+) days?,? ?)?(?:(?P<sign>[-+]?)(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?))?"),
    re.compile(r"(?P<sign>-?)P(?:(?P<d>-?\d+)D)?T(?:(?P<h>\d+)H)?(?:(?P<m>\d+)M)?(?:(?P<s>\d+(?:\.\d+)?)S)?"),
)
_FIRST_OF_1900S = 50


class Date(NamedTuple):
    """`order` is `ymd`, `dmy`, `mdy`, or empty where it is no matter.

    A date that reads both ways has the order `?` (`dmy?` with dots, which only day-first countries use). Its `value`
    has the day first, and `other` the month. `note` is `century` where a two-digit year may be misread, `month` where
    there is no day, and `season` for a month that may also be two years (2011-12).
    """

    order: str
    value: float
    other: float = nan
    note: str = ""


def iso_time(text: str) -> float:
    """A time in ISO 8601, or NaN."""
    try:
        return _microseconds(datetime.fromisoformat(text)) if _ISO.fullmatch(text) else nan
    except ValueError:
        return nan


def patterned_time(text: str, pattern: str) -> Date | None:
    """A time in a `strptime` pattern."""
    try:
        moment, note = datetime.strptime(text, pattern), ""
    except ValueError:
        return None
    if "%y" in pattern:
        year, note = _full_year(f"{moment:%y}")
        moment = moment.replace(year=year)
    return Date("", _microseconds(moment), nan, note)


def read_duration(text: str) -> float:
    """Seconds, or NaN."""
    parts = _DURATIONS[0].fullmatch(text) or _DURATIONS[1].fullmatch(text)
    if not parts or len(text) > 50:
        return nan
    days, hours, minutes, seconds = (Decimal(parts[name] or 0) for name in "dhms")
    clock = 3600 * hours + 60 * minutes + seconds
    if parts["sign"] != "-":
        return float(86_400 * days + clock)
    return float(-86_400 * days - clock if text[0] == "-" and days > 0 else 86_400 * days - clock)


def read_date(text: str, year_first: bool) -> Date | None:
    if (moment := iso_time(text)) == moment:
        return Date("ymd", moment)
    day, *clock = _CLOCK_STARTS.split(text.lower(), 1)
    date = read_day(day.rstrip(", "), year_first) if len(day) < 40 else None
    if not clock:
        return date or _read_month(day)
    time = read_clock(clock[0])
    if date and EARLIEST <= date.value + time <= LATEST:
        return Date(date.order, date.value + time, date.other + time, date.note)
    return None


def _read_month(text: str) -> Date | None:
    """A month stands for its first day."""
    parts = _MONTH[0].fullmatch(text) or _MONTH[1].fullmatch(text)
    if not parts:
        return None
    year, month = (
        int(parts["year"]),
        int(parts["month"]) if parts["month"].isdigit() else _MONTHS.get(parts["month"], 0),
    )
    is_season = text[0].isdigit() and parts["mark"] != "m" and month == (year + 1) % 100
    moment = _midnight(year, month, 1)
    return Date("", moment, nan, "season" if is_season else "month") if moment == moment else None


# Timestamps are mostly distinct, but their days and their times of day repeat.
@lru_cache(2**15)
def read_day(text: str, year_first: bool) -> Date | None:
    """A date in lower case, with no time of day."""
    parts = _DAY.fullmatch(text)
    if not parts:
        return None
    a, mark, b, c = parts.group("a", "mark", "b", "c")
    if not mark:
        year, note = _full_year(parts["year"])
        month = _MONTHS.get(parts["month"] or parts["month_first"], 0)
        readings = {"": _midnight(year, month, parts["day"] or parts["day_second"])}
    elif len(a) == 4 or (year_first and len(a) == len(c) == 2):
        year, note = _full_year(a)
        readings = {"ymd": _midnight(year, b, c)}
    elif len(c) == 4 or (len(c) == 2 and (mark == "/" or len(a) == len(b) == 2)):  # 1.2.10 is a version
        year, note = _full_year(c)
        readings = {"dmy": _midnight(year, b, a), "mdy": _midnight(year, a, b)}
    else:
        return None
    match [(order, moment) for order, moment in readings.items() if moment == moment]:
        case [(order, moment)]:
            return Date(order, moment, nan, note)
        case [(_, day_first), (_, month_first)] if day_first != month_first:
            return Date("dmy?" if mark == "." else "?", day_first, month_first, note)
        case [(_, moment), _]:
            return Date("", moment, nan, note)
    return None


def _full_year(digits: str) -> tuple[int, str]:
    """The year, and the note `century` if it is put in the 1900s or in the future."""
    if len(digits) == 4:
        return int(digits), ""
    year = int(digits) + (1900 if int(digits) >= _FIRST_OF_1900S else 2000)
    return year, "" if 2000 <= year <= datetime.now(UTC).year else "century"


def _midnight(year: int, month: str | int, day: str | int) -> float:
    try:
        return _microseconds(datetime(year, int(month), int(day)))
    except ValueError:
        return nan


@lru_cache(2**13)
def zone_of(text: str) -> str:
    """What a time's spelling tells of its column's zone, as in `Field.zone`."""
    return OFFSETS if _OFFSET.search(text) else ""


def read_clock(text: str) -> float:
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
