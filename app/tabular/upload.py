"""From an HTTP body to one file of a known format: decompression, multipart and the limits on size."""

import codecs
import io
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import msgspec
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from app.errors import Invalid, TooLarge, UnsupportedMedia, quoted
from app.schemas.reading import Format
from app.settings import Settings
from app.tabular.formats import text_encoding
from app.tabular.formats.json_body import decode_table, rows_in
from app.tabular.formats.json_pieces import can_be_cut

MULTIPART = "multipart/form-data"
MEDIA_TYPES: dict[str, Format] = {
    "application/json": "json",
    "text/csv": "csv",
    "text/tab-separated-values": "csv",
    "application/x-ndjson": "ndjson",
    "application/vnd.apache.parquet": "parquet",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_ALIASES: dict[str, Format] = {"csv": "csv", "ndjson": "ndjson", "jsonl": "ndjson", "x-parquet": "parquet"}
EXTENSIONS: dict[str, Format] = {f".{format}": format for format in MEDIA_TYPES.values()}
EXTENSIONS |= {".tsv": "csv", ".txt": "csv", ".pq": "parquet", ".jsonl": "ndjson", ".xlsm": "xlsx"}


class Upload(msgspec.Struct, gc=False):
    """An HTTP body, spooled to a file where it is large, and the two headers that describe it."""

    content: bytes | Path
    content_type: str
    content_encoding: str = ""


@dataclass
class Source:
    """One uncompressed table. `limit` names the setting that caps it; `options` came with it in the body."""

    format: Format
    file: IO[bytes]
    limit: str
    charset: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    decoded: Any = None  # JSON: a list of rows, a dict of columns, or a long dataset's text, to be decoded in pieces


def byte_limit(content_type: str, settings: Settings, dataset: bool) -> str:
    """The name of the setting that caps a body of this type."""
    media = _media_type(content_type)
    if media == MULTIPART:
        larger = dataset and settings.max_dataset_bytes > settings.max_body_bytes
        return "max_dataset_bytes" if larger else "max_body_bytes"
    return _limit_of(_format_of(media), dataset)


def is_streamed(upload: Upload) -> bool:
    """Whether the body is read a batch at a time, with nothing to unpack or decode whole before."""
    return not upload.content_encoding and MEDIA_TYPES.get(_media_type(upload.content_type)) in ("csv", "parquet")


def check_size(size: int, limit: str, settings: Settings) -> None:
    if size > getattr(settings, limit):
        detail = f"Uncompressed, the table has more bytes than {settings.limit(limit)}. Send it in parts."
        raise TooLarge("too_large", detail)


def check_rows(count: int, settings: Settings) -> None:
    if count > settings.max_request_rows:
        detail = f"The request has more rows than {settings.limit('max_request_rows')}. Send it in parts."
        raise TooLarge("too_many_rows", detail)


@contextmanager
def opened(upload: Upload, settings: Settings, dataset: bool) -> Iterator[Source]:
    """The table in a body. The temporary files that decompression needs last as long as the context."""
    with unpacked(upload, settings, dataset) as source:
        if source.format == "json":
            _decode_table(source, settings, dataset)
        yield source


@contextmanager
def unpacked(upload: Upload, settings: Settings, dataset: bool) -> Iterator[Source]:
    """The same, with JSON not yet decoded."""
    limit = byte_limit(upload.content_type, settings, dataset)
    with ExitStack() as stack:
        content = upload.content
        file: IO[bytes] = io.BytesIO(content) if isinstance(content, bytes) else stack.enter_context(content.open("rb"))
        file = stack.enter_context(decompressed(file, upload.content_encoding, limit, settings))
        media = _media_type(upload.content_type)
        if media == MULTIPART:
            source = _file_part(file, _parameter(upload.content_type, b"boundary"), settings, dataset, stack)
        else:
            source = Source(_format_of(media), file, limit, _parameter(upload.content_type, b"charset"))
        check_size(source.file.seek(0, io.SEEK_END), source.limit, settings)
        source.file.seek(0)
        yield source


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _parameter(content_type: str | None, name: bytes) -> str | None:
    if not content_type or ";" not in content_type:
        return None
    return parse_options_header(content_type.encode("latin-1", "replace"))[1].get(name, b"").decode("latin-1") or None


def _format_of(media: str) -> Format:
    if found := MEDIA_TYPES.get(media) or _ALIASES.get(media.removeprefix("application/")):
        return found
    sent = f"Content-Type {quoted(media)} is not a table" if media else "The request has no Content-Type"
    raise UnsupportedMedia(
        "unsupported_media_type",
        f"{sent}. Add a header that names the format, as in -H 'Content-Type: text/csv', or send the file as "
        f"-F file=@sales.csv. The types are {', '.join([*MEDIA_TYPES, MULTIPART])}.",
    )


def _limit_of(format: Format, dataset: bool) -> str:
    return "max_dataset_bytes" if dataset and format not in ("json", "xlsx") else "max_body_bytes"


@contextmanager
def decompressed(file: IO[bytes], encoding: str, limit: str, settings: Settings) -> Iterator[IO[bytes]]:
    """A body without its Content-Encoding, held to the size that the setting `limit` allows."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        yield file
        return
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise UnsupportedMedia("unsupported_encoding", f"Content-Encoding {quoted(encoding)} is unknown. Use gzip.")
    new_stream = partial(zlib.decompressobj, 32 + zlib.MAX_WBITS)  # With 32 added, zlib reads either header.
    stream = new_stream()
    with tempfile.SpooledTemporaryFile(8 * 2**20) as output:
        with suppress(zlib.error):
            # gzip may have several members, with zeros after each. 8 kB of it hold at most 8 MB.
            while data := stream.unused_data.lstrip(b"\0") or file.read(2**13):
                if stream.eof and (data := data.lstrip(b"\0")):
                    stream = new_stream()
                output.write(stream.decompress(data))
                check_size(output.tell(), limit, settings)
        if not stream.eof:
            raise Invalid("bad_gzip", f"The body is not whole, valid {encoding}. Compress and send it again.")
        output.seek(0)
        yield output


def _file_part(body: IO[bytes], boundary: str | None, settings: Settings, dataset: bool, stack: ExitStack) -> Source:
    fields: list[Field] = []
    files: list[File] = []
    ended: list[bool] = []

    def on_file(part: File) -> None:
        stack.callback(part.close)
        files.append(part)
        if len(files) > 1:
            raise ValueError("it has more than one file")

    try:
        limits = {"MAX_FIELDS": settings.max_columns + 100, "MAX_FIELD_SIZE": 2**16}
        parser = FormParser(MULTIPART, fields.append, on_file, lambda: ended.append(True), boundary, config=limits)
        while chunk := body.read(2**20):
            parser.write(chunk)
        if not ended:
            raise ValueError("it breaks off before its last boundary")
        if not files or files[0].field_name != b"file":
            raise ValueError("it has no file in a part named `file`")
        values: dict[str, list[str]] = {}
        for part in fields:
            values.setdefault((part.field_name or b"").decode(), []).append((part.value or b"").decode())
    except ValueError as error:
        raise Invalid("bad_multipart", f"The form can't be read: {error}. Send one file: -F file=@sales.csv.") from None

    name = (files[0].file_name or b"").decode(errors="replace").lower()
    extension = PurePosixPath(name.removesuffix(".gz")).suffix
    format = EXTENSIONS.get(extension) or MEDIA_TYPES.get(_media_type(files[0].content_type or ""))
    limit = _limit_of(format or "csv", dataset)
    file: IO[bytes] = files[0].file_object
    file.seek(0)
    if name.endswith(".gz"):
        file = stack.enter_context(decompressed(file, "gzip", limit, settings))
    if format is None:
        encoding, media = text_encoding.detect(file)
        if not encoding:
            detail = f"The file {quoted(name)} is {media}, not a table. Send CSV, xlsx, Parquet, JSON or NDJSON."
            raise UnsupportedMedia("unsupported_media_type", detail)
    options = {option: given[0] if len(given) == 1 else given for option, given in values.items()}
    return Source(format or "csv", file, limit, _parameter(files[0].content_type, b"charset"), options)


def _decode_table(source: Source, settings: Settings, dataset: bool) -> None:
    encoding = text_encoding.encoding_of(source.file, None)
    body = b"".join(text_encoding.utf8_chunks(source.file, encoding, -1)).removeprefix(codecs.BOM_UTF8)
    if not dataset and len(body) > 2 * settings.max_request_rows and body.count(b"{") > settings.max_request_rows:
        check_rows(rows_in(body), settings)
    if dataset and can_be_cut(body, text_encoding.BLOCK_BYTES):
        source.decoded = body
        return
    source.decoded, options = decode_table(body, settings)
    source.options.update(options)
