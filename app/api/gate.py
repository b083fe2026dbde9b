"""What every request passes: access, error mapping, metrics and the log, and then the short way in or FastAPI's router.

Routing and dependency injection cost several times what a prediction does, so the busiest routes are called directly.
"""

import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.access import admit, needs_fresh_keys
from app.api.call import Call
from app.api.meters import Meters
from app.errors import Problem
from app.logs import log, log_failure
from app.services.retries import Reply

_GIVEN_ID = re.compile(rb"[\w.:-]{1,64}")
_QUIET = {"/healthz", "/readyz", "/metrics"}


class ShortWay(NamedTuple):
    """A POST route, and the function that its FastAPI route also calls: with the call, then the path's parameters."""

    route: str
    handle: Callable[..., Awaitable[Reply]]


class Gate:
    """`refuse` makes the reply to a request that is not admitted."""

    def __init__(
        self, app: ASGIApp, short_ways: Sequence[ShortWay], meters: Meters, refuse: Callable[[Call, Exception], Reply]
    ) -> None:
        self.app, self._meters, self._refuse = app, meters, refuse
        self._short_ways = [(re.compile(re.sub(r"{\w+}", "([^/]+)", way.route)).fullmatch, *way) for way in short_ways]
        self._id_prefix, self._numbers = secrets.token_hex(4).encode(), count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = perf_counter()
        call = Call(scope["state"]["service"], scope, receive)
        request_id = call.headers.get(b"x-request-id")
        if request_id is None or not _GIVEN_ID.fullmatch(request_id):
            request_id = b"%s-%x" % (self._id_prefix, next(self._numbers))
        route, reply, quiet = "other", None, False
        try:
            if needs_fresh_keys(call):
                await call.service.refresh_keys()
            admit(call)
            for matches, short_route, handle in self._short_ways if scope["method"] == "POST" else ():
                if match := matches(call.path):
                    route, quiet = short_route, True
                    reply = await handle(call, *match.groups())
                    break
            else:
                status = await self._route(call, request_id, receive, send)
                route = getattr(scope.get("route"), "path", route)
        except Exception as error:
            if not isinstance(error, Problem):
                log_failure(f"request={request_id.decode()} failed", error)
            reply = self._refuse(call, error)
        finally:
            call.close()
        if reply is not None:
            status = reply.status
            await send({"type": "http.response.start", "status": status, "headers": _headers(reply, request_id)})
            await send({"type": "http.response.body", "body": reply.body})

        seconds = perf_counter() - started
        self._meters.count(scope["method"], route, status, seconds)
        level = logging.DEBUG if status < 400 and (quiet or route in _QUIET) else logging.INFO
        if log.isEnabledFor(level):
            # The route, not the path or the query, which may hold users' ids and values.
            line = (request_id.decode(), scope["method"], route, status, 1000 * seconds, call.code)
            log.log(level, "request=%s %s %s %d %.1fms %s", *line)
        return None

    async def _route(self, call: Call, request_id: bytes, receive: Receive, send: Send) -> int:
        status = 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        call.scope["call"] = call
        try:
            await self.app(call.scope, receive, send_marked)
        except Exception as error:
            if not status:
                raise
            # Either the 500 has been sent, or a stream broke off; then the server drops the connection.
            if isinstance(cause := error.__cause__ or error, Problem):
                log.warning("request=%s broke off: %s", request_id.decode(), cause.code)
            else:
                log_failure(f"request={request_id.decode()} failed", error)
        return status


def _headers(reply: Reply, request_id: bytes) -> list[Any]:
    headers = [
        (b"content-type", reply.media_type.encode()),
        (b"content-length", b"%d" % len(reply.body)),
        (b"x-request-id", request_id),
    ]
    return headers + [(name.encode(), value.encode()) for name, value in reply.headers] if reply.headers else headers
