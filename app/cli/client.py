"""Requests to a running service."""

import ipaddress
import json
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from app.cli.parameters import Json
from app.errors import Problem, Unavailable, quoted

if TYPE_CHECKING:
    import httpx

CONNECT_SECONDS = 10
PAGE_ITEMS = 1000


@dataclass
class Body:
    content: bytes | Iterable[bytes] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    idempotency_key: str | None = None


def json_body(fields: Mapping[str, Any], idempotency_key: str | None = None) -> Body:
    """Options that were not given are left to the service's defaults."""
    return Body(json.dumps(_given(fields)).encode(), {"Content-Type": "application/json"}, idempotency_key)


@dataclass
class Api:
    url: Annotated[
        str | None, Option(envvar="AFTERCAST_URL", help="The service's address.", show_default="http://127.0.0.1:8000")
    ] = None
    key: Annotated[
        str | None, Option(envvar="AFTERCAST_API_KEY", help="Other users can see an option, so prefer the variable.")
    ] = None
    json: Json = False

    def request(self, method: str, path: str, body: Body | None = None, **query: Any) -> Any:
        with self.stream(method, path, body, **query) as reply:
            return self.decode(reply)

    def items(self, path: str, **query: Any) -> Iterator[Any]:
        """Every item of a list, page by page."""
        page: Any = {"next": None}
        while True:
            page = self.request("GET", path, limit=PAGE_ITEMS, cursor=page["next"], **query)
            yield from page["items"]
            if not page["next"]:
                return

    @contextmanager
    def stream(self, method: str, path: str, body: Body | None = None, **query: Any) -> Iterator["httpx.Response"]:
        """A successful reply, not yet read."""
        import httpx

        url, body = f"v1/{path}", body or Body()
        headers = body.headers | _given({"Idempotency-Key": body.idempotency_key or None})
        try:
            with self._http.stream(method, url, params=_given(query), content=body.content, headers=headers) as reply:
                if not reply.is_success:
                    raise self._error(reply)
                yield reply
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            detail = f"No service answers at {self._address} ({error}). Run `aftercast serve`, or name one with --url."
            raise Unavailable("unreachable", detail) from None
        except httpx.RequestError as error:
            caveat = "" if method == "GET" else " The request may have been carried out."
            raise Unavailable("broken_off", f"The connection to {self._address} broke off ({error}).{caveat}") from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise BadParameter(f"An argument can't be sent: {error}.") from None

    def decode(self, reply: "httpx.Response") -> Any:
        if reply.status_code == 204:
            return None
        if reply.headers.get("content-type") not in ("application/json", "application/problem+json"):
            kind = Unavailable if reply.status_code in (502, 503, 504) else Problem
            status = f"{reply.status_code} {reply.reason_phrase}"
            raise kind("not_aftercast", f"{self._address} answered {status}, and not as Aftercast does. Check --url.")
        return json.loads(reply.read())

    def _error(self, reply: "httpx.Response") -> Problem:
        document = self.decode(reply)
        if not (isinstance(document, dict) and {"code", "detail"} <= document.keys()):
            return Problem("not_aftercast", f"{self._address} answered {reply.status_code}. Check --url.")
        if self.json:
            print(json.dumps(document))
        advice = " Here, set AFTERCAST_API_KEY or give --key." if reply.status_code == 401 else ""
        kind = Unavailable if reply.status_code == 503 else Problem
        return kind(document["code"], document["detail"] + advice, document.get("errors", ()))

    @property
    def _address(self) -> str:
        return str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    @cached_property
    def _http(self) -> "httpx.Client":
        import httpx

        address = self.url or f"127.0.0.1:{os.environ.get('AFTERCAST_PORT') or 8000}"
        url = httpx.URL(address if "://" in address else f"http://{address}")
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
            raise BadParameter(f"{quoted(address)} is not an address such as http://127.0.0.1:8000.")
        key = (self.key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise BadParameter("The API key holds a character that no key has.")
        # A client that is given its transport takes no proxy from the environment. Plain HTTP needs no certificates,
        # which take longer to load than a call takes.
        direct = httpx.HTTPTransport(verify=url.scheme == "https") if _on_this_machine(url.host) else None
        try:
            return httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
                transport=direct,
            )
        except (ImportError, ValueError) as error:
            raise Problem("bad_proxy", f"The proxy that the environment names can't be used: {error}") from None


def _on_this_machine(host: str) -> bool:
    """By what the name resolves to, as loopback has many spellings."""
    try:
        found = [ipaddress.ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, None)]
    except OSError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in found]
    return any(address.is_loopback or address.is_unspecified for address in addresses)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
