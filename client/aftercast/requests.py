"""The ways in which a call makes its request and reads its reply."""

import io
import json
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import IO, Any, TypeVar

import httpx

from aftercast import frames
from aftercast.connection import authorization, service_url
from aftercast.encoding import given, query_string, to_json
from aftercast.errors import warn_of
from aftercast.files import CHUNK_BYTES, MEDIA_TYPES, File, Location, Stream, export_type, stream_of, writing
from aftercast.frames import Library
from aftercast.retries import exchange, not_aftercast
from aftercast.steps import Pages, Send, Steps, computed
from aftercast.tables import Body

T = TypeVar("T")
Options = Mapping[str, Any]
Target = Library | Location | File

PAGE_ITEMS = 10_000
FIRST_PAGE_ITEMS = 1000
LIBRARIES: dict[object, Library] = {"pandas": "pandas", "polars": "polars", "arrow": "arrow"}

_JSON = MEDIA_TYPES["json"]
# Parsing a URL takes as long as the service takes to predict.
_parsed = lru_cache(256)(httpx.URL)


def keyed(idempotency_key: str | None) -> dict[str, str]:
    """The header that makes a write count once, with the caller's key or a new one."""
    if idempotency_key and not (idempotency_key.isascii() and idempotency_key.isprintable()):
        raise ValueError("An idempotency key has only printable ASCII characters.")
    return {"Idempotency-Key": idempotency_key.strip() if idempotency_key else os.urandom(16).hex()}


def json_body(fields: Options) -> Body:
    return Body(to_json(given(fields)), {"Content-Type": _JSON})


class Requests:
    """The base of each group of calls. A path starts after the service's address, as in `v1/models`."""

    def __init__(self, url: str | None, key: str | None, retries: int, warn: bool) -> None:
        self._url = service_url(url)
        self._prefix = str(self._url).rstrip("/") + "/"
        self._headers = authorization(key)
        self._retries, self._warn = retries, warn

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._url.copy_with(userinfo=b''))!r})"

    def _send(
        self,
        method: str,
        path: str,
        query: Options | None = None,
        body: Body | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        harmless: bool = False,
        sink: IO[bytes] | None = None,
        retries: int | None = None,
    ) -> Steps[httpx.Response]:
        """A POST that may have arrived is sent again only with an idempotency key, or where it is `harmless`."""
        headers = {"Accept": _JSON, **self._headers, **(body.headers if body else {}), **(headers or {})}
        content = body.content if body else None
        if isinstance(content, bytes) and len(content) > CHUNK_BYTES:
            content = stream_of(io.BytesIO(content))  # httpx takes quadratic time to send one large `bytes`.
        if isinstance(content, Stream) and content.size is not None:
            headers["Content-Length"] = str(content.size)
        words = query_string(query) if query else ""
        send = Send(method, _parsed(self._prefix + path + (words and f"?{words}")), headers, content, sink)
        repeatable = method != "POST" or harmless or "Idempotency-Key" in headers
        reply = yield from exchange(send, repeatable, self._retries if retries is None else retries)
        if reply.status_code != 204 and not reply.headers.get("content-type", "").startswith(headers["Accept"]):
            raise not_aftercast(send, reply)
        return reply

    def _fetch(self, kind: Callable[[Any], T], method: str, path: str, *parts: Any, **how: Any) -> Steps[T]:
        """The JSON reply as a `kind`. The other arguments are those of `_send`."""
        content = (yield from self._send(method, path, *parts, **how)).content or b"{}"
        if len(content) > CHUNK_BYTES:
            return kind((yield from computed(lambda: json.loads(content))))
        return kind(json.loads(content))

    def _delete(self, path: str, query: Options | None = None) -> Steps[None]:
        yield from self._send("DELETE", path, query)

    def _pages(self, kind: Callable[[Any], T], path: str, options: Options) -> Pages[T]:
        """`limit` counts the items in all."""
        cursor, left, size = options.get("cursor"), options.get("limit"), FIRST_PAGE_ITEMS
        first_page: dict[str, Any] = {}

        def following() -> Steps[list[T] | None]:
            nonlocal cursor, left, size
            if left == 0:
                return None
            query = {**options, "cursor": cursor, "limit": min(size, left or size)}
            page: dict[str, Any] = yield from self._fetch(dict, "GET", path, query)
            if not first_page:
                first_page.update(page, items=None)
            cursor, size = page["next"], PAGE_ITEMS
            left = 0 if not cursor else left and left - len(page["items"])
            return [kind(item) for item in page["items"]]

        return Pages(following, first_page)

    def _table(
        self, to: Target, method: str, path: str, *parts: Any, headers: Options | None = None, **how: Any
    ) -> Steps[Any]:
        """The reply as a frame of a library that reads Parquet, or written to a file."""
        if isinstance(to, str) and (library := LIBRARIES.get(to)):
            file, accept = io.BytesIO(), {"Accept": MEDIA_TYPES["parquet"]}
            yield from self._send(method, path, *parts, headers={**(headers or {}), **accept}, sink=file, **how)
            return (yield from computed(lambda: frames.from_parquet(file, library)))
        target = to if isinstance(to, File) else File(to)
        accept = {"Accept": export_type(target)}
        # The file is opened first: were that to fail afterwards, predictions would be recorded and their ids unseen.
        with writing(target.location) as sink:
            yield from self._send(method, path, *parts, headers={**(headers or {}), **accept}, sink=sink, **how)
        return None

    def _all_items(self, path: str, options: Options) -> Steps[list[dict[str, Any]]]:
        pages: Pages[dict[str, Any]] = self._pages(dict, path, options)
        items = []
        while (page := (yield from pages.following())) is not None:
            items += page
        return items

    def _with_warnings(self, reply: T) -> T:
        """Passes a reply's `warnings` on as Python's."""
        if self._warn and isinstance(reply, dict):
            warn_of(reply)
        return reply


def needs_json(to: Target | None) -> bool:
    """Whether `to` is pandas without pyarrow, which can't read Parquet."""
    return isinstance(to, str) and to in LIBRARIES and not frames.reads_parquet(LIBRARIES[to])
