"""The fast path for JSON rows of many megabytes. They are decoded in pieces, so that few objects exist at a time."""

from collections.abc import Sequence

import msgspec

from app.columns import Cells, Field
from app.settings import Settings
from app.tabular.formats.json_fast import decoder_for, join_cells, read_plain
from app.tabular.formats.json_pieces import pieces_of, span_of_rows
from app.tabular.request_table import RequestTable
from app.tabular.upload import check_rows

PIECE_BYTES = 2**18

_decode_row = msgspec.json.Decoder(dict[str, str | bool | int | float | None]).decode


def read_long_rows(
    body: bytes, settings: Settings, fields: Sequence[Field], id_column: str | None
) -> RequestTable | None:
    """None unless the body holds plain rows and nothing else."""
    if (span := span_of_rows(body)) is None:
        return None
    first = next(pieces_of(body, *span, 0))
    try:
        decoder = decoder_for(_decode_row(first[1:-1]), fields) if len(first) <= PIECE_BYTES else None
    except (msgspec.DecodeError, UnicodeError):
        return None
    if decoder is None or len(decoder.keys) > settings.max_columns:
        return None
    parts: list[Cells] = []
    count = 0
    for piece in pieces_of(body, *span, PIECE_BYTES):
        if (cells := decoder.decode_numbers(piece)) is None:
            if (rows := decoder.decode(piece)) is None:
                return None
            cells = decoder.cells(rows)
        parts.append(cells)
        count += len(cells[decoder.keys[0]])  # type: ignore[arg-type]
        check_rows(count, settings)
    return read_plain(join_cells(parts), count, fields, id_column)
