"""The service's address and key, and the options of the httpx client that reaches it."""

import ipaddress
import os
import socket
from typing import Any, TypeVar

import httpx

from aftercast.errors import AftercastError

CONNECT_SECONDS = 10

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


def service_url(url: str | None) -> httpx.URL:
    # Kubernetes sets AFTERCAST_PORT=tcp://IP:PORT for a Service named aftercast, which the service ignores too.
    port = os.environ.get("AFTERCAST_PORT", "")
    address = url or os.environ.get("AFTERCAST_URL") or f"127.0.0.1:{8000 if not port or '://' in port else port}"
    try:
        parsed = httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 1) < 2**16:
        raise ValueError(f"{address!r} is not an address such as http://127.0.0.1:8000.")
    return parsed.copy_with(query=None, fragment=None)


def authorization(key: str | None) -> dict[str, str]:
    key = (os.environ.get("AFTERCAST_API_KEY", "") if key is None else key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("The API key holds a character that no key has.")
    return {"Authorization": f"Bearer {key}"} if key else {}


def timeouts(seconds: float | None) -> httpx.Timeout:
    return httpx.Timeout(seconds, connect=min(CONNECT_SECONDS, seconds or CONNECT_SECONDS))


def new_http(kind: type[Http], url: httpx.URL) -> Http:
    """A service on this machine is called past any proxy that the environment names."""
    options: dict[str, Any] = {}
    if _on_this_machine(url.host):
        # A client that is given its transport takes no proxy from the environment. Plain HTTP needs no certificates,
        # which take longer to load than a call takes.
        transport = httpx.HTTPTransport if issubclass(kind, httpx.Client) else httpx.AsyncHTTPTransport
        options["transport"] = transport(verify=url.scheme == "https")
    try:
        return kind(**options)
    except (ImportError, ValueError) as error:
        detail = f"The proxy that the environment names can't be used: {error}"
        raise AftercastError(None, "bad_proxy", detail) from None


def _on_this_machine(host: str) -> bool:
    """By what the name resolves to, as loopback has many spellings."""
    try:
        found = [ipaddress.ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, None)]
    except OSError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in found]
    return any(address.is_loopback or address.is_unspecified for address in addresses)
