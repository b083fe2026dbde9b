"""Separators and quotes. What R and its like write is first rewritten as standard CSV."""

import csv
import io
import re
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from app.errors import Invalid, RowError

BLANKS = " "

_COMMENT = re.compile(rb"(?m)^[ \t]*#(?: [^\r\n]*|(?=[\r\n]))")
_QUOTED_OR_COMMENT = re.compile(rb'(?m)("[^"]*"?)|^[ \t]*#(?: [^\r\n]*|(?=[\r\n]))')
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d[^\s\"]*"
_QUOTED_OR_TIME = re.compile(rf'"[^"]*"?|(?<!\S)({TIME})'.encode())


class Syntax(NamedTuple):
    """`backslashes` says that a quote inside quotes is written after a backslash, and not doubled.

    `spaced_times` says that the space between a date and a time of day parts no cells, though they have no quotes.
    """

    separator: str
    backslashes: bool
    spaced_times: bool = False

    @classmethod
    def of(cls, sample: str, separator: str) -> Self:
        # In standard CSV a quote after a backslash ends its cell or is doubled, so nothing else follows it.
        inside_cell = rf'\\"(?! *(?:["\r\n{re.escape(separator)}]|$))'
        return cls(separator, separator == BLANKS or bool(re.search(inside_cell, sample)))

    def standard(self, block: bytes) -> bytes:
        """Whole lines with one separator between cells and doubled quotes. No line is added or removed."""
        if self.backslashes and b"\\" in block:
            block = block.replace(b'\\"', b'""')
        if self.spaced_times:
            block = _QUOTED_OR_TIME.sub(lambda found: b'"%b"' % found[1] if found[1] else found[0], block)
        return _collapse_blanks(block) if self.separator == BLANKS and block else block


def _collapse_blanks(block: bytes) -> bytes:
    """One space for each run of spaces and tabs between cells, none at a line's ends, and comment lines emptied."""
    if b"#" in block and _COMMENT.search(block):
        block = _QUOTED_OR_COMMENT.sub(rb"\1", block)
    data = np.frombuffer(block, np.uint8)
    blank = (data == ord(" ")) | (data == ord("\t"))
    if b'"' in block:
        blank &= ~np.logical_xor.accumulate(data == ord('"'))
    line_end = (data == ord("\n")) | (data == ord("\r"))
    kept = ~blank
    kept[:-1] |= ~(blank | line_end)[1:]  # The last blank before a cell.
    data, blank, line_end = np.where(blank, np.uint8(ord(" ")), data)[kept], blank[kept], line_end[kept]
    blank[1:] &= line_end[:-1]  # Those that start a line.
    return bytes(data[~blank].data)


def whole_lines(block: bytes, separator: str) -> int:
    """How many lines come before the first that breaks the rules of quoting.

    A quote left open swallows rows up to the next quote. Only a strict reading tells that from a long text.
    """
    count, lines = 0, io.StringIO(block.decode(errors="replace"), newline="")
    with suppress(csv.Error):
        for _ in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            count += 1
    return count


def open_quote(line: int) -> Invalid:
    detail = 'A cell opens a quote that it does not close. Inside quotes, write a quote as "".'
    error: RowError = {"row": None, "line": line, "column": None, "detail": detail}
    return Invalid("open_quote", f"In line {line}: {detail}", [error])
