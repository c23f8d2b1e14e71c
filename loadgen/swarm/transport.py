"""The tuned transport: one HTTP/1.1 connection, read in the event loop's own callback.

The callback stamps the time, reads, parses and feeds the reader. The sending greenlet sleeps
until the reply ends, so a token costs no greenlet switch and its time includes no wait for one.
"""

import _socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
import httpx
from gevent.event import Event
from gevent.socket import wait_read

from loadgen.swarm.dial import dial
from loadgen.swarm.exchange import Exchange
from loadgen.swarm.failures import from_os_error
from loadgen.wire.message import Message

_READ_BYTES = 65536
_READABLE, _WRITABLE = 1, 2


def _encode(request: httpx.Request) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += [b"%b: %b" % header for header in request.headers.raw]
    return b"\r\n".join([*lines, b"", request.content])


class TunedTransport(httpx.BaseTransport):
    """Serves one origin, one request at a time, and never sends a request twice.

    The body goes to the `Exchange` in the request's "exchange" extension as it arrives.
    """

    _socket: _socket.socket

    def __init__(self, ssl_context: Callable[[], ssl.SSLContext]) -> None:
        self._ssl_context = ssl_context
        self._open = False
        self._tls: ssl.SSLObject | None = None
        self._read_watcher: Any = None
        self._write_watcher: Any = None
        self._unsent = memoryview(b"")
        self._message: Message | None = None
        self._failure: Exception | None = None
        self._settled = Event()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        exchange: Exchange = request.extensions["exchange"]
        if not self._open:
            try:
                self._connect(request.url)
            except OSError as error:
                raise from_os_error(error, connecting=True) from None
        message = self._message = Message(exchange, request.method)
        self._settled.clear()
        try:
            self._send(_encode(request))
            self._settled.wait()
        except OSError as error:
            raise from_os_error(error, connecting=False) from None
        finally:
            self._message = None
            message.close()
        if self._failure is not None:
            raise self._failure
        assert exchange.response is not None
        return exchange.response

    def rest(self) -> None:
        """Nothing to do: the read watcher stays on, and closes an idle connection that stirs."""

    def is_reusable(self) -> bool:
        if self._open:
            self._on_readable()  # the loop may not have seen a close yet
        return self._open

    def close(self) -> None:
        for watcher in (self._read_watcher, self._write_watcher):
            if watcher is not None:
                watcher.stop()
                watcher.close()
        self._read_watcher = self._write_watcher = None
        if self._open:
            self._open = False
            self._socket.close()

    def _connect(self, url: httpx.URL) -> None:
        secure = url.scheme == "https"
        context = self._ssl_context() if secure else None
        self._socket = dial(url.raw_host, url.port or (443 if secure else 80))
        self._open = True
        if context is not None:
            self._shake_hands(context, url.raw_host.decode())
        self._read_watcher = gevent.get_hub().loop.io(self._socket.fileno(), _READABLE, ref=False)
        self._read_watcher.start(self._on_readable)

    def _shake_hands(self, context: ssl.SSLContext, host: str) -> None:
        # TLS runs on memory buffers, so that no decrypted byte can hide from the read watcher.
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._write(self._outgoing.read())
            else:
                return  # its last bytes leave with the request
            wait_read(self._socket.fileno())
            with suppress(BlockingIOError):
                if data := self._socket.recv(_READ_BYTES):
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()

    def _send(self, data: bytes) -> None:
        if self._tls is not None:
            self._tls.write(data)
            data = self._outgoing.read()
        self._write(data)

    def _write(self, data: bytes) -> None:
        self._unsent = memoryview(bytes(self._unsent) + data)
        self._flush()
        if self._unsent and self._write_watcher is None:
            self._write_watcher = gevent.get_hub().loop.io(self._socket.fileno(), _WRITABLE)
        if self._unsent:
            self._write_watcher.start(self._on_writable)

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            # The server may have answered early and hung up: the read will tell.
            self._unsent = memoryview(b"")

    def _on_writable(self) -> None:
        try:
            self._flush()
        except OSError as error:
            self._settle(from_os_error(error, connecting=False))
            return
        if not self._unsent:
            self._write_watcher.stop()

    def _on_readable(self) -> None:
        at_s = time.monotonic()
        message = self._message
        try:
            data = self._socket.recv(_READ_BYTES)
            closed = not data
            if data and self._tls is not None:
                data, closed = self._decrypt(self._tls, data)
            if message is None:
                if data or closed:
                    self.close()
                return
            if data:
                message.feed(data, at_s)
            if message.ended:
                self._settle(keep=message.keep_alive and not closed and not self._unsent)
            elif closed:
                message.feed_eof()
                self._settle()
        except BlockingIOError:
            pass
        except OSError as error:
            self._settle(from_os_error(error, connecting=False))
        except Exception as error:  # raised here, it would reach the hub and not the sender
            self._settle(error)

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> tuple[bytes, bool]:
        """The plain bytes, and whether the peer has closed the session."""
        self._incoming.write(data)
        plain = b""
        with suppress(ssl.SSLWantReadError):
            while self._incoming.pending or tls.pending():
                if not (piece := tls.read(_READ_BYTES)):
                    return plain, True
                plain += piece
        if self._outgoing.pending:
            self._write(self._outgoing.read())
        return plain, False

    def _settle(self, failure: Exception | None = None, *, keep: bool = False) -> None:
        self._message = None
        self._failure = failure
        if not keep:
            self.close()
        # The sender runs after the other reads that are due, so it does not delay their stamps.
        self._settled.set()
