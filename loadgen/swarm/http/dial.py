"""Opens TCP connections, remembering for a few seconds what each host name resolved to."""

import _socket
import errno
import ipaddress
import socket
import time
from typing import Any

import gevent
from gevent.socket import wait_write

_DNS_TTL_S = 10.0

_Address = tuple[int, Any]  # the family, and what `connect` takes
_lookups: dict[tuple[bytes, int], tuple[float, gevent.Greenlet]] = {}


def dial(host: bytes, port: int) -> _socket.socket:
    """Return a connected, non-blocking socket, without gevent's wrapper, which slows each read."""
    failures: list[tuple[int, OSError]] = []
    for family, address in _addresses(host, port):
        try:
            return _connect(family, address)
        except OSError as error:
            failures.append((family, error))
    # On a machine without IPv6 its error is EADDRNOTAVAIL, which would read as a lack of ports.
    raise min(failures, key=lambda failure: failure[0] != socket.AF_INET)[1]


def _connect(family: int, address: Any) -> _socket.socket:
    sock = _socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        code = sock.connect_ex(address)
        if code == errno.EINPROGRESS:
            if not _is_connected(sock):  # to this machine it is by now, and a wait would count
                wait_write(sock.fileno())
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, "connect")
    except BaseException:
        sock.close()
        raise
    return sock


def _is_connected(sock: _socket.socket) -> bool:
    try:
        return bool(sock.getpeername())
    except OSError:
        return False


def _addresses(host: bytes, port: int) -> list[_Address]:
    try:
        literal = ipaddress.ip_address(host.decode())
    except ValueError:
        pass
    else:
        return [(socket.AF_INET if literal.version == 4 else socket.AF_INET6, (str(literal), port))]
    now_s = time.monotonic()
    expires_s, lookup = _lookups.get((host, port), (now_s, None))
    if lookup is None or expires_s <= now_s:
        # In a greenlet of its own, so that users share one lookup and none can cancel it.
        lookup = gevent.spawn(_resolve, host, port)
        _lookups[host, port] = (now_s + _DNS_TTL_S, lookup)
    found: list[_Address] | OSError = lookup.get()
    if isinstance(found, OSError):
        _lookups.pop((host, port), None)
        raise found
    return found


def _resolve(host: bytes, port: int) -> list[_Address] | OSError:
    """Look up a host. An error is returned, since gevent prints one that ends a greenlet."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        return error
    return [(family, address) for family, _, _, _, address in found]
