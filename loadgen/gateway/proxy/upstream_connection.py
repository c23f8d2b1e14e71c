"""One connection to an upstream, which sends each request once and reads in the loop's callback.

aiohttp's client resends some requests by itself, and takes a task switch for each token and
another to write a body. On a busy loop each switch is a wait, and adds to the agent's TTFT.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import cast

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.gateway.proxy.event_loop import EventLoop
from loadgen.wire.core.http_parser import ResponseParser

# Takes the next bytes of a body, and says whether it can take more without waiting.
Sink = Callable[[bytes], bool]
_READ_BYTES = 2**16


class UpstreamConnection(asyncio.Protocol):
    def __init__(self) -> None:
        self.idle_since_s = 0.0
        self._message: ResponseParser | None = None
        self._head: tuple[int, list[tuple[bytes, bytes]]] | None = None
        self._unread: deque[bytes] = deque()
        self._sink: Sink | None = None
        self._ended = self._failed = False
        self._news = asyncio.Event()
        self._shortcuts = cast(EventLoop, asyncio.get_running_loop()).shortcuts
        self._descriptor = -1  # while it has a shortcut

    @property
    def closed(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        """Whatever it was reading is cut off."""
        self._failed = True
        self._end_shortcut()
        self._transport.abort()

    async def ask(self, method: str, request: bytes) -> tuple[int, list[tuple[bytes, bytes]]]:
        """The status and headers of the reply. Raises CallError."""
        self._message, self._head, self._ended = ResponseParser(self, method), None, False
        self._transport.write(request)
        while self._head is None:
            await self._wait("reset")
        return self._head

    async def splice(self, sink: Sink) -> None:
        """Hand the body on as it is read, until it ends or `sink` is full. See `chunks`."""
        while self._unread:
            if not sink(self._unread.popleft()):
                return
        self._sink = sink
        if not (self.closed or self._transport.get_extra_info("sslcontext")):
            self._descriptor = self._transport.get_extra_info("socket").fileno()
            self._shortcuts[self._descriptor] = self._read
        try:
            while self._sink is not None and not self._ended:
                await self._wait("reply cut off")
        finally:
            self._end_splice()

    async def chunks(self) -> AsyncIterator[bytes]:
        while self._unread or not self._ended:
            if self._unread:
                yield self._unread.popleft()
            else:
                await self._wait("reply cut off")

    def release(self) -> bool:
        """Whether it can carry another request. If not, it is closed."""
        message, self._message = self._message, None
        unsent = not self.closed and self._transport.get_write_buffer_size()
        reusable = bool(message and self._ended and message.keep_alive and not unsent)
        if message:
            message.close()
        self._unread.clear()
        self.idle_since_s = time.monotonic()
        if not reusable or self.closed:
            self.close()
            return False
        self._transport.resume_reading()
        return True

    async def _wait(self, failure: str) -> None:
        if self._failed:
            raise CallError(FailureKind.CONNECTION, failure)
        if not self.closed:
            self._transport.resume_reading()
        self._news.clear()
        await self._news.wait()

    def _read(self) -> bool:
        """In place of the transport's own read, while it splices."""
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return True
        except OSError:  # told only once, so the transport would take it for a proper end
            self.close()
            return False
        if data:
            self.data_received(data)
        else:
            self._end_shortcut()  # the transport reads the end for itself
        return self._descriptor >= 0

    def _end_shortcut(self) -> None:
        self._shortcuts.pop(self._descriptor, None)
        self._descriptor = -1

    def _end_splice(self) -> None:
        self._sink = None
        self._end_shortcut()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            if self._message is None or self._ended:
                raise CallError(FailureKind.CONNECTION, "a reply that nobody asked for")
            self._message.feed(data, 0.0)
        except CallError:
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._end_shortcut()
        try:
            if error is None and self._message and not (self._ended or self._failed):
                self._message.feed_eof()
        except CallError:
            pass
        self._failed = True
        self._news.set()

    # What the message calls.

    def start(self, status: int, headers: list[tuple[bytes, bytes]], at_s: float) -> None:
        self._head = status, headers
        self._news.set()

    def feed(self, data: bytes, at_s: float) -> None:
        if self._sink is None:
            if self._unread:  # the caller is slower than the upstream
                self._transport.pause_reading()
            self._unread.append(data)
        elif self._sink(data):
            return
        self._end_splice()
        self._news.set()

    def end(self) -> None:
        self._ended = True
        self._end_splice()
        self._news.set()
