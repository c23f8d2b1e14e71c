"""A chat endpoint of known timing, lean enough that a client's error is not mostly its own.

It listens on a free loopback port and prints the port. Each line on its input is answered with its
ledger since the line before, and it stops when its input closes.
"""

import argparse
import asyncio
import heapq
import itertools
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

import httptools

from benchmarks.protocols import (
    CLOSE_FRAME,
    PING_FRAME,
    PONG_FRAME,
    SESSION_REPLY,
    STREAMS,
    TEXT_FRAME,
    frame,
    frames_in,
    handshake,
    is_session_path,
)

FIRST_TOKEN_S = 0.2
TOKEN_GAP_S = 0.01
TOKENS = 50
TOKEN = "word "
REPLY_S = FIRST_TOKEN_S + (TOKENS - 1) * TOKEN_GAP_S


@dataclass
class Ledger:
    arrivals_s: list[float] = field(default_factory=list)  # on the machine's monotonic clock
    received_bytes: int = 0
    replies: int = 0  # sent to their end


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Pacer:
    """Sends every stream's tokens from one timer, since a timer each costs more than the write."""

    def __init__(self, first_token_s: float, tokens: int, kind: str) -> None:
        self.ledger = Ledger()
        stream = STREAMS[kind]([TOKEN] * tokens)
        self._head = (
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n" + _chunk(stream.opening)
        )
        self._writes = [_chunk(token) for token in stream.tokens]
        self._writes[-1] += _chunk(stream.closing) + _chunk(b"")
        if kind == "websocket":
            self._head, self._writes = stream.opening, stream.tokens
            self._writes[-1] += stream.closing
        self._first_token_s = first_token_s
        self._loop = asyncio.get_running_loop()
        self._due: list[tuple[float, int, int, asyncio.Transport]] = []
        self._serial = itertools.count()
        self._tick()

    def begin(self, transport: asyncio.Transport) -> None:
        now_s = time.monotonic()
        self.ledger.arrivals_s.append(now_s)
        heapq.heappush(self._due, (now_s + self._first_token_s, next(self._serial), 0, transport))
        transport.write(self._head)

    def _tick(self) -> None:
        now_s = time.monotonic()
        while self._due and self._due[0][0] <= now_s:
            due_s, serial, token, transport = heapq.heappop(self._due)
            if transport.is_closing():
                continue
            transport.write(self._writes[token])
            if token + 1 < len(self._writes):
                heapq.heappush(self._due, (due_s + TOKEN_GAP_S, serial, token + 1, transport))
            else:
                self.ledger.replies += 1
        soon_s = now_s + min(TOKEN_GAP_S, self._first_token_s)
        self._loop.call_at(min(self._due[0][0], soon_s) if self._due else soon_s, self._tick)


class Endpoint(asyncio.Protocol):
    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._parser = httptools.HttpRequestParser(self)
        self._path = self._websocket_key = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._pacer.ledger.received_bytes += len(data)
        if not self._websocket_key:
            with suppress(httptools.HttpParserUpgrade):
                self._parser.feed_data(data)
            return
        for kind, payload in frames_in(data):
            if kind == TEXT_FRAME:
                self._pacer.begin(self._transport)
            elif kind == PING_FRAME:
                self._transport.write(frame(PONG_FRAME, payload))
            elif kind == CLOSE_FRAME:
                self._transport.write(frame(CLOSE_FRAME, payload))
                self._transport.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"sec-websocket-key":
            self._websocket_key = value

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_message_complete(self) -> None:
        path, self._path = self._path, b""
        if self._websocket_key:
            self._transport.write(handshake(self._websocket_key))
        elif is_session_path(path):
            self._transport.write(SESSION_REPLY)
        elif self._parser.get_method() == b"POST":
            self._pacer.begin(self._transport)
        else:
            self._transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")


async def serve(first_token_s: float, tokens: int, kind: str) -> None:
    pacer = Pacer(first_token_s, tokens, kind)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Endpoint(pacer), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        ledger, pacer.ledger = pacer.ledger, Ledger()
        print(json.dumps(asdict(ledger)), flush=True)


class Server:
    """The benchmarks' handle on one."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.port = int(self._output.readline())
        self.url = f"http://127.0.0.1:{self.port}"

    def take_ledger(self) -> Ledger:
        self._input.write(b"\n")
        self._input.flush()
        return Ledger(**json.loads(self._output.readline()))


@contextmanager
def serving(
    first_token_s: float = FIRST_TOKEN_S, tokens: int = TOKENS, kind: str = "openai"
) -> Iterator[Server]:
    command = [sys.executable, "-m", "benchmarks.timed_server", str(first_token_s), str(tokens)]
    command.append(kind)
    root, pipe = Path(__file__).parents[1], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=root) as process:
        yield Server(process)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_token_s", type=float, nargs="?", default=FIRST_TOKEN_S)
    parser.add_argument("tokens", type=int, nargs="?", default=TOKENS)
    parser.add_argument("kind", nargs="?", default="openai", choices=STREAMS)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(serve(**vars(parser.parse_args())))
