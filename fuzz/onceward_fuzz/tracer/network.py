"""The addresses that traced processes connect or send to, and the sockets that they have bound.

This is a guard against accidents, not a sandbox: a hostile program can evade it.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from onceward_fuzz.tracer.linux import Syscall, duplicate_fd
from onceward_fuzz.tracer.writes import resolve_path

CONNECT, BIND, _SENDTO, _SENDMSG, _SENDMMSG = 42, 49, 44, 46, 307
_MAX_ADDRESS_BYTES = 128


class InternetAddress(NamedTuple):
    """A `port` of `host`."""

    host: IPv4Address | IPv6Address
    port: int

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )


# A string is the path of a Unix socket, or `@` and its abstract name.
type Address = InternetAddress | str


def decode_address(call: Syscall) -> Address | None:
    """Return the address that `call` binds, connects or sends to, if that could exist."""
    if call.number in (BIND, CONNECT):
        pointer, size = call.arguments[1:3]
    elif call.number == _SENDTO:
        pointer, size = call.arguments[4:6]
    elif call.number in (_SENDMSG, _SENDMMSG):
        pointer, size = call.read_longs(call.arguments[1], 2)
    else:
        return None
    if not pointer:
        return None
    data = call.read_bytes(pointer, min(size & 0xFFFFFFFF, _MAX_ADDRESS_BYTES))
    family, port = int.from_bytes(data[:2], sys.byteorder), int.from_bytes(data[2:4])
    if family == socket.AF_INET and len(data) >= 8:
        return InternetAddress(IPv4Address(data[4:8]), port)
    if family == socket.AF_INET6 and len(data) >= 24:
        host = IPv6Address(data[8:24])
        return InternetAddress(host.ipv4_mapped or host, port)
    if family != socket.AF_UNIX:
        return None
    if data[2:3] == b"\0":
        return f"@{os.fsdecode(data[3:])}"
    path = resolve_path(call.thread_id, os.fsdecode(data[2:].partition(b"\0")[0]))
    return os.path.realpath(path) if os.path.exists(path) else None


def get_socket_type(process_id: int, fd: int) -> int:
    """Return the type, such as SOCK_STREAM, of the socket `fd` of `process_id`."""
    with _open_socket(process_id, fd) as duplicate:
        return duplicate.type


def disable_nagle(process_id: int, fd: int) -> None:
    """Set TCP_NODELAY on the socket `fd` of `process_id`, and so on the sockets that it accepts.

    Otherwise the kernel may hold data back for 40 ms of real time, in which every thread sleeps.
    """
    with suppress(OSError), _open_socket(process_id, fd) as duplicate:  # It may not be TCP.
        duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def is_listening(process_id: int, address: Address, socket_type: int) -> bool:
    """Return whether `process_id` has a socket of `socket_type` that receives at `address`."""
    for bound in _iter_bound_addresses(process_id, socket_type):
        if bound == address:
            return True
        if isinstance(bound, InternetAddress) and isinstance(address, InternetAddress):
            is_local = address.host.is_loopback or address.host.is_unspecified
            covers_host = bound.host.is_unspecified and bound.host.version >= address.host.version
            if bound.port == address.port and is_local and covers_host:
                return True
    return False


def _iter_bound_addresses(process_id: int, socket_type: int) -> Iterator[Address]:
    with suppress(FileNotFoundError):
        for name in os.listdir(f"/proc/{process_id}/fd"):
            with suppress(OSError):  # It is not a socket, or has just been closed.
                if os.readlink(f"/proc/{process_id}/fd/{name}").startswith("socket:"):
                    yield from _get_bound_address(process_id, int(name), socket_type)


def _get_bound_address(process_id: int, fd: int, socket_type: int) -> list[Address]:
    with _open_socket(process_id, fd) as duplicate:
        is_accepting = duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if duplicate.type != socket_type or not (is_accepting or socket_type == socket.SOCK_DGRAM):
            return []
        family, name = duplicate.family, duplicate.getsockname()
    if family in (socket.AF_INET, socket.AF_INET6):
        host = ip_address(name[0])
        return [InternetAddress(getattr(host, "ipv4_mapped", None) or host, name[1])]
    if family != socket.AF_UNIX or not name:
        return []
    if isinstance(name, bytes):
        return [f"@{os.fsdecode(name[1:])}"]
    return [os.path.realpath(resolve_path(process_id, name))]


def _open_socket(process_id: int, fd: int) -> socket.socket:
    duplicate = duplicate_fd(process_id, fd)
    try:
        return socket.socket(fileno=duplicate)
    except OSError:
        os.close(duplicate)
        raise
