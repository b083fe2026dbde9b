"""The errors that every layer raises and that the API turns into problem documents."""

from collections.abc import Sequence
from typing import Any, ClassVar, NotRequired

from typing_extensions import TypedDict

ERRORS_SHOWN = 20


class RowError(TypedDict):
    """What is wrong with one cell. `row` counts data rows from 0, and `line` a CSV's or a sheet's lines from 1."""

    row: int | None
    line: NotRequired[int]
    column: str | None
    detail: str


class Notice(TypedDict):
    """A warning that the caller gets beside a result. One about a cell of a CSV or a sheet has its `line`."""

    code: str
    detail: str
    line: NotRequired[int]


class Problem(Exception):
    """An error with a stable `code` and a `detail` that says what to do."""

    status: ClassVar[int] = 500

    def __init__(self, code: str, detail: str, errors: Sequence[RowError] = ()) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.errors = list(errors[:ERRORS_SHOWN])
        # Where rows got no prediction: how many were at fault, by cause.
        self.rejected_rows: dict[str, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.detail, self.errors), self.__dict__


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class Conflict(Problem):
    status = 409


class TooLarge(Problem):
    status = 413


class UnsupportedMedia(Problem):
    status = 415


class Invalid(Problem):
    status = 422


class Unavailable(Problem):
    status = 503


def bad_rows(errors: Sequence[RowError]) -> Invalid:
    """The error for a table's bad cells, which leads with the first of them."""
    ordered = sorted(errors, key=lambda error: error["row"] or 0)
    first = ordered[0]
    parts = {"line": first["line"]} if "line" in first else {"row": first["row"]}
    place = [f"{part} {value!r}" for part, value in {**parts, "column": first["column"]}.items() if value is not None]
    more = " See `errors` for the others." if len(ordered) > 1 else ""
    return Invalid("bad_rows", f"In {', '.join(place) or 'the table'}: {first['detail']}{more}", ordered)


def quoted(value: object) -> str:
    """A user's value as a message shows it, cut where it is long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Sequence[object]) -> str:
    """Known names or levels as a message shows them: the first 20, and how many more."""
    more = f" and {len(values) - ERRORS_SHOWN:,} more" if len(values) > ERRORS_SHOWN else ""
    return ", ".join(map(quoted, values[:ERRORS_SHOWN])) + more
