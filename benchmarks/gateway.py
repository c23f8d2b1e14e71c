"""Measures the TTFT that the gateway adds at 100 streams, and its CPU cost, with recording on.

Run it on a quiet machine: `python benchmarks/gateway.py`. One client takes turns between the
server and the gateway before it, so that both meet the same conditions, and the figures are the
differences between their percentiles. Exits 1 unless the median grows by less than 2 ms.
"""

import argparse
import asyncio
import json
import math
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import psutil
from timed_server import FIRST_TOKEN_S, TOKEN_GAP_S, TOKENS

from loadgen import control
from loadgen.profile.load import Source
from loadgen.records import CallRecord, RunFolder, Tail
from loadgen.workload.marks import Marks

STREAMS = 100
REPLIES_PER_STREAM = 4  # in one round, after one that opens the connection and is not timed
MAX_ADDED_MS = 2.0
ROUND_LIMIT_S = 60
KEY = "benchmark"
MARKS = Marks(KEY)


class Stream(asyncio.Protocol):
    """Asks for one reply after another, and notes when each first token arrives."""

    def __init__(self, index: int, ttfts_ms: list[float]) -> None:
        self.finished = asyncio.get_running_loop().create_future()
        self._ttfts_ms = ttfts_ms
        self._left = REPLIES_PER_STREAM + 1
        message = {"role": "user", "content": f"Where is order {MARKS.mark(0, index, 1)}?"}
        body = json.dumps({"model": "m", "stream": True, "messages": [message]})
        self._request = (
            "POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
            f"traceparent: {MARKS.traceparent(0, index)}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._ask()

    def data_received(self, data: bytes) -> None:
        self._tail = self._tail[-8:] + data
        if self._timing and b'"word ' in self._tail:
            self._timing = False
            self._ttfts_ms.append((time.monotonic() - self._sent_s) * 1000)
        if self._tail.endswith(b"\r\n0\r\n\r\n"):
            self._ask()

    def _ask(self) -> None:
        if not self._left:
            self._transport.close()
            self.finished.set_result(None)
            return
        self._timing, self._tail = self._left <= REPLIES_PER_STREAM, b""
        self._left -= 1
        self._sent_s = time.monotonic()
        self._transport.write(self._request)


async def one_round(port: int, ttfts_ms: list[float]) -> None:
    async def stream(index: int) -> None:
        # Spread over the length of one reply, as independent users are.
        await asyncio.sleep(index / STREAMS * (FIRST_TOKEN_S + TOKENS * TOKEN_GAP_S))
        connect = asyncio.get_running_loop().create_connection
        _, made = await connect(lambda: Stream(index, ttfts_ms), "127.0.0.1", port)
        await made.finished

    await asyncio.wait_for(asyncio.gather(*map(stream, range(STREAMS))), ROUND_LIMIT_S)


@contextmanager
def gateway(upstream_port: int, folder: str) -> Iterator[tuple[int, Callable[[], float]]]:
    """Gives its port, and a function that reads its CPU seconds."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    upstream = f"http://127.0.0.1:{upstream_port}"
    profile = {
        "target": {"kind": "openai", "url": f"http://127.0.0.1:{port}/v1", "model": "m"},
        "tasks": [{"name": "chat", "turns": [{"say": "Hello"}]}],
        "stages": [{"name": "load", "users": STREAMS, "tasks": 1}],
        "dependencies": {"llm": {"kind": "openai", "listen": port, "upstream": upstream}},
    }
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-m", "loadgen.gateway", "--fd", str(theirs.fileno())]
    with subprocess.Popen(command, pass_fds=[theirs.fileno()]) as child, ours:
        theirs.close()
        source = Source("benchmark", json.dumps(profile), folder)
        ours.sendall(control.encode(control.Open(folder, source, KEY)))
        if not isinstance(answer := control.decode(ours.recv(65536)), control.Ready):
            sys.exit(f"the gateway did not start: {answer}")
        ours.sendall(control.encode(control.Begin(time.monotonic())))
        yield port, lambda: sum(psutil.Process(child.pid).cpu_times()[:2])


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of about 4 s each way")
    rounds = parser.parse_args().rounds
    direct_ms: list[float] = []
    proxied_ms: list[float] = []
    command = [sys.executable, str(Path(__file__).with_name("timed_server.py"))]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        assert server.stdout
        server_port = int(server.stdout.readline())
        with gateway(server_port, folder) as (port, read_cpu_s):
            before_s = read_cpu_s()
            for _ in range(rounds):
                asyncio.run(one_round(server_port, direct_ms))
                asyncio.run(one_round(port, proxied_ms))
            cpu_s = read_cpu_s() - before_s
        calls = Tail[CallRecord](RunFolder(Path(folder)).calls, CallRecord).read()
        recorded = sum(call.error is None and call.output_tokens == TOKENS for call in calls)
    replies = rounds * STREAMS * (REPLIES_PER_STREAM + 1)
    if recorded != replies:
        sys.exit(f"the gateway recorded {recorded} good replies of {replies}")
    added_ms = {}
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        direct, proxied = percentile(direct_ms, share), percentile(proxied_ms, share)
        added_ms[name] = proxied - direct
        print(f"TTFT {name}: {direct:.2f} ms direct, {added_ms[name]:+.2f} ms through the gateway")
    print(f"Gateway CPU: {cpu_s / replies * 1000:.2f} s per 1,000 replies of {TOKENS} tokens")
    return int(added_ms["p50"] >= MAX_ADDED_MS)


if __name__ == "__main__":
    sys.exit(main())
