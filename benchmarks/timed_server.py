"""A chat endpoint of known timing, lean enough that a client's error is not mostly its own.

It listens on a free loopback port, prints the port, and stops when its input closes.
"""

import asyncio
import heapq
import itertools
import sys
from typing import cast

import httptools

from loadgen.wire import openai_server
from loadgen.wire.reply import Usage

FIRST_TOKEN_S = 0.2
TOKEN_GAP_S = 0.01
TOKENS = 50


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


_STREAM = openai_server.stream("m", ["word "] * TOKENS, [], Usage(10, TOKENS))
_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    + _chunk(_STREAM.opening)
)
_WRITES = [_chunk(token) for token in _STREAM.tokens]
_WRITES[-1] += _chunk(_STREAM.closing) + _chunk(b"")


class Pacer:
    """Sends every stream's tokens from one timer, since a timer each costs more than the write."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due: list[tuple[float, int, int, asyncio.Transport]] = []
        self._serial = itertools.count()
        self._tick()

    def begin(self, transport: asyncio.Transport) -> None:
        due_s = self._loop.time() + FIRST_TOKEN_S
        heapq.heappush(self._due, (due_s, next(self._serial), 0, transport))
        transport.write(_HEAD)

    def _tick(self) -> None:
        now_s = self._loop.time()
        while self._due and self._due[0][0] <= now_s:
            due_s, serial, token, transport = heapq.heappop(self._due)
            if transport.is_closing():
                continue
            transport.write(_WRITES[token])
            if token + 1 < TOKENS:
                heapq.heappush(self._due, (due_s + TOKEN_GAP_S, serial, token + 1, transport))
        self._loop.call_at(self._due[0][0] if self._due else now_s + TOKEN_GAP_S, self._tick)


class Endpoint(asyncio.Protocol):
    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._pacer.begin(self._transport)


async def serve() -> None:
    pacer = Pacer()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Endpoint(pacer), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
