"""Dates and times as people and programs write them, in microseconds since 1970 (UTC)."""

import re
from datetime import UTC, datetime, timedelta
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

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?", re.ASCII)
_WORD = r"[a-zäéû]{3,10}"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ )?
    (?: (?P<a>\d{{1,2}}|\d{{4}}) (?P<mark>[-/.])\ ? (?P<b>\d{{1,2}}) (?P=mark)\ ? (?P<c>\d{{4}}|\d{{1,2}})
      | (?: (?P<day>\d{{1,2}})(?:st|nd|rd|th|\.)?[-/\ ]? (?P<month>{_WORD})\.?
          | (?P<month_first>{_WORD})\.?[-/\ ] (?P<day_second>\d{{1,2}})(?:st|nd|rd|th)?(?!\d) )
        ,?[-/\ ]? (?P<year>\d{{4}}|\d\d) )
    (?: (?:t|:|,?\ +) (?P<hour>\d{{1,2}}):(?P<minute>\d\d) (?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?
        (?:\ ?(?P<half>[ap])\.?m\.?)? \ ?(?:z|utc|gmt)? (?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)? )?""",
    re.VERBOSE | re.ASCII,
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
    match = _DATE.fullmatch(text.lower())
    if not match:
        return None
    a, mark, b, c = match.group("a", "mark", "b", "c")
    if not mark:
        month = _MONTHS.get(match["month"] or match["month_first"], 0)
        readings = {"": _moment(match, match["year"], month, int(match["day"] or match["day_second"]))}
    elif len(a) == 4 or (year_first and len(a) == len(c) == 2):
        readings = {"ymd": _moment(match, a, int(b), int(c))}
    elif len(c) == 4 or (len(c) == 2 and (mark == "/" or len(a) == len(b) == 2)):  # 1.2.10 is a version
        readings = {"dmy": _moment(match, c, int(b), int(a)), "mdy": _moment(match, c, int(a), int(b))}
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


def _moment(match: re.Match[str], year: str, month: int, day: int) -> float:
    hour, minute, second, hours, minutes = (
        int(part or 0) for part in match.group("hour", "minute", "second", "hours", "minutes")
    )
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"] == "p" else 0)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    offset = timedelta(hours=hours, minutes=minutes) * (-1 if match["sign"] == "-" else 1)
    microsecond = int((match["fraction"] or "")[:6].ljust(6, "0"))
    try:
        return _microseconds(datetime(century + int(year), month, day, hour, minute, second, microsecond) - offset)
    except (ValueError, OverflowError):
        return nan


def _microseconds(moment: datetime) -> float:
    since = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / _MICROSECOND
    return min(max(since, EARLIEST), LATEST)
