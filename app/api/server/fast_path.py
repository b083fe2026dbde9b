"""The short way in: predictions and actuals are answered straight from the HTTP parser's events.

A task, the ASGI messages and FastAPI's routing cost several times what a prediction does. Only the plainest requests
come this way: a body of a small, declared length, on a connection with nothing else under way. Any other goes on to
uvicorn, and reaches the same handler through its FastAPI route.
"""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from app.api.dependencies import SMALL_BYTES, RequestContext
from app.api.middleware import FastRoute, RequestMiddleware
from app.api.server.connection import Connection
from app.services.idempotency import Reply
from app.services.runtime.dispatcher import MAX_INLINE_BYTES

# What all the larger bodies that are still on their way may take. Past it they go the long way, which spools them.
AWAITED_BYTES = 16 * 2**20
URL_BYTES = 500

_PLAIN_URL = re.compile(rb"(/[\w.:/-]+)(?:\?([!-\"$-~]*))?")
_REPLY = b"%bcontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"


class _Target(NamedTuple):
    way: FastRoute
    parts: Sequence[str]
    scope: dict[str, Any]


class _Exchange:
    """One request and its reply. It stands where uvicorn keeps its own cycle, and has what uvicorn asks of that."""

    __slots__ = ("body", "call", "disconnected", "keep_alive", "more_body", "response_complete", "scope", "target")

    response_started = False
    message_event = asyncio.Event()

    def __init__(self, call: RequestContext, target: _Target, keep_alive: bool) -> None:
        self.call, self.scope, self.target, self.keep_alive = call, call.scope, target, keep_alive
        self.body, self.more_body, self.response_complete = b"", True, False


class FastPathConnection(Connection):
    _all_awaited: ClassVar[int] = 0
    _awaited = 0
    _defaults: object = None
    cycle: Any
    tasks: set[asyncio.Task[Any]]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._gate: RequestMiddleware = self.app_state["gate"]
        self._most = min(MAX_INLINE_BYTES, self.app_state["service"].settings.max_body_bytes)

    def connection_lost(self, exc: Exception | None) -> None:
        self._await(0)
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        parser, scope, before = self.parser, self.scope, self.cycle
        may_be_short = parser.get_method() == b"POST" and len(self.url) <= URL_BYTES
        target = _target(self._gate, self.root_path, self.url) if may_be_short else None
        is_free = (before is None or before.response_complete) and not self.flow.write_paused
        if not (target and is_free) or self.expect_100_continue or parser.should_upgrade():
            return super().on_headers_complete()
        scope.update(target.scope)  # type: ignore[typeddict-item]
        call = RequestContext(scope, None)  # type: ignore[arg-type]
        length = int(call.headers.get(b"content-length", 0))
        if not 0 < length <= self._most or (length > SMALL_BYTES and not self._await(length)):
            return super().on_headers_complete()
        keep_alive = parser.get_http_version() == "1.1" and parser.should_keep_alive() and call.started < self.deadline
        self.cycle = _Exchange(call, target, keep_alive)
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
        if self._awaited:
            self._await(0)
        self._exchange, body, target = exchange, exchange.body, exchange.target
        exchange.body, exchange.more_body = b"", False
        self._gate.identify(exchange.call)
        try:
            answer = self._gate.answer(exchange.call, target.way, body, target.parts)
        except Exception as error:
            return self._send(self._gate.refusal(exchange.call, error))
        if not isinstance(answer, asyncio.Future):
            answer = asyncio.ensure_future(answer)
            # A shutdown waits for these.
            self.tasks.add(answer)
            answer.add_done_callback(self.tasks.discard)
        return answer.add_done_callback(self._answered)

    def _await(self, length: int) -> bool:
        """Takes room for this connection's next body, and gives back what the last one had."""
        after = FastPathConnection._all_awaited - self._awaited + length
        if after <= AWAITED_BYTES:
            FastPathConnection._all_awaited, self._awaited = after, length
        return after <= AWAITED_BYTES

    def _answered(self, answer: asyncio.Future[Reply]) -> None:
        try:
            reply = answer.result()
        except asyncio.CancelledError:
            return self.transport.close()
        except Exception as error:
            reply = self._gate.refusal(self._exchange.call, error)
        return self._send(reply)

    def _send(self, reply: Reply) -> None:
        exchange, (body, status, media_type, headers) = self._exchange, reply
        exchange.response_complete = True
        if not self.transport.is_closing():
            # uvicorn makes a new list each second, for the date.
            if self._defaults is not (defaults := self.server_state.default_headers):
                self._defaults, self._default_lines = defaults, b"".join([b"%b: %b\r\n" % pair for pair in defaults])
            more = self._default_lines if exchange.keep_alive else self._default_lines + b"connection: close\r\n"
            for name, value in headers:
                more += f"{name}: {value}\r\n".encode()
            parts = (STATUS_LINE[status], media_type.encode(), len(body), exchange.call.id, more, body)
            self.transport.write(_REPLY % parts)
            if not exchange.keep_alive:
                self.transport.close()
            elif self.pipeline:
                self.on_response_complete()
        self._gate.count(exchange.call, exchange.target.way.route, status)

    def _tick(self) -> None:
        # uvicorn's timer for an idle connection is set here, as one for each reply would cost too much.
        is_idle = type(self.cycle) is _Exchange and self.cycle.response_complete and self.cycle.scope is self.scope
        if is_idle and self.timeout_keep_alive_task is None:
            self.on_response_complete()
        super()._tick()


@lru_cache(maxsize=4096)
def _target(gate: RequestMiddleware, root_path: str, url: bytes) -> _Target | None:
    if plain := _PLAIN_URL.fullmatch(url):
        path = plain[1].decode()
        for way in gate.short_ways:
            if match := re.fullmatch(re.sub(r"{\w+}", "([^/]+)", way.route), path):
                scope = {"method": "POST", "path": root_path + path, "query_string": plain[2] or b""}
                return _Target(way, match.groups(), scope)
    return None
