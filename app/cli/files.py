"""Tables from files to the service and back, a chunk at a time."""

import json
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from typer import BadParameter

from app.cli.client import Api, Body
from app.cli.display import note, progress, table
from app.cli.parameters import Reading

ROWS_SHOWN = 50

_CHUNK_BYTES = 2**20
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


@contextmanager
def sending(path: str, reading: Reading, idempotency_key: str | None = None) -> Iterator[Body]:
    name = Path(path).name.lower()
    extension = name.removesuffix(".gz").rpartition(".")[2]
    headers = {"Content-Type": MEDIA_TYPES.get(reading.format or extension, MEDIA_TYPES["csv"])}
    if name.endswith(".gz"):
        headers["Content-Encoding"] = "gzip"
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            # The service takes a long silence for a lost client, and a pipe may be as slow as it likes.
            shutil.copyfileobj(file, spool := stack.enter_context(tempfile.TemporaryFile()))
            spool.seek(0)
            file = spool
        size = os.fstat(file.fileno()).st_size - file.tell()
        headers["Content-Length"] = str(size)
        advance = stack.enter_context(progress(f"Sending {Path(path).name}", size))
        yield Body(_chunks(file, size, advance), headers, idempotency_key)


def _chunks(file: IO[bytes], size: int, advance: Callable[[float], None]) -> Iterator[bytes]:
    """Just the bytes that were announced, also of a file that is still growing."""
    sent = 0
    while sent < size:
        chunk = file.read(min(_CHUNK_BYTES, size - sent))
        if not chunk:
            raise OSError("The file shrank while it was being sent")
        yield chunk
        advance(sent := sent + len(chunk))


def wants_table(api: Api, output: Path | None) -> bool:
    """Whether rows are for a file or for another program, which get them all."""
    if output and api.json:
        raise BadParameter("Give --output or --json, not both.")
    return output is not None or not (api.json or sys.stdout.isatty())


def receive(api: Api, method: str, path: str, body: Body, output: Path | None, **query: Any) -> None:
    """Streams the reply to a file, which appears whole or not at all, or as CSV to standard output."""
    extension = output.suffix.lower()[1:] if output else "csv"
    if extension not in ("csv", "parquet"):
        raise BadParameter("--output takes a file that ends in .csv or .parquet.")
    body.headers["Accept"] = MEDIA_TYPES[extension]
    # The file is opened first: were that to fail afterwards, the predictions would be recorded and their ids unseen.
    with _writing(output) as file, api.stream(method, path, body, **query) as reply:
        file.writelines(reply.iter_bytes())
    if output:
        note(f"Wrote {output}.")


@contextmanager
def _writing(output: Path | None) -> Iterator[IO[bytes]]:
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output)) from None
    try:
        with file:
            yield file
        if output.exists():
            shutil.copymode(output, draft)
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)


def list_rows(api: Api, path: str, output: Path | None, columns: list[str] | None = None, **query: Any) -> None:
    """A list that may be of any length."""
    if wants_table(api, output):
        with progress(f"Writing {output}") if output else ExitStack():
            receive(api, "GET", path, Body(), output, **query)
    elif api.json:
        sys.stdout.writelines(json.dumps(item) + "\n" for item in api.items(path, **query))
    else:
        page = api.request("GET", path, limit=ROWS_SHOWN, **query)
        table(page["items"], columns)
        if page["next"]:
            note(f"These are the first {ROWS_SHOWN}. --output FILE, or a pipe, gets them all.")
