"""Cuts a JSON list of rows into shorter lists, without decoding it."""

import re
from collections.abc import Iterator

import msgspec

_ROWS_OPEN = re.compile(rb'[ \t\r\n]*+(\{[ \t\r\n]*+"rows"[ \t\r\n]*+:[ \t\r\n]*+)?\[[ \t\r\n]*+(?=\{)')
_ROWS_CLOSE = re.compile(rb"\}([ \t\r\n]*+\][ \t\r\n]*+(\}[ \t\r\n]*+)?)\Z")
# The quote that follows opens a key, so this is never within a text. Within a nested list, it ends no valid piece.
_BETWEEN_ROWS = re.compile(rb'\}[ \t\r\n]*+,[ \t\r\n]*+\{(?=[ \t\r\n]*+"[ \t\r\n]*+[^,:}\]])')
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


def span_of_rows(body: bytes) -> tuple[int, int] | None:
    """From the first row's opening brace to past the last one's closing brace, if the body looks like rows alone."""
    opening, closing = _ROWS_OPEN.match(body), _ROWS_CLOSE.search(body, max(len(body) - 64, 0))
    if not (opening and closing) or bool(opening[1]) != bool(closing[2]):
        return None
    return opening.end(), closing.start(1)


def pieces_of(body: bytes, start: int, stop: int, size: int) -> Iterator[bytes]:
    """JSON lists of whole rows, each of at least `size` bytes but for the last."""
    while start < stop:
        gap = _BETWEEN_ROWS.search(body, start + size, stop)
        yield b"[%b]" % body[start : gap.start() + 1 if gap else stop]
        start = gap.end() - 1 if gap else stop


def can_be_cut(body: bytes, size: int) -> bool:
    """Whether the body is longer than `size`, holds rows alone, and each of its pieces is valid JSON."""
    if len(body) <= size or (span := span_of_rows(body)) is None:
        return False
    try:
        for piece in pieces_of(body, *span, size):
            _check_syntax(piece)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
