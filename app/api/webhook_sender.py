"""The service's one outgoing call: a POST to a webhook, at an address that has been judged."""

import asyncio
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING

from app.errors import Invalid, quoted
from app.schemas.webhooks import Attempt
from app.services.automation.deliveries import TIMEOUT_SECONDS
from app.services.automation.webhooks import MAX_WEBHOOKS

if TYPE_CHECKING:
    import httpx

CONNECT_SECONDS = 4

# Clouds' metadata services that are not link-local: AWS's and Google's on IPv6, and Alibaba's.
_METADATA = frozenset(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))
# IPv6 addresses that end in the IPv4 address they lead to: mapped, compatible, and translated by NAT64.
_ENDING_IN_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96", "64:ff9b:1::/48")))

# A name server that hangs must not take the threads of other work.
_LOOKUPS = ThreadPoolExecutor(MAX_WEBHOOKS, "lookup")


def is_allowed(address: str) -> bool:
    """Loopback and private addresses are: that is where most receivers live."""
    found = ip_address(address.partition("%")[0])
    if isinstance(found, IPv6Address):
        inner = IPv4Address(found.packed[-4:]) if any(found in each for each in _ENDING_IN_IPV4) else found.sixtofour
        if inner and not is_allowed(str(inner)):
            return False
    return not (found.is_link_local or found.is_multicast or found.is_unspecified or found in _METADATA)


def check_url(text: str) -> None:
    """Asks no name server: what a name resolves to can change, so it is judged at each call."""
    url = _parsed(text)
    try:
        addresses_of(url, socket.AI_NUMERICHOST)
    except socket.gaierror:
        return


def _parsed(text: str) -> "httpx.URL":
    import httpx

    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 < (80 if url.port is None else url.port) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    if not usable or any(each.isspace() for each in text):
        raise Invalid("bad_url", f"{quoted(text)} is not a URL such as https://example.com/hook.")
    return url


def addresses_of(url: "httpx.URL", flags: int = 0) -> list[str]:
    """Raises `bad_url` if any address that the host resolves to may not be called."""
    found = socket.getaddrinfo(url.raw_host.partition(b"%")[0], None, type=socket.SOCK_STREAM, flags=flags)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    for address in addresses:
        if not is_allowed(address):
            detail = "Link-local, multicast, unspecified and cloud metadata addresses are never called."
            raise Invalid("bad_url", f"The URL leads to {address}. {detail}")
    return addresses


async def post(text: str, headers: dict[str, str], body: bytes) -> Attempt:
    """An error never quotes the URL's path, which is a secret to some receivers."""
    import httpx

    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            status = await _post(_parsed(text), headers, body)
    except Invalid as refusal:
        error = refusal.detail
    except socket.gaierror:
        error = "The host's name could not be resolved."
    except (TimeoutError, httpx.TimeoutException):
        error = "The receiver did not answer in time."
    except httpx.ConnectError as failure:
        error = f"No connection could be made: {failure}"
    except (httpx.HTTPError, httpx.InvalidURL, OSError):
        error = "The receiver broke off, or did not answer in HTTP."
    else:
        if 200 <= status < 300:
            return {"delivered": True, "status": status, "error": None}
        redirect = " Redirects are not followed." * (300 <= status < 400)
        return {"delivered": False, "status": status, "error": f"The receiver answered {status}.{redirect}"}
    return {"delivered": False, "status": None, "error": error}


async def _post(url: "httpx.URL", headers: dict[str, str], body: bytes) -> int:
    """Connects to the very address that was judged. The host's name goes in `Host`, and verifies the certificate."""
    import httpx

    in_thread = partial(asyncio.get_running_loop().run_in_executor, _LOOKUPS)
    *others, last = await in_thread(partial(addresses_of, url))
    verify = await asyncio.to_thread(_certificates) if url.scheme == "https" else False
    timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
    async with httpx.AsyncClient(verify=verify, trust_env=False, follow_redirects=False, timeout=timeout) as client:

        async def at(address: str) -> int:
            """The reply's body is never read."""
            named = headers | {"host": url.netloc.decode(), "user-agent": "Aftercast"}
            tls = {"sni_hostname": url.raw_host.decode()}
            target = url.copy_with(host=address)
            async with client.stream("POST", target, headers=named, content=body, extensions=tls) as reply:
                return reply.status_code

        for address in others:
            try:
                return await at(address)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await at(last)


@cache
def _certificates() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()
