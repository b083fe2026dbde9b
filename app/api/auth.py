"""Who may do what. A request needs the `admin` scope unless it only reads, or a rule here says otherwise."""

import ipaddress
import re
import time
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import cookie_parser

from app.api.dependencies import RequestContext
from app.errors import Forbidden, Unauthorized
from app.services.keys import LOCAL, Scope

COOKIE = "aftercast_key"
LOGIN = "/ui/login"

MAKE_A_KEY = "Make one with `aftercast keys create NAME --scope admin`, or set AFTERCAST_API_KEY."

_NO_DATA = re.compile(r"/(healthz|readyz|docs|openapi\.json|ui/login|ui/logout|(static-offline-docs|ui/static)/.*)")
_ANY_KEY = re.compile(r"/v2/health/(live|ready)")
_PREDICTS = re.compile(r"/v1/models/[^/]+/(predictions|inverse|actuals)|/v2/models/[^/]+(/versions/[^/]+)?/infer")
_STORES_NOTHING = re.compile(r"/v1/(scores|evaluations)")

_FORWARDING = frozenset(
    {b"forwarded", b"via", b"x-real-ip", b"true-client-ip", b"cf-connecting-ip", b"x-client-ip"}
    | {b"x-forwarded-" + part for part in (b"for", b"host", b"proto", b"port", b"prefix", b"server", b"scheme")}
)


def is_page(path: str) -> bool:
    return path == "/" or path.startswith("/ui/")


def needs_no_key(path: str) -> bool:
    return _NO_DATA.fullmatch(path) is not None


def needs_fresh_keys(call: RequestContext) -> bool:
    """A path that needs no key is judged without the database, which may be down."""
    return call.service.keyring.expires < time.monotonic() and not needs_no_key(call.path)


def needed_scope(method: str, path: str) -> Scope:
    if method == "POST" and _PREDICTS.fullmatch(path):
        return "predict"
    return "read" if method in ("GET", "HEAD") or (method == "POST" and _STORES_NOTHING.fullmatch(path)) else "admin"


def admit(call: RequestContext) -> None:
    """Sets `call.caller`, or refuses."""
    keyring, path, method = call.service.keyring, call.path, call.scope["method"]
    page = is_page(path)
    if page and method not in ("GET", "HEAD") and not _from_own_page(call):
        raise Forbidden("cross_site", "A form is taken only from the dashboard's own pages.")
    if not keyring.required:
        if not _from_this_machine(call):
            raise Forbidden("local_only", f"With no API key the service answers only its own machine. {MAKE_A_KEY}")
        call.caller = LOCAL
        return
    scheme, _, key = call.headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer":
        # A browser sends a cookie unasked, so it opens the dashboard alone.
        key = cookie_parser(call.header(b"cookie")).get(COOKIE, "").encode() if page else b""
    caller = call.caller = keyring.caller(key.strip())
    if caller is not None and caller.may(needed_scope(method, path)):
        return
    if needs_no_key(path):
        return
    if caller is None:
        fault = "The API key is unknown or revoked." if key else "This needs an API key."
        raise Unauthorized("key_required", f"{fault} Send one as `Authorization: Bearer KEY`.")
    if not _ANY_KEY.fullmatch(path):
        scope = needed_scope(method, path)
        raise Forbidden(
            "scope_required",
            f"This needs a key with the scope `{scope}`, and yours has {', '.join(sorted(caller.scopes))}.",
        )


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _from_this_machine(call: RequestContext) -> bool:
    """A proxy makes every peer look local, and so does a browser that a foreign page or a rebound name steers."""
    peer, headers = call.scope.get("client"), call.headers
    local, port = _place(b"//" + headers.get(b"host", b""))
    if not (peer and is_loopback(peer[0]) and local and _FORWARDING.isdisjoint(headers)):
        return False
    return b"origin" not in headers or _place(headers[b"origin"]) == (True, port)


@lru_cache(maxsize=256)
def _place(url: bytes) -> tuple[bool, int | None]:
    """Whether the host is this machine, and the port."""
    try:
        parts = urlsplit(url.decode("latin-1"))
        return parts.username is None and is_loopback(parts.hostname or ""), parts.port
    except ValueError:
        return False, None


def _from_own_page(call: RequestContext) -> bool:
    """Browsers say where a form came from. A request with neither header is no browser's."""
    origin = call.header(b"origin")
    if site := call.header(b"sec-fetch-site"):
        return site == "same-origin"
    return not origin or origin.partition("://")[2] in (call.header(b"host"), call.header(b"x-forwarded-host") or None)
