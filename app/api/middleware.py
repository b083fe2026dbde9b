"""What every request gets: an id, the check of its origin, a reply to an unexpected error, metrics and a log line."""

import logging
import re
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from itertools import count
from time import monotonic
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.auth import check_origin
from app.api.dependencies import RequestContext
from app.errors import Problem
from app.logs import log, log_failure

_GIVEN_ID = re.compile(rb"[\w.:-]{1,64}")
_ID_PREFIX, _ID_NUMBERS = secrets.token_hex(4).encode(), count(1)
# The busiest routes, whose successes are logged only at the debug level.
_QUIET = {"check_alive", "check_ready", "read_metrics", "predict", "report_actuals", "infer", "infer_with_version"}


class RequestMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        lifespan: Callable[[Any], AbstractAsyncContextManager[dict[str, Any]]],
        on_error: Callable[[RequestContext, Exception], Response],
    ) -> None:
        self.app, self._lifespan, self._on_error = app, lifespan, on_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if "service" not in scope.get("state", ()):
            # A TestClient outside a `with` block runs no lifespan, and has a new event loop for each request.
            async with self._lifespan(scope["app"]) as state:
                return await self({**scope, "state": {**scope.get("state", {}), **state}}, receive, send)
        context = scope["context"] = RequestContext(scope, receive)
        assign_id(context)
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", context.id)]
                if context.negotiated:
                    message["headers"].append((b"vary", b"Accept"))
            await send(message)

        try:
            await check_origin(context)
            await self.app(scope, receive, send_with_id)
        except Exception as error:
            # With a status, a stream broke off, and the server drops the connection.
            if not status:
                await self._on_error(context, error)(scope, receive, send_with_id)
            elif isinstance(cause := error.__cause__ or error, Problem):
                log.warning("request=%s broke off: %s", context.id.decode(), cause.code)
            else:
                log_failure(f"request={context.id.decode()} failed", error)
        finally:
            context.close()
        return observe(context, scope.get("route"), status)


def assign_id(context: RequestContext) -> None:
    given = context.headers.get(b"x-request-id")
    context.id = given if given and _GIVEN_ID.fullmatch(given) else b"%s-%x" % (_ID_PREFIX, next(_ID_NUMBERS))


def observe(context: RequestContext, route: Any, status: int) -> None:
    """Counts and logs a request by its route, as its path and query may hold users' ids and values."""
    scope, seconds, path = context.scope, monotonic() - context.started, route.path if route else "other"
    scope["state"]["metrics"].count(scope["method"], path, status, seconds)
    level = logging.DEBUG if status < 400 and route and route.name in _QUIET else logging.INFO
    if log.isEnabledFor(level):
        line = (context.id.decode(), scope["method"], path, status, 1000 * seconds, context.error_code)
        log.log(level, "request=%s %s %s %d %.1fms %s", *line)
