"""A reply that is written to a temporary file at the service's pace, and read from it at the client's."""

import asyncio
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from app.services.runtime.threads import run_aside

READ_BYTES = 2**20
POLL_SECONDS = 0.005

# Opens the file with "r+b", so as not to make it anew when the reader has left.
Writer = Callable[[Path], Coroutine[Any, Any, None]]


async def spooled(write: Writer) -> AsyncIterator[bytes]:
    """The file's bytes as they are written. An error before the first is raised here, in time for a reply."""
    pieces = _follow(write)
    first = await anext(pieces, b"")

    async def stream() -> AsyncIterator[bytes]:
        async with aclosing(pieces):
            yield first
            async for piece in pieces:
                yield piece

    return stream()


async def _follow(write: Writer) -> AsyncGenerator[bytes]:
    """The file loses its name once the writer has it open, so that not even `kill -9` leaves its content behind."""
    descriptor, name = tempfile.mkstemp()
    path, file, sent = Path(name), os.fdopen(descriptor, "rb", buffering=0), 0
    writing = asyncio.create_task(write(path))
    try:
        while True:
            if finished := writing.done():
                writing.result()
            if os.fstat(descriptor).st_size > sent:
                piece = await asyncio.to_thread(file.read, READ_BYTES)
                if not sent:
                    _unlink(path)
                sent += len(piece)
                yield piece
            elif finished:
                return
            else:
                await asyncio.wait([writing], timeout=POLL_SECONDS)
    finally:
        writing.cancel()
        _unlink(path)
        # Closing frees the file's pages, which neither the reply's end nor the event loop should wait for.
        run_aside(file.close)


def _unlink(path: Path) -> None:
    with suppress(OSError):  # Windows refuses while the file is open.
        path.unlink()
