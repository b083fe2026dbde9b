"""A version as a person reads it, in a terminal or a notebook, and a fit's progress.

Users' text is never markup, and its control characters are shown as escapes.
"""

import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

Fields = Mapping[str, Any]

MAX_TABLE_ROWS = 40
QUIET_SECONDS = 1

# Control characters, those that turn the direction of writing, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COEFFICIENT = ("term", "estimate", "std_error", "p_value", "lower", "upper")
_FIT = ("rows_used", "rows_dropped", "r_squared", "misclassification_rate", "aic")


def text(value: object) -> str:
    """Numbers have six significant digits, or all of their whole part."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"
    if isinstance(value, list):
        return ", ".join(map(text, value))
    if isinstance(value, dict):
        return ", ".join(f"{text(name)}={text(each)}" for name, each in value.items())
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(value))


@dataclass
class _Table:
    """The first column names each row, and the others hold numbers."""

    header: Sequence[str] | None
    rows: list[list[Any]]

    def lines(self) -> list[str]:
        cells = [[text(cell) for cell in row] for row in ([self.header] if self.header else []) + self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]


def _table(records: Sequence[Fields], columns: Sequence[str], field: str) -> Iterator[_Table | str]:
    defined = [name for name in columns if any(record.get(name) is not None for record in records)]
    if records:
        yield _Table(defined, [[record.get(name) for name in defined] for record in records[:MAX_TABLE_ROWS]])
    if len(records) > MAX_TABLE_ROWS:
        yield f"These are the first {MAX_TABLE_ROWS} of {len(records):,}; .{field} has them all."


def _parts(version: Fields) -> Iterator[_Table | str]:
    ref = f"{version['name']}:{version['version']}"
    if version["status"] == "fitting":
        yield f"{ref} is being fitted: {version['progress']:.0%} done."
        return
    if version["status"] == "failed":
        yield f"{ref} failed to fit. {version['error']['detail']}"
        return
    yield f"{ref} ({version['family']}, {'live' if version['live'] else 'not live'}): {version['formula']}"
    if len(importance := version.get("importance") or []) > 1:
        yield from _table(importance, ("term", "share"), "importance")
    yield from _table(
        [each | each.get("adjusted", {}) for each in version["coefficients"]], _COEFFICIENT, "coefficients"
    )
    if any("adjusted" in each for each in version["coefficients"]):
        yield "The standard errors allow for dependent rows."
    facts = {name: (version["fit"] or {}).get(name) for name in _FIT}
    facts |= {"expected_mspe": version["expected_mspe"], "held_out_mspe": (version["test"] or {}).get("mspe")}
    if rows := [[name, value] for name, value in facts.items() if value is not None]:
        yield _Table(None, rows)
    if left_out := version.get("left_out"):
        yield "Left out: " + ", ".join(f"{each['column']} ({each['reason']})" for each in left_out)
    for warning in version["warnings"]:
        yield f"Warning: {warning['detail']}"


def as_text(version: Fields) -> str:
    return "\n\n".join(text(part) if isinstance(part, str) else "\n".join(part.lines()) for part in _parts(version))


def as_html(version: Fields) -> str:
    from html import escape

    def row(tag: str, cells: Sequence[Any]) -> str:
        first, *rest = (escape(text(cell)) for cell in cells)
        others = "".join(f"<{tag}>{cell}</{tag}>" for cell in rest)
        return f'<tr><{tag} style="text-align: left">{first}</{tag}>{others}</tr>'

    def block(part: _Table | str) -> str:
        if isinstance(part, str):
            return f"<p>{escape(text(part))}</p>"
        head = f"<thead>{row('th', part.header)}</thead>" if part.header else ""
        return f"<table>{head}<tbody>{''.join(row('td', cells) for cells in part.rows)}</tbody></table>"

    # The classes keep MathJax, in its versions 2 and 3, from reading what stands between two $ as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(block, _parts(version)))}</div>'


class ProgressLine:
    """A line on standard error that is written over, and erased at the end. A quick fit shows none."""

    def __init__(self) -> None:
        self.started, self.shown = time.monotonic(), ""

    @staticmethod
    def is_watched() -> bool:
        return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

    def __call__(self, version: Fields) -> None:
        seconds = time.monotonic() - self.started
        if seconds >= QUIET_SECONDS:
            self._write(f"Fitting {version['name']}:{version['version']}: {version['progress']:4.0%}, {seconds:.0f} s")

    def erase(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        if line != self.shown:
            with suppress(OSError):
                print(f"\r{line.ljust(len(self.shown))}", end="" if line else "\r", file=sys.stderr, flush=True)
            self.shown = line
