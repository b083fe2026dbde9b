"""A text file as blocks of whole lines in UTF-8."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from typing import IO

from app.errors import Invalid, quoted

BLOCK_BYTES = 4 * 2**20
MAX_ROW_BYTES = 16 * 2**20

# In order of preference. Left to choose among all encodings, charset-normalizer garbles short Western files.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_UNMARKED_UTF_16 = ["utf_16_le", "utf_16_be"]


def encoding_of(file: IO[bytes], declared: str | None) -> str:
    """The declared charset, else the encoding of the first stretch of the file that is not ASCII."""
    if declared:
        try:
            name = codecs.lookup(io.TextIOWrapper(io.BytesIO(), declared).encoding).name
        except (LookupError, ValueError):
            raise Invalid("bad_encoding", f"The charset {quoted(declared)} is unknown. Save it as UTF-8.") from None
        # As on the web, Latin-1 stands for Windows-1252, which adds the euro sign.
        return "cp1252" if name == "iso8859-1" else name
    file.seek(0)
    wide = file.read(16).count(0) > 2
    file.seek(0)
    sample = next((piece for piece in iter(partial(file.read, 2**18), b"") if wide or not piece.isascii()), None)
    if sample is None:
        return "utf-8"
    for _ in range(2**10):  # The sample must not end inside a character.
        sample += file.read(2 if sample[-1] > 127 else 0)

    from charset_normalizer import from_bytes

    candidates = ["utf_16", *_UNMARKED_UTF_16] if wide else _ENCODINGS
    matches = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    fitting = [name for match in matches for name in match.could_be_from_charset if name in candidates]
    if not fitting:
        raise not_text()
    return codecs.lookup(fitting[0] if wide else min(fitting, key=candidates.index)).name


def not_text() -> Invalid:
    return Invalid(
        "bad_encoding",
        "The file is not text in one encoding (UTF-8, UTF-16 or Windows-1252). Check its Content-Type, "
        "save it as UTF-8, or name its charset, as in `text/csv; charset=windows-1251`.",
    )


def row_too_long() -> Invalid:
    return Invalid("long_row", f"A row runs on for more than {MAX_ROW_BYTES:,} bytes. Look for a quote left open.")


def blocks(file: IO[bytes], encoding: str, size: int) -> Iterator[bytes]:
    """About `size` bytes at a time, each cut after a line end, and with no byte-order mark."""
    file.seek(0)
    pieces: Iterator[bytes] = iter(partial(file.read, size), b"")
    if encoding != "utf-8":
        pieces = (text.encode() for text in codecs.iterdecode(pieces, encoding))
    try:
        rest, piece = b"", next(pieces, b"").removeprefix(codecs.BOM_UTF8)
        for following in pieces:
            end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
            if end:
                yield b"".join((rest, memoryview(piece)[:end]))
                rest = b""
            rest, piece = rest + piece[end:], following
            if len(rest) > MAX_ROW_BYTES:
                raise row_too_long()
    except UnicodeError:
        raise not_text() from None
    yield (rest + piece).removesuffix(b"\x1a")  # the end-of-file mark of DOS
