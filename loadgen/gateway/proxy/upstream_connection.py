"""One connection to an upstream, which sends each request once and reads in the loop's callback.

aiohttp's client resends some requests by itself, and takes a task switch for each token and
another to write a body. On a busy loop each switch is a wait, and adds to the agent's TTFT.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import cycle
from typing import cast

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.gateway.proxy.event_loop import EventLoop, dated_read
from loadgen.packet_stamps import ask_for_stamps
from loadgen.wire.core.http_parser import ResponseParser
from loadgen.wire.core.token_timing import find_token

# Takes the next bytes of a body, and says whether it can take more without waiting.
Sink = Callable[[bytes], bool]
_READ_BYTES = 2**16
# A reply's reads are dated, and go before other streams', until its first token or for this many.
_OPENING_READS, _SEARCHED_BYTES = 16, 4096
# Whether a stream's later reads are dated too. That is too dear for all of them.
_SAMPLED = cycle([True, *[False] * 6])
# What a read begins with if it is exactly one small chunk, by the read's length.
_SIZE_LINES = {len(b"%x" % size) + size + 4: b"%x\r\n" % size for size in range(1, 2048)}


@dataclass(slots=True)
class ReplyDelays:
    """How long parts of a reply waited to be handed on, from their arrival on the machine."""

    first_s: float | None = None  # its first token, or else its last part
    end_s: float | None = None  # the last part of a stream, in a sample of them


class _ChunkParser(ResponseParser):
    """Also notes whether it has read the end of a chunk, and not yet the size of the next."""

    after_chunk = False

    def on_chunk_header(self) -> None:
        self.after_chunk = False

    def on_chunk_complete(self) -> None:
        self.after_chunk = True


class UpstreamConnection(asyncio.Protocol):
    def __init__(self) -> None:
        self.idle_since_s = 0.0
        self.delays = ReplyDelays()
        self._message: _ChunkParser | None = None
        self._head: tuple[int, list[tuple[bytes, bytes]]] | None = None
        self._unread: deque[bytes] = deque()
        self._sink: Sink | None = None
        self._ended = self._failed = False
        self._between_chunks = False
        self._opening_reads = 0  # that are left
        self._is_sampled = False
        # When those two parts arrived, while they are yet to be handed on.
        self._first_at_s: float | None = None
        self._end_at_s: float | None = None
        self._loop = cast(EventLoop, asyncio.get_running_loop())
        self._news: asyncio.Future[None] | None = None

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
        self._message, self._head, self._ended = _ChunkParser(self, method), None, False
        self._opening_reads, self._is_sampled, self.delays = _OPENING_READS, False, ReplyDelays()
        self._first_at_s = self._end_at_s = None
        self._loop.arrivals_s[self._descriptor] = None
        self._transport.write(request)
        while self._head is None:
            await self._wait("reset")
        return self._head

    async def splice(self, sink: Sink) -> bytes | None:
        """Hand the body on as it is read, and return its last part, which `sink` is not given.

        Returns None if `sink` is full before that. Then `chunks` has the rest.
        """
        if not self._ended:
            if not sink(self._take_unread()):
                return None
            self._sink = sink
            self._begin_shortcut()
            try:
                while self._sink is not None:
                    await self._wait("reply cut off")
            finally:
                self._end_splice()
        return self._take_unread() if self._ended else None

    async def chunks(self) -> AsyncIterator[bytes]:
        while self._unread or not self._ended:
            if self._unread:
                yield self._take_unread()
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
        self._news = self._loop.create_future()
        await self._news

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _take_unread(self) -> bytes:
        data = b"".join(self._unread)
        self._unread.clear()
        self._note_delay()
        return data

    def _note_delay(self) -> None:
        if self._first_at_s is not None:
            self.delays.first_s, self._first_at_s = time.monotonic() - self._first_at_s, None
        if self._end_at_s is not None:
            self.delays.end_s, self._end_at_s = time.monotonic() - self._end_at_s, None

    def _note_opening_read(self, data: bytes) -> None:
        self._first_at_s, self.delays.first_s = self._loop.arrivals_s.get(self._descriptor), None
        self._opening_reads -= 1
        if not self._opening_reads or find_token(data, 0, _SEARCHED_BYTES):
            self._opening_reads, self._is_sampled = 0, next(_SAMPLED)
            if not self._is_sampled:
                self._loop.arrivals_s.pop(self._descriptor, None)
            self._begin_shortcut()

    def _read(self) -> bool:
        """In place of the transport's own read, while it splices."""
        try:
            if self._is_sampled:
                data, arrived_s = dated_read(self._descriptor, _READ_BYTES)
                self._loop.arrivals_s[self._descriptor], self._between_chunks = arrived_s, False
            else:
                data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return True
        except OSError:  # told only once, so the transport would take it for a proper end
            self.close()
            return False
        line = _SIZE_LINES.get(len(data))
        if line and self._between_chunks and data.startswith(line) and data.endswith(b"\r\n"):
            # One whole chunk, as nearly every token is. It would leave the parser as it was.
            if self._sink and self._sink(data[len(line) : -2]):
                return True
            self._end_splice()
            self._wake()
        elif data:
            self.data_received(data)
        else:
            self._end_shortcut()  # the transport reads the end for itself
        return self._descriptor in self._loop.shortcuts

    def _begin_shortcut(self) -> None:
        if self._sink and not (self._opening_reads or self._is_encrypted or self.closed):
            self._loop.shortcuts[self._descriptor] = self._read

    def _end_shortcut(self) -> None:
        self._loop.shortcuts.pop(self._descriptor, None)

    def _end_splice(self) -> None:
        self._sink = None
        self._end_shortcut()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._is_encrypted = transport.get_extra_info("sslcontext") is not None
        self._descriptor: int = transport.get_extra_info("socket").fileno()
        ask_for_stamps(transport.get_extra_info("socket"))

    def data_received(self, data: bytes) -> None:
        try:
            if self._message is None or self._ended:
                raise CallError(FailureKind.CONNECTION, "a reply that nobody asked for")
            self._message.feed(data, 0.0)
            self._between_chunks = self._message.after_chunk and data.endswith(b"\r\n")
        except CallError:
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._end_shortcut()
        self._loop.arrivals_s.pop(self._descriptor, None)
        self._descriptor = -1  # it may soon be another connection's
        try:
            if error is None and self._message and not (self._ended or self._failed):
                self._message.feed_eof()
        except CallError:
            pass
        self._failed = True
        self._wake()

    # What the message calls.

    def start(self, status: int, headers: list[tuple[bytes, bytes]], at_s: float) -> None:
        self._head = status, headers
        self._wake()

    def feed(self, data: bytes, at_s: float) -> None:
        if self._opening_reads:
            self._note_opening_read(data)
        if self._is_sampled:
            self._end_at_s, self.delays.end_s = self._loop.arrivals_s.get(self._descriptor), None
        if self._sink is None or (self._message and self._message.ended):
            if self._unread:  # the caller is slower than the upstream
                self._transport.pause_reading()
            self._unread.append(data)
        else:
            self._note_delay()
            if self._sink(data):
                return
        self._end_splice()
        self._wake()

    def end(self) -> None:
        self._ended = True
        self._end_splice()
        self._wake()
