"""The fast path: predictions and actuals are answered straight from the HTTP parser's events.

A task, the ASGI messages and FastAPI's routing cost several times what a prediction does. Only the plainest requests
take it: a body of a small, declared length, on a connection with nothing else under way. Any other goes on to
uvicorn, and reaches the same handler through its FastAPI route.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from fastapi.routing import APIRoute
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from app.api.auth import check_access, find_caller, keys_expired, required_scopes
from app.api.dependencies import SMALL_BYTES, RequestContext
from app.api.middleware import assign_id, observe
from app.api.problems import problem_reply
from app.api.routers import predictions
from app.api.server.connection import Connection
from app.api.v2 import inference
from app.services.idempotency import Reply
from app.services.runtime.dispatcher import MAX_INLINE_BYTES
from app.services.serving.group_commit import EagerFuture

# The memory for all the larger bodies that are still arriving. Past it they go to FastAPI, which spools them.
MAX_RESERVED_BYTES = 16 * 2**20
MAX_URL_BYTES = 500

_PLAIN_URL = re.compile(rb"(/[\w.:/-]+)(?:\?([!-\"$-~]*))?")
_REPLY = b"%bcontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"


# Each endpoint, and the function that it calls with the context, the body and the path's parameters.
_HANDLERS: dict[object, Callable[..., Awaitable[Reply]]] = {
    predictions.predict: predictions.submit_predictions,
    predictions.report_actuals: predictions.submit_actuals,
    inference.infer: inference.submit_inference,
    inference.infer_with_version: inference.submit_inference,
}


class FastRoute(NamedTuple):
    """A URL's route, with the scopes that the route declares. `asgi` is the URL's part of the ASGI scope."""

    route: APIRoute
    scopes: list[str]
    handler: Callable[..., Awaitable[Reply]]
    parameters: Sequence[str]
    asgi: dict[str, Any]


class _Exchange:
    """One request and its reply. It stands where uvicorn keeps its own cycle, and has what uvicorn asks of that."""

    __slots__ = ("body", "context", "disconnected", "keep_alive", "more_body", "response_complete", "scope", "target")

    response_started = False
    message_event = asyncio.Event()

    def __init__(self, context: RequestContext, target: FastRoute, keep_alive: bool) -> None:
        self.context, self.scope, self.target, self.keep_alive = context, context.scope, target, keep_alive
        self.body, self.more_body, self.response_complete = b"", True, False


class FastPathConnection(Connection):
    _all_reserved: ClassVar[int] = 0
    _reserved = 0
    _defaults: object = None
    cycle: Any
    tasks: set[asyncio.Task[Any]]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._max_bytes = min(MAX_INLINE_BYTES, self.app_state["service"].settings.max_body_bytes)

    def connection_lost(self, exc: Exception | None) -> None:
        self._reserve(0)
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        parser, scope, before = self.parser, self.scope, self.cycle
        eligible = parser.get_method() == b"POST" and len(self.url) <= MAX_URL_BYTES
        target = _match(self.root_path, self.url) if eligible else None
        is_free = (before is None or before.response_complete) and not self.flow.write_paused
        if not (target and is_free) or self.expect_100_continue or parser.should_upgrade():
            return super().on_headers_complete()
        scope.update(target.asgi)  # type: ignore[typeddict-item]
        context = RequestContext(scope, None)  # type: ignore[arg-type]
        if b"idempotency-key" in context.headers and context.is_encoded():
            return super().on_headers_complete()
        length = int(context.headers.get(b"content-length", 0))
        if not 0 < length <= self._max_bytes or (length > SMALL_BYTES and not self._reserve(length)):
            return super().on_headers_complete()
        version = scope["http_version"] = parser.get_http_version()
        keep_alive = version == "1.1" and parser.should_keep_alive()
        self.cycle = _Exchange(context, target, keep_alive and context.started < self.deadline)
        return None

    def on_body(self, body: bytes) -> None:
        if type(self.cycle) is _Exchange:
            self.cycle.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        exchange = self.cycle
        if type(exchange) is not _Exchange or not exchange.more_body:
            return super().on_message_complete()
        if self._reserved:
            self._reserve(0)
        self._exchange, context, body, target = exchange, exchange.context, exchange.body, exchange.target
        exchange.body, exchange.more_body = b"", False
        assign_id(context)
        try:
            pending = (_handle_with_fresh_keys if keys_expired(context) else _handle)(context, target, body)
        except Exception as error:
            return self._send(problem_reply(context, error))
        if type(pending) is EagerFuture:
            pending.on_done = self._on_done
            return None
        task: Any = asyncio.ensure_future(pending)
        # A shutdown waits for these.
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        task.add_done_callback(self._on_done)
        return None

    def _reserve(self, length: int) -> bool:
        """Reserves memory for this connection's next body, and gives back what the last one had."""
        after = FastPathConnection._all_reserved - self._reserved + length
        if after <= MAX_RESERVED_BYTES:
            FastPathConnection._all_reserved, self._reserved = after, length
        return after <= MAX_RESERVED_BYTES

    def _on_done(self, pending: asyncio.Future[Reply]) -> None:
        try:
            reply = pending.result()
        except asyncio.CancelledError:
            return self.transport.close()
        except Exception as error:
            reply = problem_reply(self._exchange.context, error)
        return self._send(reply)

    def _send(self, reply: Reply) -> None:
        exchange, (body, status, media_type, headers) = self._exchange, reply
        exchange.response_complete = True
        if not self.transport.is_closing():
            # uvicorn makes a new list each second, for the date.
            if self._defaults is not (defaults := self.server_state.default_headers):
                self._defaults, self._default_lines = defaults, b"".join([b"%b: %b\r\n" % pair for pair in defaults])
            more = self._default_lines if exchange.keep_alive else self._default_lines + b"connection: close\r\n"
            more += _header_lines(headers, exchange.context.negotiated)
            parts = (STATUS_LINE[status], media_type.encode(), len(body), exchange.context.id, more, body)
            self.transport.write(_REPLY % parts)
            if not exchange.keep_alive:
                self.transport.close()
            elif self.pipeline:
                self.on_response_complete()
        observe(exchange.context, exchange.target.route, status)

    def _check_timeouts(self) -> None:
        # uvicorn's timer for an idle connection is set here, as one for each reply would cost too much.
        is_idle = type(self.cycle) is _Exchange and self.cycle.response_complete and self.cycle.scope is self.scope
        if is_idle and self.timeout_keep_alive_task is None:
            self.on_response_complete()
        super()._check_timeouts()


@lru_cache(maxsize=256)
def _header_lines(headers: tuple[tuple[str, str], ...], negotiated: bool) -> bytes:
    return b"vary: Accept\r\n" * negotiated + "".join(f"{name}: {value}\r\n" for name, value in headers).encode()


def _handle(context: RequestContext, target: FastRoute, body: bytes) -> Awaitable[Reply]:
    """As a rule this gives a plain future, which costs much less than a task."""
    check_access(context, find_caller(context), target.scopes, target.route)
    return target.handler(context, body, *target.parameters)


async def _handle_with_fresh_keys(context: RequestContext, target: FastRoute, body: bytes) -> Reply:
    # All the requests that arrive in one turn of the event loop come here, and only the first need read the keys.
    if keys_expired(context):
        await context.service.keys.refresh()
    return await _handle(context, target, body)


@lru_cache(maxsize=4096)
def _match(root_path: str, url: bytes) -> FastRoute | None:
    if plain := _PLAIN_URL.fullmatch(url):
        path = plain[1].decode()
        for route in (*predictions.router.routes, *inference.router.routes):
            if isinstance(route, APIRoute) and route.endpoint in _HANDLERS:
                match, scopes = route.path_regex.match(path), required_scopes(route)
                if match and scopes is not None:
                    asgi = {"method": "POST", "path": root_path + path, "query_string": plain[2] or b""}
                    return FastRoute(route, scopes, _HANDLERS[route.endpoint], match.groups(), asgi)
    return None
