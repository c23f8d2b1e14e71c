"""A caller's connection to the gateway: takes its requests in turn, and writes their replies.

A general web server spends more on a request than all the rest of the gateway does before it
forwards one. When many requests come together, each waits for that work on all the others.
"""

import asyncio
import os
import socket
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http.client import responses
from typing import cast

from multidict import CIMultiDict

from loadgen.gateway.proxy.event_loop import EventLoop
from loadgen.gateway.proxy.request_parser import HTTP_TEXT, BadRequest, ParsedRequest, RequestParser
from loadgen.gateway.proxy.upstream_connection import Sink

Handler = Callable[["CallerConnection", ParsedRequest], Awaitable[None]]
_BODILESS = (204, 304)


class CallerConnection(asyncio.Protocol):
    """Runs `handle` for each request, in a task that goes on if the caller leaves.

    A reply is `start`, any `write`s and `end`. If it has no end, the connection is closed.
    """

    def __init__(
        self, handle: Handler, on_too_large: Callable[[], None], tasks: set[asyncio.Task[None]]
    ) -> None:
        self.on_hang_up: Callable[[], None] | None = None  # for the request under way
        self.was_slow = False  # this reply has had to wait for the caller to read
        self.has_body = True
        self._handle = handle
        self._tasks = tasks
        self._loop = cast(EventLoop, asyncio.get_running_loop())
        self._parser = RequestParser(on_too_large)
        self._request: ParsedRequest | None = None
        self._free_since_s = 0.0  # when it was done with the last request
        self._head = b""  # until it is sent, with the first of the body if that is at hand
        self._chunked = self._keep_alive = self._ended = False
        self._direct = False  # the next chunk may go straight to the socket
        self._has_room = asyncio.Event()
        self._has_room.set()

    @property
    def closed(self) -> bool:
        return self._transport.is_closing()

    def start(self, status: int, headers: CIMultiDict[str]) -> None:
        """Begin the reply. Nothing is sent yet. Raises ConnectionError."""
        self._require_open()
        assert self._request
        method, version = self._request.method, self._request.version
        self.has_body = method != "HEAD" and status not in _BODILESS
        if status in _BODILESS:
            headers.popall("content-length", None)
        unsized = self.has_body and "content-length" not in headers
        self._chunked = unsized and version == "1.1"
        self._keep_alive = self._request.keep_alive and (self._chunked or not unsized)
        lines = [f"HTTP/1.1 {status} {responses.get(status, '')}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        if "\n" in (text := "".join(lines)) or "\r" in text:
            raise ValueError("a header holds a line break")
        if self._chunked:
            lines.append("Transfer-Encoding: chunked")
        if not self._keep_alive:
            lines.append("Connection: close")
        elif version != "1.1":
            lines.append("Connection: keep-alive")
        self._head = "\r\n".join([*lines, "", ""]).encode(*HTTP_TEXT)

    async def write(self, data: bytes) -> None:
        """Send a part of the body, and wait if the caller is behind. Raises ConnectionError."""
        self._require_open()
        self._send(data)
        await self._wait_for_room()

    async def end(self, data: bytes = b"") -> None:
        """Send the last of the body. Raises ConnectionError."""
        self._require_open()
        self._send(data, b"0\r\n\r\n" if self._chunked else b"")
        await self._wait_for_room()
        self._ended = True

    def sink(self, feed: Callable[[bytes], None]) -> Sink:
        """Return what sends parts of the body without waiting, and shows each to `feed` first."""
        descriptor = self._descriptor

        def send(data: bytes) -> bool:
            if not (self._direct and data):
                if self.closed:
                    return False
                feed(data)
                return self._send(data)
            feed(data)
            framed = b"%x\r\n%b\r\n" % (len(data), data)
            try:
                written = os.write(descriptor, framed)
            except OSError:  # full or broken, and the transport knows what to do about either
                written = 0
            if written == len(framed):
                return True
            self._direct = False
            self._transport.write(framed[written:])
            return False

        return send

    def close(self) -> None:
        """Close it once what has been written is sent."""
        self._direct = False
        self._transport.close()

    def reset(self) -> None:
        self._direct = False
        with suppress(OSError):
            no_linger = struct.pack("ii", 1, 0)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self._transport.abort()

    def _send(self, data: bytes, ending: bytes = b"") -> bool:
        """Returns whether the socket took it all."""
        if not self.has_body:
            data = b""
        elif data and self._chunked:  # an empty chunk would end the body
            data = b"%x\r\n%b\r\n" % (len(data), data)
        self._transport.write(self._head + data + ending)
        took_all = not (self.closed or self._transport.get_write_buffer_size())
        self._head, self._direct = b"", took_all and self._chunked and not ending
        return took_all

    async def _wait_for_room(self) -> None:
        if not self._has_room.is_set():
            await self._has_room.wait()
            self._require_open()

    def _require_open(self) -> None:
        if self.closed:
            raise ConnectionResetError("the caller has gone")

    def _take_next(self) -> None:
        parser = self._parser
        if not parser.requests:
            self._transport.resume_reading()
            if parser.expects_continue:
                parser.expects_continue = False
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        elif isinstance(request := parser.requests.popleft(), BadRequest):
            self._refuse(*request)
        else:
            if request.arrived_s is not None and request.arrived_s < self._free_since_s:
                # It waited for the last request's answer, which is not the gateway's own delay.
                request = request._replace(arrived_s=self._free_since_s)
            self._request, self._ended, self.was_slow = request, False, False
            self._task = self._loop.create_task(self._serve(request))
            self._tasks.add(self._task)

    async def _serve(self, request: ParsedRequest) -> None:
        try:
            await self._handle(self, request)
        finally:
            self._tasks.discard(self._task)
            del self._task
            self._request = self.on_hang_up = None
            self._free_since_s = time.monotonic()
            if self._ended and self._keep_alive and not self.closed:
                self._take_next()
            else:
                self.close()

    def _refuse(self, status: int, reason: str) -> None:
        """Answer, and drop all else that comes. A close would reset a caller that is sending."""
        self._transport.write(
            f"HTTP/1.1 {status} {responses[status]}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(reason)}\r\nConnection: close\r\n\r\n{reason}".encode()
        )
        with suppress(OSError):  # it has gone already
            self._transport.write_eof()
        self._transport.resume_reading()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._descriptor = self._socket.fileno()
        self._loop.arrivals_s[self._descriptor] = None
        with suppress(OSError):  # so that a caller whose machine has gone is noticed
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def data_received(self, data: bytes) -> None:
        self._parser.feed(data, self._loop.arrivals_s.get(self._descriptor))
        if self._request is None:
            self._take_next()
        elif self._parser.requests:
            self._transport.pause_reading()

    def pause_writing(self) -> None:
        self.was_slow = True
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._direct = False  # the descriptor may soon be another connection's
        self._loop.arrivals_s.pop(self._descriptor, None)
        self._parser.close()
        self._has_room.set()
        if self.on_hang_up:
            self.on_hang_up()
