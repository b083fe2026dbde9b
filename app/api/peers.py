"""Which account holds the other end of a loopback TCP connection. Only Linux can tell."""

import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

Address = tuple[str, int]
_Ip = IPv4Address | IPv6Address

MAX_REMEMBERED = 4096

# The names and layouts are those of sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_REQUEST = struct.Struct("=IHH8x BB2xI 2s2s16s16s4x8s")
_REPLY = struct.Struct("=4xH10x xB62x II")
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8

_trusted: dict[Address, Address] = {}


def is_own_account(client: Address, server: Address) -> bool:
    """Whether the client's socket is root's or this account's. Where the system is not Linux, any is.

    The kernel is asked once a connection. A port is used again by later ones, so a connection is known by the identity
    of its `client` tuple, which uvicorn makes once for each.
    """
    if _trusted.get(client) is client or sys.platform != "linux":
        return True
    if _is_socket(server) and owner(client, server) not in (0, os.geteuid()):
        return False
    if len(_trusted) >= MAX_REMEMBERED:
        _trusted.clear()
    _trusted[client] = client
    return True


def owner(client: Address, server: Address) -> int | None:
    """The user id, or None where no process holds such a socket. A closed one would pass for root's."""
    ends = (_ip(client[0]), client[1], _ip(server[0]), server[1])
    # Sandboxes and hardened units may have no netlink.
    for look_up in (_ask_kernel, _read_table):
        with suppress(OSError, LookupError):
            user, inode = look_up(*ends)
            return user if inode else None
    return None


def _is_socket(server: Address) -> bool:
    """An ASGI transport within this process gives its URL's host and port, where a socket has an address and a port."""
    return server[0] != "localhost" and server[1] is not None


def _ip(host: str) -> _Ip:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def _ask_kernel(source: _Ip, source_port: int, target: _Ip, target_port: int) -> tuple[int, int]:
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    ends = (source_port.to_bytes(2), target_port.to_bytes(2), source.packed, target.packed)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ALL_STATES, *ends, _NO_COOKIE))
        kind, state, user, inode = _REPLY.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT).ljust(_REPLY.size))
    # With no such connection, the kernel answers with an error, or with whatever listens on that port.
    if kind != _SOCK_DIAG_BY_FAMILY or state == _TCP_LISTEN:
        raise LookupError
    return user, inode


def _read_table(source: _Ip, source_port: int, target: _Ip, target_port: int) -> tuple[int, int]:
    """Slower, as it reads every connection. An IPv6 socket may hold one of IPv4."""
    for table in ("tcp", "tcp6") if source.version == 4 else ("tcp6",):
        wanted = [_as_in(table, source, source_port), _as_in(table, target, target_port)]
        for fields in map(str.split, Path("/proc/net", table).read_text().splitlines()):
            if fields[1:3] == wanted:
                return int(fields[7]), int(fields[9])
    raise LookupError


def _as_in(table: str, address: _Ip, port: int) -> str:
    packed = (IPv6Address(f"::ffff:{address}") if table == "tcp6" and address.version == 4 else address).packed
    return "".join(f"{word:08X}" for word in memoryview(packed).cast("I")) + f":{port:04X}"
