"""Authentication by API key, and the scopes that routes declare, as in `dependencies=[READ]`."""

import asyncio
import ipaddress
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, Request, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer, SecurityScopes
from starlette.requests import cookie_parser

from app.api.dependencies import ContextDep, RequestContext, get_context
from app.api.model_keys import check_route
from app.api.peers import is_own_account
from app.errors import Forbidden, Unauthorized, Unavailable
from app.services import sessions
from app.services.keys import LOCAL, Caller

COOKIE = "aftercast_session"
LOGIN = "/ui/login"
METRICS = "/metrics"

# Prometheus gives up on a scrape after 10 s.
METRICS_KEYS_SECONDS = 3

MAKE_A_KEY = "Make one with `aftercast keys create NAME --scope admin`, or set AFTERCAST_API_KEY."

_BEARER = HTTPBearer(scheme_name="key", description="From `aftercast keys create`.", auto_error=False)
# Starlette's TestClient calls from within the process. A socket's peer is an address, never this name.
_IN_PROCESS = "testclient"
_FORWARDING = frozenset(
    {b"forwarded", b"via", b"x-real-ip", b"true-client-ip", b"cf-connecting-ip", b"x-client-ip"}
    | {b"x-forwarded-" + part for part in (b"for", b"host", b"proto", b"port", b"prefix", b"server", b"scheme")}
)


def is_page(path: str) -> bool:
    return path == "/" or path.startswith("/ui/")


async def authenticate(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller | None:
    """Who is calling, or None without a valid key. Override this dependency to replace API keys."""
    context = await get_context(request)
    if keys_expired(context):
        await _refresh_keys(context)
    if context.service.keys.keyring.required and (token := session_token(context)):
        context.session = await context.service.run(sessions.find, token)
    return find_caller(context)


async def _refresh_keys(context: RequestContext) -> None:
    """With the database down, the keys as last read still open /metrics, which then has nothing of the models."""
    if context.path != METRICS:
        await context.service.keys.refresh()
        return
    try:
        await asyncio.wait_for(context.service.keys.refresh(), METRICS_KEYS_SECONDS)
    except (Unavailable, TimeoutError):
        context.stale_keys = True


def session_token(context: RequestContext) -> str:
    """A browser sends a cookie unasked, so it opens the dashboard alone."""
    return cookie_parser(context.header(b"cookie")).get(COOKIE, "") if is_page(context.path) else ""


async def authorize(
    required: SecurityScopes, context: ContextDep, caller: Annotated[Caller | None, Depends(authenticate)]
) -> None:
    check_access(context, caller, required.scopes, context.scope["route"])


async def allow_anyone() -> None:
    """For routes that hold no data. It needs no database, which may be down."""


PUBLIC = Depends(allow_anyone)
ANY_KEY = Security(authorize)
PREDICT, READ, ADMIN = (Security(authorize, scopes=[scope]) for scope in ("predict", "read", "admin"))


def required_scopes(route: APIRoute) -> list[str] | None:
    """None where the route needs no key, and empty where any key will do."""
    declared: list[Any] = [each for each in route.dependencies if each.dependency is authorize]
    return [scope for each in declared for scope in each.scopes or ()] if declared else None


async def deny_undeclared(request: Request) -> None:
    """A dependency of the whole application, so that a route that declares no scope is closed to all."""
    if not any(each.dependency in (authorize, allow_anyone) for each in request.scope["route"].dependencies):
        raise Forbidden("scope_required", "This route declares no scope, so no key opens it.")


async def check_origin(context: RequestContext) -> None:
    """Holds for every request, also one to a public route or to none."""
    if is_page(context.path) and context.scope["method"] not in ("GET", "HEAD") and not _from_own_page(context):
        raise Forbidden("cross_site", "A form is taken only from the dashboard's own pages.")
    if keys_expired(context) and not context.service.keys.keyring.required and not _from_this_machine(context):
        await context.service.keys.refresh()  # The first key may just have been made.
    context.caller = find_caller(context)


def keys_expired(context: RequestContext) -> bool:
    return context.service.keys.keyring.expires < time.monotonic()


def find_caller(context: RequestContext) -> Caller | None:
    keyring = context.service.keys.keyring
    if keyring.required:
        key = _api_key(context)
        return context.session.caller(keyring) if context.session and not key else keyring.caller(key)
    if not _from_this_machine(context):
        detail = "With no API key the service answers only its own machine and account, in HTTP/1.1, with no proxy."
        raise Forbidden("local_only", f"{detail} {MAKE_A_KEY}")
    return LOCAL


def check_access(context: RequestContext, caller: Caller | None, scopes: Sequence[Any], route: APIRoute) -> None:
    context.caller = caller
    if caller is None:
        cause = "The API key is unknown or revoked." if _api_key(context) else "This needs an API key."
        raise Unauthorized("key_required", f"{cause} Send one as `Authorization: Bearer KEY`.")
    for scope in scopes:
        if not caller.may(scope):
            held = ", ".join(sorted(caller.scopes))
            raise Forbidden("scope_required", f"This needs a key with the scope `{scope}`, and yours has {held}.")
    if caller.model is not None:
        check_route(caller.model, context.scope["method"], route.path, context.model_in_path())


def _api_key(context: RequestContext) -> bytes:
    scheme, _, key = context.headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _from_this_machine(context: RequestContext) -> bool:
    """A proxy makes every peer look local, and so does a browser that a foreign page or a rebound name steers.

    A stock nginx adds no header. It shows by its HTTP/1.0, or by the account that its workers run as.
    """
    scope, headers = context.scope, context.headers
    peer = scope.get("client")
    if not peer or not _FORWARDING.isdisjoint(headers) or scope["http_version"] in ("0.9", "1.0"):
        return False
    local, port = _local_port(peer[0], b"//" + headers.get(b"host", b""))
    if not local or (b"origin" in headers and _local_port(peer[0], headers[b"origin"]) != (True, port)):
        return False
    return peer[0] == _IN_PROCESS or is_own_account(peer, scope["server"])


@lru_cache(maxsize=256)
def _local_port(peer: str, url: bytes) -> tuple[bool, int | None]:
    """Whether the peer and the URL's host are both this machine, and the port."""
    try:
        parts = urlsplit(url.decode("latin-1"))
        host = parts.hostname or ""
        in_process = peer == _IN_PROCESS
        local = (in_process or is_loopback(peer)) and (is_loopback(host) or (in_process and host == "testserver"))
        return local and parts.username is None, parts.port
    except ValueError:
        return False, None


def _from_own_page(context: RequestContext) -> bool:
    """Browsers say where a form came from. A request with neither header is no browser's."""
    origin = context.header(b"origin")
    if site := context.header(b"sec-fetch-site"):
        return site == "same-origin"
    hosts = (context.header(b"host"), context.header(b"x-forwarded-host") or None)
    return not origin or origin.partition("://")[2] in hosts
