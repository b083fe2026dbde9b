"""The line of its file that each data row came from, so that messages point where the user can look."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from app.columns import Ints
from app.errors import Notice, Problem, RowError

_MAX_KNOTS = 2**20
MAX_STORED_KNOTS = 1_000


@dataclass(slots=True)
class Lines:
    """Lines count from 1 as a spreadsheet shows them, blank ones too, and a cell with line breaks is on one line.

    `knots` are the (row, line) pairs between which the line is linear in the row, so an evenly spaced file takes two.
    Rows past the last knot, and all rows of a format without lines, have none.
    """

    knots: list[tuple[int, int]] = field(default_factory=list)

    def extend(self, first_row: int, lines: Ints) -> None:
        """Adds the next rows' lines. Rows that are read a second time change nothing."""
        if not len(lines) or first_row != (self.knots[-1][0] + 1 if self.knots else 0) or len(self.knots) > _MAX_KNOTS:
            return
        for at in sorted({0, *(np.flatnonzero(np.diff(lines, 2)) + 1).tolist(), len(lines) - 1}):
            row, line = first_row + at, int(lines[at])
            if len(self.knots) > 1:
                (row_0, line_0), (row_1, line_1) = self.knots[-2:]
                if (line - line_1) * (row_1 - row_0) == (line_1 - line_0) * (row - row_1):
                    self.knots.pop()
            self.knots.append((row, line))

    def of(self, row: int | None) -> int | None:
        if row is None or not self.knots or not 0 <= row <= self.knots[-1][0]:
            return None
        after = bisect_right(self.knots, row, key=lambda knot: knot[0])
        (row_0, line_0), (row_1, line_1) = self.knots[after - 1], self.knots[min(after, len(self.knots) - 1)]
        return line_0 + (row - row_0) * (line_1 - line_0) // max(1, row_1 - row_0)

    def error(self, error: RowError) -> RowError:
        """The error with its `line`, where that is known."""
        if "line" in error or (line := self.of(error["row"])) is None:
            return error
        return {**error, "line": line}

    def warning(self, code: str, detail: str, row: int | None) -> Notice:
        """A warning whose text speaks of this row, by its line where that is known."""
        line = self.of(row)
        if line is None:
            return {"code": code, "detail": detail}
        return {"code": code, "detail": _by_line(detail, row, line), "line": line}

    def in_warning(self, warning: Notice) -> Notice:
        """Gives its line to a warning that starts with "Row 7", from code that knows only rows."""
        found = re.match(r"Row (\d+)", warning["detail"])
        return self.warning(warning["code"], warning["detail"], int(found[1])) if found else warning

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """Gives lines to a problem that is raised by code that knows only rows."""
        try:
            yield
        except Problem as problem:
            errors = list(map(self.error, problem.errors))
            if errors == problem.errors:
                raise
            for error in errors:
                error["detail"] = _by_line(error["detail"], error["row"], error.get("line"))
            detail = _by_line(problem.detail, errors[0]["row"], errors[0].get("line"))
            raise type(problem)(problem.code, detail, errors) from None


def _by_line(text: str, row: int | None, line: int | None) -> str:
    def reworded(found: re.Match[str]) -> str:
        return f"{'Line' if found[0].istitle() else 'line'} {line}"

    return text if line is None else re.sub(rf"(?<![\w'\"])[Rr]ow {row}\b", reworded, text, count=1)
