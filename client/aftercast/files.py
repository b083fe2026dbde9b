"""Files to the service and back, a chunk at a time."""

import io
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

Format = Literal["csv", "tsv", "json", "ndjson", "parquet", "xlsx"]
Location = str | os.PathLike[str] | IO[bytes]

CHUNK_BYTES = 2**20

_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MEDIA_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "json": "application/json",
    "ndjson": "application/x-ndjson",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
    "pq": "application/vnd.apache.parquet",
    "xlsx": _XLSX,
    "xlsm": _XLSX,
}


@dataclass
class File:
    """A path or an open binary file, whose name doesn't tell its `format` or whose `progress` is wanted.

    `progress` is called with the bytes sent so far and the bytes in all.
    """

    location: Location
    format: Format | None = None
    progress: Callable[[int, int], None] | None = None

    @property
    def name(self) -> str:
        is_path = isinstance(self.location, str | os.PathLike)
        return str(self.location if is_path else getattr(self.location, "name", "")).lower()

    @property
    def extension(self) -> str:
        return self.format or self.name.removesuffix(".gz").rpartition(".")[2]


@dataclass
class Stream:
    """A request's body that `chunks` gives anew for each try. `size` is None where it is not known ahead."""

    chunks: Callable[[], Iterator[bytes]]
    size: int | None = None

    async def chunks_async(self) -> AsyncIterator[bytes]:
        from anyio import to_thread

        chunks = self.chunks()
        while chunk := await to_thread.run_sync(next, chunks, b""):
            yield chunk


def stream_of(file: IO[bytes], progress: Callable[[int, int], None] | None = None) -> Stream:
    """The rest of a file as it is now, also where it is still growing."""
    start = file.tell()
    size = file.seek(0, os.SEEK_END) - start

    def chunks() -> Iterator[bytes]:
        file.seek(start)
        sent = 0
        while sent < size:
            chunk = file.read(min(CHUNK_BYTES, size - sent))
            if not chunk:
                raise OSError("The file shrank while it was being sent")
            yield chunk
            sent += len(chunk)
            if progress:
                progress(sent, size)

    return Stream(chunks, size)


def open_body(source: File, stack: ExitStack) -> tuple[Stream, dict[str, str]]:
    """The body and its headers. What has to be closed afterwards goes on `stack`."""
    headers = {"Content-Type": MEDIA_TYPES.get(source.extension, MEDIA_TYPES["csv"])}
    if source.name.endswith(".gz") and _is_plain(source.location):
        headers["Content-Encoding"] = "gzip"
    if isinstance(source.location, io.TextIOBase):
        raise TypeError("The file is open as text. Open it with 'rb', or give its path.")
    file = source.location
    if isinstance(file, str | os.PathLike):
        file = stack.enter_context(Path(file).expanduser().open("rb"))
    if not _is_regular(file):
        # A retry must read it again, and the service takes a slow pipe's long silence for a lost client.
        shutil.copyfileobj(file, spool := stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        spool.seek(0)
        file = spool
    return stream_of(file, source.progress), headers


def _is_plain(location: Location) -> bool:
    """It gives the bytes that are on disk, unlike a file from `gzip.open`."""
    return isinstance(location, str | os.PathLike | io.BufferedReader | io.FileIO)


def _is_regular(file: IO[bytes]) -> bool:
    return isinstance(file, io.BytesIO) or (_is_plain(file) and stat.S_ISREG(os.fstat(file.fileno()).st_mode))


def export_type(target: File) -> str:
    """The `Accept` header. An open file gets CSV unless its name or `format` says Parquet."""
    if target.extension in ("csv", "parquet") and not target.name.endswith(".gz"):
        return MEDIA_TYPES[target.extension]
    if target.format or isinstance(target.location, str | os.PathLike):
        raise ValueError("`to` is 'pandas', 'polars', 'arrow', an open file, or a path that ends in .csv or .parquet.")
    return MEDIA_TYPES["csv"]


@contextmanager
def writing(location: Location) -> Iterator[IO[bytes]]:
    """A file at a path appears whole or not at all."""
    if isinstance(location, io.TextIOBase):
        raise TypeError("The file is open as text. Open it with 'wb', or give its path.")
    if not isinstance(location, str | os.PathLike):
        yield location
        location.flush()
        return
    path = Path(location).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder")
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
