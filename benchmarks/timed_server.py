"""A chat endpoint of known timing, lean enough that a client's error is not mostly its own.

It listens on a free loopback port and prints the port. Each line on its input is answered with its
ledger since the line before, and it stops when its input closes.
"""

import argparse
import asyncio
import heapq
import itertools
import json
import random
import resource
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

import httptools
import trustme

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
    lengths_s: list[float] = field(default_factory=list)  # from each request to its reply's end
    token_gaps_s: list[float] = field(default_factory=list)  # the mean of each reply
    turn_gaps_s: list[float] = field(default_factory=list)  # from a reply to its task's next turn


@dataclass(slots=True)
class _Reply:
    transport: asyncio.Transport
    writes: list[bytes]
    task: bytes  # its `traceparent`, which a task's turns share
    arrived_s: float
    first_token_s: float = 0.0


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _writes(kind: str, tokens: int) -> tuple[bytes, list[bytes]]:
    """A reply's head, and one write for each token. The last also ends the reply."""
    stream = STREAMS[kind]([TOKEN] * tokens)
    if kind == "websocket":
        return stream.opening, [*stream.tokens[:-1], stream.tokens[-1] + stream.closing]
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n" + _chunk(stream.opening)
    )
    writes = [_chunk(token) for token in stream.tokens]
    writes[-1] += _chunk(stream.closing) + _chunk(b"")
    return head, writes


class Pacer:
    """Sends every stream's tokens from one timer, since a timer each costs more than the write."""

    def __init__(self, first_token_s: float, tokens: int, kind: str, spread: int) -> None:
        self.ledger = Ledger()
        self._streams = [_writes(kind, n) for n in range(tokens - spread, tokens + spread + 1)]
        self._random = random.Random(0)
        self._ended_s: dict[bytes, float] = {}  # each task's last reply
        self._first_token_s = first_token_s
        self._loop = asyncio.get_running_loop()
        self._due: list[tuple[float, int, int, _Reply]] = []
        self._serial = itertools.count()
        self._tick()

    def begin(self, transport: asyncio.Transport, task: bytes = b"") -> None:
        now_s = time.monotonic()
        self.ledger.arrivals_s.append(now_s)
        if task in self._ended_s:
            self.ledger.turn_gaps_s.append(now_s - self._ended_s.pop(task))
        head, writes = self._random.choice(self._streams)
        reply = _Reply(transport, writes, task, now_s)
        heapq.heappush(self._due, (now_s + self._first_token_s, next(self._serial), 0, reply))
        transport.write(head)

    def _note_end(self, reply: _Reply, now_s: float) -> None:
        self.ledger.replies += 1
        self.ledger.lengths_s.append(now_s - reply.arrived_s)
        if gaps := len(reply.writes) - 1:
            self.ledger.token_gaps_s.append((now_s - reply.first_token_s) / gaps)
        if reply.task:
            self._ended_s[reply.task] = now_s

    def _tick(self) -> None:
        now_s = time.monotonic()
        while self._due and self._due[0][0] <= now_s:
            due_s, serial, token, reply = heapq.heappop(self._due)
            if reply.transport.is_closing():
                continue
            if not token:
                reply.first_token_s = time.monotonic()
            if token + 1 < len(reply.writes):
                heapq.heappush(self._due, (due_s + TOKEN_GAP_S, serial, token + 1, reply))
            else:
                self._note_end(reply, time.monotonic())
            reply.transport.write(reply.writes[token])
        soon_s = now_s + min(TOKEN_GAP_S, self._first_token_s)
        self._loop.call_at(min(self._due[0][0], soon_s) if self._due else soon_s, self._tick)


class Endpoint(asyncio.Protocol):
    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._parser = httptools.HttpRequestParser(self)
        self._path = self._websocket_key = self._task = b""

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
        elif name == b"traceparent":
            self._task = value

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_message_complete(self) -> None:
        path, self._path = self._path, b""
        if self._websocket_key:
            self._transport.write(handshake(self._websocket_key))
        elif is_session_path(path):
            self._transport.write(SESSION_REPLY)
        elif self._parser.get_method() == b"POST":
            self._pacer.begin(self._transport, self._task)
        else:
            self._transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")


def _tls_context(ca_path: str) -> ssl.SSLContext:
    """A context with a fresh certificate, whose authority is written to `ca_path`."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_path)
    return context


async def serve(first_token_s: float, tokens: int, kind: str, spread: int, ca: str | None) -> None:
    pacer, tls = Pacer(first_token_s, tokens, kind, spread), _tls_context(ca) if ca else None
    loop = asyncio.get_running_loop()
    server = await loop.create_server(
        lambda: Endpoint(pacer), "127.0.0.1", 0, backlog=4096, ssl=tls
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        ledger, pacer.ledger = pacer.ledger, Ledger()
        print(json.dumps(asdict(ledger)), flush=True)


class Server:
    """The benchmarks' handle on one."""

    def __init__(self, process: subprocess.Popen[bytes], ca: Path | None) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.port = int(self._output.readline())
        self.url = f"{'https' if ca else 'http'}://127.0.0.1:{self.port}"
        self.ca = ca

    def take_ledger(self) -> Ledger:
        self._input.write(b"\n")
        self._input.flush()
        return Ledger(**json.loads(self._output.readline()))


@contextmanager
def serving(
    first_token_s: float = FIRST_TOKEN_S,
    tokens: int = TOKENS,
    kind: str = "openai",
    *,
    spread: int = 0,
    tls: bool = False,
) -> Iterator[Server]:
    """Each reply has `tokens`, give or take up to `spread`."""
    command = [sys.executable, "-m", "benchmarks.timed_server", str(first_token_s), str(tokens)]
    command += [kind, f"--spread={spread}"]
    root, pipe = Path(__file__).parents[1], subprocess.PIPE
    with tempfile.TemporaryDirectory() as folder:
        ca = Path(folder, "ca.pem") if tls else None
        if ca:
            command.append(f"--ca={ca}")
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=root) as process:
            yield Server(process, ca)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_token_s", type=float, nargs="?", default=FIRST_TOKEN_S)
    parser.add_argument("tokens", type=int, nargs="?", default=TOKENS)
    parser.add_argument("kind", nargs="?", default="openai", choices=STREAMS)
    parser.add_argument("--spread", type=int, default=0)
    parser.add_argument("--ca", help="serve TLS, and write the CA's certificate here")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(serve(**vars(parser.parse_args())))
