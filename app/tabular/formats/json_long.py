"""The fast path for JSON rows of many megabytes. They are decoded in pieces, so that few objects exist at a time."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from app.columns import Cells, Field
from app.settings import Settings
from app.tabular.formats.json_fast import decoder_for, join_cells, read_plain, span_of_rows
from app.tabular.request_table import RequestTable
from app.tabular.upload import check_rows

PIECE_BYTES = 2**18

# This may also match within a row. Then the piece that it ends is not valid JSON.
_BETWEEN_ROWS = re.compile(rb"\}[ \t\r\n]*+,[ \t\r\n]*+\{")
_decode_row = msgspec.json.Decoder(dict[str, str | bool | int | float | None]).decode


def read_long_rows(
    body: bytes, settings: Settings, fields: Sequence[Field], id_column: str | None
) -> RequestTable | None:
    """None unless the body holds plain rows and nothing else."""
    if (span := span_of_rows(body)) is None:
        return None
    first = next(_pieces(body, *span, 0))
    try:
        decoder = decoder_for(_decode_row(first[1:-1]), fields) if len(first) <= PIECE_BYTES else None
    except (msgspec.DecodeError, UnicodeError):
        return None
    if decoder is None or len(decoder.keys) > settings.max_columns:
        return None
    parts: list[Cells] = []
    count = 0
    for piece in _pieces(body, *span, PIECE_BYTES):
        if (cells := decoder.decode_numbers(piece)) is None:
            if (rows := decoder.decode(piece)) is None:
                return None
            cells = decoder.cells(rows)
        parts.append(cells)
        count += len(cells[decoder.keys[0]])  # type: ignore[arg-type]
        check_rows(count, settings)
    return read_plain(join_cells(parts), count, fields, id_column)


def _pieces(body: bytes, start: int, stop: int, size: int) -> Iterator[bytes]:
    """JSON lists of whole rows, each of at least `size` bytes but for the last."""
    while start < stop:
        gap = _BETWEEN_ROWS.search(body, start + size, stop)
        yield b"[%b]" % body[start : gap.start() + 1 if gap else stop]
        start = gap.end() - 1 if gap else stop
