"""What routes depend on: the settings, the running service, and the request's context."""

import os
import re
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import IO, Annotated, Any, ClassVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.types import Receive, Scope

from app.api.request_hash import request_hashes, running_hash
from app.errors import Invalid, Problem, TooLarge, Unavailable, UnsupportedMedia, quoted
from app.schemas.plain import NAME_PATTERN
from app.services.automation.events import Author
from app.services.idempotency import IdempotencyKey
from app.services.keys import Caller
from app.services.runtime.dispatcher import MAX_INLINE_BYTES, Dispatcher
from app.services.runtime.threads import run_aside
from app.services.sessions import Session
from app.settings import Settings
from app.tabular.upload import MULTIPART, Upload, byte_limit

# Past this many unfinished bodies, the next wait in files, so that slow clients can't fill the memory.
BODIES_IN_MEMORY = 32
# Up to this size they never do.
SMALL_BYTES = 2**14

# Closing a file frees its pages, which for more than this the event loop should not wait for.
_SLOW_TO_FREE_BYTES = 2**24
_NO_QUERY: dict[str, Any] = {}
# Headers whose lines add up to one list, and what joins them.
_LISTS = {b"accept": b",", b"prefer": b",", b"content-encoding": b",", b"cookie": b"; "}
_MODEL_PATH = re.compile(rf"/(?:v1|v2|ui)/models/({NAME_PATTERN})(?:[:/]|\Z)")
_OPEN_FILES = Path("/proc/self/fd").is_dir()


class RequestTimeout(Problem):
    status = 408


class RequestContext:
    """One HTTP request, lighter than Starlette's. `receive` is None on the fast path, where the body comes whole."""

    _unfinished: ClassVar[int] = 0

    id = b""
    error_code = ""
    caller: Caller | None = None
    session: Session | None = None
    # The keys could not be read anew; the reply depends on `Accept`.
    stale_keys = negotiated = False
    _spool: IO[bytes] | None = None
    _spooled_bytes = 0
    _request_hashes: tuple[str, str] | None = None

    def __init__(self, scope: Scope, receive: Any) -> None:
        self.service: Dispatcher = scope["state"]["service"]
        self.scope, self.started = scope, monotonic()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]):
            for name in _LISTS.keys() & self.headers.keys():
                self.headers[name] = _LISTS[name].join(value for each, value in scope["headers"] if each == name)
        self.root_path: str = scope["root_path"]
        self.path: str = scope["path"].removeprefix(self.root_path)
        self._receive: Receive = receive

    def close(self) -> None:
        if self._spool is None:
            return
        if self._spooled_bytes > _SLOW_TO_FREE_BYTES:
            run_aside(partial(_discard, self._spool))
        else:
            _discard(self._spool)

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def media_type(self) -> str:
        return self.header(b"content-type").partition(";")[0].strip().lower()

    def is_encoded(self) -> bool:
        """Whether the body is compressed or a form. Unpacking it is no work for the event loop."""
        return b"content-encoding" in self.headers or self.media_type() == MULTIPART

    def query(self) -> dict[str, Any]:
        """An option that is given more than once has a list of values."""
        if not self.scope["query_string"]:
            return _NO_QUERY
        given: dict[str, list[str]] = {}
        for name, value in parse_qsl(self.scope["query_string"].decode(errors="replace"), keep_blank_values=True):
            given.setdefault(name, []).append(value)
        return {name: values[0] if len(values) == 1 else values for name, values in given.items()}

    async def upload(self, dataset: bool = False) -> Upload:
        """The body, as a table in any format."""
        return self.as_upload(await self.table_body(dataset))

    async def table_body(self, dataset: bool = False) -> bytes | Path:
        return await self.body(byte_limit(self.header(b"content-type"), self.service.settings, dataset))

    def as_upload(self, body: bytes | Path) -> Upload:
        return Upload(body, self.header(b"content-type"), self.header(b"content-encoding"))

    async def json_body(self) -> bytes | Path:
        body = await self.body()
        media_type = self.media_type()
        if body and media_type != "application/json":
            detail = f"This takes JSON, not {quoted(media_type)}. Add the header 'Content-Type: application/json'."
            raise UnsupportedMedia("unsupported_media_type", detail)
        if self.header(b"content-encoding") not in ("", "identity"):
            raise UnsupportedMedia("unsupported_encoding", "Only tables may be compressed. Send this body as it is.")
        return body

    async def body(self, limit: str = "max_body_bytes") -> bytes | Path:
        """In memory where it is small, else in a file that lasts as long as the request. `limit` names a setting."""
        max_bytes: int = getattr(self.service.settings, limit)
        declared = int(self.headers.get(b"content-length", 0))
        if declared > max_bytes:
            raise self._too_large(limit)
        if declared > MAX_INLINE_BYTES:
            self.service.expect_body(declared, self.as_upload(b"") if limit == "max_dataset_bytes" else None)
        message = await self._receive()
        if message["type"] == "http.request" and not message.get("more_body") and 0 < declared <= MAX_INLINE_BYTES:
            body: bytes | Path = message["body"]
        else:
            RequestContext._unfinished += 1
            try:
                body = await self._read_chunks(message, max_bytes, limit)
            finally:
                RequestContext._unfinished -= 1
        if (
            b"idempotency-key" in self.headers
            and not self._request_hashes
            and (isinstance(body, Path) or self.is_encoded())
        ):
            self._request_hashes = await self.service.run(lambda _: self._hash(body, limit))
        return body

    async def _read_chunks(self, message: Any, max_bytes: int, limit: str) -> bytes | Path:
        chunks: list[bytes] = []
        size, path = 0, None
        digest = running_hash(self._target(), self.as_upload(b"")) if b"idempotency-key" in self.headers else None
        while message["type"] == "http.request":
            chunks.append(message.pop("body", b""))
            size += len(chunks[-1])
            if size > max_bytes:
                raise self._too_large(limit)
            if digest:
                digest.update(chunks[-1])
            if path or size > (MAX_INLINE_BYTES if RequestContext._unfinished <= BODIES_IN_MEMORY else SMALL_BYTES):
                path, self._spooled_bytes = self._write(chunks), size
            if not message.get("more_body"):
                self._request_hashes = (digest.hexdigest(),) * 2 if digest else None
                if path is None:
                    return b"".join(chunks)
                return path if size > MAX_INLINE_BYTES else path.read_bytes()
            message = await self._receive()
        raise RequestTimeout("broken_off", "The connection closed before the end of the body.")

    def _write(self, chunks: list[bytes]) -> Path:
        try:
            if self._spool is None:
                self._spool = _temporary_file()
            self._spool.writelines(chunks)
            self._spool.flush()
        except OSError as error:
            detail = f"The body could not be kept in the temporary folder: {error.strerror}."
            raise Unavailable("no_room", detail) from error
        chunks.clear()
        return Path(f"/proc/{os.getpid()}/fd/{self._spool.fileno()}" if _OPEN_FILES else self._spool.name)

    def _too_large(self, limit: str) -> TooLarge:
        detail = f"The body has more bytes than {self.service.settings.limit(limit)}. Send it in parts."
        return TooLarge("too_large", detail)

    def idempotency_key(self, body: bytes | Path) -> IdempotencyKey | None:
        """The request's `Idempotency-Key`, with a hash of what it asks."""
        key = self.headers.get(b"idempotency-key")
        if key is None:
            return None
        if not (0 < len(key) <= 255 and key.isascii() and key.decode().isprintable()):
            raise Invalid("bad_idempotency_key", "An Idempotency-Key is 1 to 255 printable ASCII characters.")
        owner = self.caller.owner if self.caller else ""
        hashes = self._request_hashes or self._hash(body, "max_body_bytes")
        return IdempotencyKey(owner, key.decode(), *hashes, self.model_in_path())

    def model_in_path(self) -> str:
        """The name, without any version. It is empty where the path names no model."""
        match = _MODEL_PATH.match(self.path)
        return match[1] if match else ""

    def author(self, reason: str | None = None) -> Author:
        """The caller, for the event that a write makes."""
        return Author(self.caller.name or self.caller.owner if self.caller else None, reason)

    def _hash(self, body: bytes | Path, limit: str) -> tuple[str, str]:
        return request_hashes(self._target(), self.as_upload(body), limit, self.service.settings)

    def _target(self) -> str:
        return repr((self.path, sorted(self.query().items())))


def _temporary_file() -> IO[bytes]:
    """On Linux the file has no name, so that not even `kill -9` leaves it behind.

    Elsewhere it is opened again by name, which Windows forbids for a file that is deleted on closing.
    """
    return tempfile.TemporaryFile() if _OPEN_FILES else tempfile.NamedTemporaryFile(prefix="aftercast-", delete=False)


def _discard(spool: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes again what a full disk did not take.
        spool.close()
    if not _OPEN_FILES:
        with suppress(OSError):
            os.unlink(spool.name)


def get_settings() -> Settings:
    """Called once, when the application starts, so an override must be in place by then."""
    return Settings()


async def get_context(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


async def get_service(request: Request) -> Dispatcher:
    return (await get_context(request)).service


ContextDep = Annotated[RequestContext, Depends(get_context)]
ServiceDep = Annotated[Dispatcher, Depends(get_service)]
