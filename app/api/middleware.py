"""What every request passes, on the short way in or to FastAPI's router: access, errors, metrics and the log."""

import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from time import monotonic
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.auth import admit, needs_fresh_keys
from app.api.dependencies import RequestContext
from app.api.prometheus import PrometheusMetrics
from app.api.routing import respond
from app.errors import Problem
from app.logs import log, log_failure
from app.services.idempotency import Reply

_GIVEN_ID = re.compile(rb"[\w.:-]{1,64}")
_PROBES = ("/healthz", "/readyz", "/metrics")


class FastRoute(NamedTuple):
    """A POST route, and the function that its FastAPI route also calls, with the call, body and path's parts."""

    route: str
    handle: Callable[..., Awaitable[Reply]]


class RequestMiddleware:
    """`refuse` makes the reply to an error."""

    def __init__(
        self,
        app: ASGIApp,
        short_ways: Sequence[FastRoute],
        meters: PrometheusMetrics,
        refuse: Callable[[RequestContext, Exception], Reply],
    ) -> None:
        self.app, self.short_ways, self._meters, self._refuse = app, short_ways, meters, refuse
        self._quiet = {("GET", route) for route in _PROBES} | {("POST", way.route) for way in short_ways}
        self._id_prefix, self._numbers = secrets.token_hex(4).encode(), count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        call = scope["call"] = RequestContext(scope, receive)
        self.identify(call)
        status = 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", call.id)]
            await send(message)

        try:
            await _admit(call)
            await self.app(scope, receive, send_marked)
        except Exception as error:
            # With a status, either the 500 has been sent or a stream broke off; then the server drops the connection.
            if not status:
                await respond(call, self.refusal(call, error))(scope, receive, send_marked)
            elif isinstance(cause := error.__cause__ or error, Problem):
                log.warning("request=%s broke off: %s", call.id.decode(), cause.code)
            else:
                log_failure(f"request={call.id.decode()} failed", error)
        finally:
            call.close()
        return self.count(call, getattr(scope.get("route"), "path", "other"), status)

    def identify(self, call: RequestContext) -> None:
        given = call.headers.get(b"x-request-id")
        call.id = given if given and _GIVEN_ID.fullmatch(given) else b"%s-%x" % (self._id_prefix, next(self._numbers))

    def answer(self, call: RequestContext, way: FastRoute, body: bytes, parts: Sequence[str]) -> Awaitable[Reply]:
        """As a rule this is a plain future, which costs much less than a task."""
        if needs_fresh_keys(call):

            async def with_fresh_keys() -> Reply:
                await _admit(call)
                return await way.handle(call, body, *parts)

            return with_fresh_keys()
        admit(call)
        return way.handle(call, body, *parts)

    def refusal(self, call: RequestContext, error: Exception) -> Reply:
        if not isinstance(error, Problem):
            log_failure(f"request={call.id.decode()} failed", error)
        return self._refuse(call, error)

    def count(self, call: RequestContext, route: str, status: int) -> None:
        method, seconds = call.scope["method"], monotonic() - call.started
        self._meters.count(method, route, status, seconds)
        level = logging.DEBUG if status < 400 and (method, route) in self._quiet else logging.INFO
        if log.isEnabledFor(level):
            # The route, not the path or the query, which may hold users' ids and values.
            line = (call.id.decode(), method, route, status, 1000 * seconds, call.code)
            log.log(level, "request=%s %s %s %d %.1fms %s", *line)


async def _admit(call: RequestContext) -> None:
    if needs_fresh_keys(call):
        await call.service.refresh_keys()
    admit(call)
