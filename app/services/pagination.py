"""Lists, a page at a time. A cursor is a place in the list's order, so a deep page costs no more than the first."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from app.columns import Field, Frame
from app.errors import Invalid, quoted
from app.schemas.common import Page, PageOptions
from app.services.names import NAME

T = TypeVar("T")
R = TypeVar("R")

_RANKED = re.compile(r"(inf|[0-9]{1,20}(?:\.[0-9]{1,30})?(?:e[+-][0-9]{1,3})?)_([0-9]{1,15})")

# One row of a user's table, by column name.
Record = dict[str, Any]


class Export(NamedTuple):
    """A whole list of rows, read as it is sent."""

    fields: Sequence[Field]
    chunks: Iterator[Frame]


def page_of(rows: Sequence[R], limit: int, item: Callable[[R], T], cursor: Callable[[R], object]) -> Page[T]:
    """`rows` holds one more than the limit where there are more."""
    more = len(rows) > limit
    return {"items": [item(row) for row in rows[:limit]], "next": str(cursor(rows[limit - 1])) if more else None}


def name_cursor(options: PageOptions) -> str:
    if options.cursor and not NAME.fullmatch(options.cursor):
        raise _bad_cursor(options.cursor)
    return options.cursor or ""


def number_cursor(options: PageOptions) -> int:
    cursor = options.cursor or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 16):
        raise _bad_cursor(cursor)
    return int(cursor)


def ranked_cursor(options: PageOptions) -> tuple[float, int] | None:
    """For a list in order of size: the last item's size, and its number."""
    if not options.cursor:
        return None
    if not (match := _RANKED.fullmatch(options.cursor)):
        raise _bad_cursor(options.cursor)
    return float(match[1]), int(match[2])


def records(frame: Frame) -> list[Record]:
    return zipped(frame, [column.cells() for column in frame.values()])


def zipped(names: Iterable[str], columns: Iterable[Sequence[Any]]) -> list[Record]:
    keys = list(names)
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _bad_cursor(cursor: str) -> Invalid:
    return Invalid("bad_cursor", f"{quoted(cursor)} is not a cursor of this list. Pass `next` of the page before.")
