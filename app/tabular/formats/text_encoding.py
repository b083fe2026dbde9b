"""A text file as blocks of whole lines in UTF-8."""

import codecs
import io
from collections.abc import Iterator, Sequence
from itertools import chain, repeat, takewhile
from typing import IO

import numpy as np

from app.errors import Invalid, quoted

BLOCK_BYTES = 4 * 2**20
MAX_ROW_BYTES = 16 * 2**20
UNKNOWN_BYTES = "application/octet-stream"
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def encoding_of(file: IO[bytes], declared: str | None) -> str:
    """The declared charset, else the one that is detected."""
    if declared:
        try:
            name = codecs.lookup(io.TextIOWrapper(io.BytesIO(), declared).encoding).name
        except (LookupError, ValueError):
            raise Invalid("bad_encoding", f"The charset {quoted(declared)} is unknown. Save it as UTF-8.") from None
        # As on the web, Latin-1 stands for Windows-1252, which adds the euro sign.
        return "cp1252" if name == "iso8859-1" else name
    encoding, media_type = detect(file)
    if not encoding and media_type != UNKNOWN_BYTES:
        raise Invalid("bad_encoding", f"The file is {media_type}, not a table in text. Check its Content-Type.")
    # Text may hold control characters, which chardet can't place.
    return "utf-8" if encoding in (None, "ascii", "utf-8-sig") else str(encoding)


def detect(file: IO[bytes]) -> tuple[str | None, str]:
    """The encoding, if the file is text, and the media type, from its first bytes that are not ASCII or its start."""
    import chardet

    file.seek(_first_not_ascii(file) // 2**14 * 2**14)
    found = chardet.detect(file.read(2**15), include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"], found["mime_type"] or UNKNOWN_BYTES


def _first_not_ascii(file: IO[bytes]) -> int:
    """That byte's place, or 0 where there is none."""
    file.seek(0)
    while chunk := file.read(2**19):
        if not is_ascii(chunk):
            return file.tell() - len(chunk) + int((np.frombuffer(chunk, np.uint8) > 127).argmax())
    return 0


def is_ascii(data: bytes) -> bool:
    """Several times as fast as `bytes.isascii`, and without the GIL."""
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 128)


def not_text() -> Invalid:
    return Invalid(
        "bad_encoding",
        "The file is not text in one encoding (UTF-8, UTF-16 or Windows-1252). Check its Content-Type, "
        "save it as UTF-8, or name its charset, as in `text/csv; charset=windows-1251`.",
    )


def row_too_long() -> Invalid:
    return Invalid("long_row", f"A row runs on for more than {MAX_ROW_BYTES:,} bytes. Look for a quote left open.")


def utf8_chunks(file: IO[bytes], encoding: str, size: int, first_sizes: Sequence[int] = ()) -> Iterator[bytes]:
    file.seek(0)
    chunks = takewhile(bool, map(file.read, chain(first_sizes, repeat(size))))
    try:
        yield from chunks if encoding == "utf-8" else (text.encode() for text in codecs.iterdecode(chunks, encoding))
    except UnicodeError:
        raise not_text() from None


def blocks(
    file: IO[bytes], encoding: str, size: int, skip: int = 0, first_sizes: Sequence[int] = ()
) -> Iterator[bytes]:
    """About `size` bytes at a time, each cut after a line end, without the byte-order mark and `skip` more bytes.

    The first blocks may have sizes of their own.
    """
    chunks = utf8_chunks(file, encoding, size, first_sizes)
    rest, chunk = b"", next(chunks, b"").removeprefix(codecs.BOM_UTF8)
    for following in chunks:
        chunk, skip = chunk[skip:], max(0, skip - len(chunk))
        if end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = b""
        rest, chunk = rest + chunk[end:], following
        if len(rest) > MAX_ROW_BYTES:
            raise row_too_long()
    yield (rest + chunk[skip:]).removesuffix(b"\x1a")  # the end-of-file mark of DOS
