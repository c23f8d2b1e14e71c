"""What the gateway costs with recording on, beside nginx: CPU for each reply, and added TTFT.

One lean client takes turns between the server and each proxy before it, so that all meet the
same conditions. Every figure is void unless the gateway recorded each reply, decoded to its usage.
"""

import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import psutil

from benchmarks.commands import Failed, scratch
from benchmarks.figure import Figure
from benchmarks.peers import installed
from benchmarks.streaming import cpu_s_per_1000
from benchmarks.timed_server import FIRST_TOKEN_S, REPLY_S, TOKEN_GAP_S, TOKENS, Server, serving
from loadgen import control
from loadgen.profile.load import Source
from loadgen.records import CallRecord, RunFolder, Tail
from loadgen.workload.marks import Marks

CPU_STREAMS, FEW_REPLIES, CPU_REPLIES = 300, 2, 8  # replies in each stream
TTFT_STREAMS, TTFT_REPLIES = 100, 3
STEP_STREAMS, STEP_REPLIES = 300, 5
ROUNDS = 3  # the proxies take turns, since the machine's speed drifts
MAX_NGINX_CPU_RATIO, MAX_NGINX_TTFT_RATIO = 1.3, 3.0
MAX_GENERATOR_CPU_RATIO = 2.0
MAX_ADDED_MS = 2.0
MAX_CPU_SHARE = 0.6  # of the busier of two processes
ROUND_LIMIT_S = 60
IDLE_S = 2.0  # by which the gateway has closed its connections to the upstream
KEY = "benchmark"
MARKS = Marks(KEY)
NGINX_CONFIG = """
daemon off;
master_process off;  # so the one worker is the process that was started
pid nginx.pid;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    upstream model { server 127.0.0.1:%(upstream_port)d; keepalive 1024; }
    server {
        listen 127.0.0.1:%(port)d backlog=4096;
        location / {
            proxy_pass http://model;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }
    }
}
"""


class Timing(NamedTuple):
    ttft_ms: float
    latency_ms: float


def median_of(timings: list[Timing]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


class Stream(asyncio.BufferedProtocol):
    """Asks for one reply after another, and times each."""

    def __init__(self, index: int, replies: int) -> None:
        self.finished = asyncio.get_running_loop().create_future()
        self.timings: list[Timing] = []
        self._left = replies
        self._tail, self._sent_s, self._ttft_ms = b"", 0.0, 0.0
        self._buffer = bytearray(2**14)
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

    def get_buffer(self, sizehint: int) -> bytearray:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._tail = self._tail[-8:] + self._buffer[:nbytes]
        if not self._ttft_ms and b'"word ' in self._tail:
            self._ttft_ms = (time.monotonic() - self._sent_s) * 1000
        if self._tail.endswith(b"\r\n0\r\n\r\n"):
            self.timings.append(Timing(self._ttft_ms, (time.monotonic() - self._sent_s) * 1000))
            self._ask()

    def _ask(self) -> None:
        if not self._left:
            self._transport.close()
            self.finished.set_result(None)
            return
        self._ttft_ms, self._tail = 0.0, b""
        self._left -= 1
        self._sent_s = time.monotonic()
        self._transport.write(self._request)


def send(port: int, streams: int, replies: int, in_step: bool = False) -> list[Timing]:
    """Times every reply but the first of each stream, which opens the upstream's connection."""

    async def stream(index: int) -> list[Timing]:
        if not in_step:  # spread over the length of one reply, as independent users are
            await asyncio.sleep(index / streams * REPLY_S)
        connect = asyncio.get_running_loop().create_connection
        _, made = await connect(lambda: Stream(index, replies), "127.0.0.1", port)
        await made.finished
        return made.timings[1:]

    async def every_stream() -> list[list[Timing]]:
        return await asyncio.wait_for(asyncio.gather(*map(stream, range(streams))), ROUND_LIMIT_S)

    return [timing for each in asyncio.run(every_stream()) for timing in each]


class Cost(NamedTuple):
    cpus_s: list[float]  # by process
    behind_ms: float  # median TTFT, less the server's own time


class Proxy:
    """A process that passes requests on to the server."""

    idle_s = 0.0  # the pause before a round, so that each begins with the same connections open

    def __init__(self, pid: int, port: int) -> None:
        self._process, self._port = psutil.Process(pid), port

    def send(self, streams: int, replies: int, in_step: bool = False) -> list[Timing]:
        return send(self._port, streams, replies, in_step)

    def cost(self, streams: int = CPU_STREAMS) -> Cost:
        """Per 1,000 further replies, as the generator's is: a short round takes out connecting."""
        few, many = self._spent(streams, FEW_REPLIES), self._spent(streams, CPU_REPLIES)
        thousands = streams * (CPU_REPLIES - FEW_REPLIES) / 1000
        pairs = zip(many.cpus_s, few.cpus_s, strict=True)
        return Cost([(more - less) / thousands for more, less in pairs], many.behind_ms)

    def _spent(self, streams: int, replies: int) -> Cost:
        time.sleep(self.idle_s)
        processes = [self._process, *self._process.children()]
        before_s = [sum(each.cpu_times()[:2]) for each in processes]
        timings = self.send(streams, replies)
        after_s = [sum(each.cpu_times()[:2]) for each in processes]
        cpus_s = [after - before for after, before in zip(after_s, before_s, strict=True)]
        return Cost(cpus_s, median_of(timings).ttft_ms - FIRST_TOKEN_S * 1000)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Gateway(Proxy):
    """A real gateway process, driven as the supervisor drives it."""

    idle_s = IDLE_S

    def __init__(self, link: socket.socket, pid: int, folder: str) -> None:
        super().__init__(pid, _free_port())
        self._link, self._folder = link, folder
        self._calls = Tail[CallRecord](RunFolder(Path(folder)).calls, CallRecord)
        self.carried: Counter[int] = Counter()  # calls, by process

    def open(self, upstream_port: int, processes: int) -> None:
        upstream = f"http://127.0.0.1:{upstream_port}"
        profile = {
            "target": {"kind": "openai", "url": f"http://127.0.0.1:{self._port}/v1", "model": "m"},
            "tasks": [{"name": "chat", "turns": [{"say": "Hello"}]}],
            "stages": [{"name": "load", "users": 1, "tasks": 1}],
            "dependencies": {"llm": {"kind": "openai", "listen": self._port, "upstream": upstream}},
            "generator": {"gateway_processes": processes},
        }
        source = Source("benchmark", json.dumps(profile), self._folder)
        self._ask(control.Open(self._folder, source, KEY), control.Ready())
        self._link.sendall(control.encode(control.Begin(time.monotonic())))

    def send(self, streams: int, replies: int, in_step: bool = False) -> list[Timing]:
        timings = super().send(streams, replies, in_step)
        self._ask(control.Drain(final=True), control.Drained())
        calls = list(self._calls.read())
        good = sum(call.error is None and call.output_tokens == TOKENS for call in calls)
        if not good == len(calls) == streams * replies:
            raise Failed(
                f"of {streams * replies} replies the gateway recorded {len(calls)}, {good} as good"
            )
        self.carried.update(call.process for call in calls)
        return timings

    def _ask(self, message: control.ControlMessage, expected: control.ControlMessage) -> None:
        self._link.sendall(control.encode(message))
        if (answer := self._link.recv(2**16)) != control.encode(expected):
            raise Failed(f"the gateway answered {answer!r}")


@contextmanager
def gateway_before(upstream_port: int, processes: int = 1) -> Iterator[Gateway]:
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-m", "loadgen.gateway", "--fd", str(theirs.fileno())]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, pass_fds=[theirs.fileno()]) as child,
        ours,
    ):
        theirs.close()
        gateway = Gateway(ours, child.pid, folder)
        gateway.open(upstream_port, processes)
        yield gateway


@contextmanager
def nginx_before(upstream_port: int) -> Iterator[Proxy]:
    """Unbuffered, with one worker that keeps its connections to the upstream, and no log."""
    program, port = installed("nginx"), _free_port()
    with scratch() as folder:
        config = NGINX_CONFIG % {"port": port, "upstream_port": upstream_port}
        if os.geteuid() == 0:  # it would look for a group "nobody", which Debian lacks
            config += "user root;"
        (folder / "nginx.conf").write_text(config)
        command = [program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as child:
            try:
                while not (folder / "nginx.pid").exists():  # written once it listens
                    if child.poll() is not None:
                        raise Failed(f"nginx exited {child.returncode}")
                    time.sleep(0.01)
                nginx = Proxy(child.pid, port)
                nginx.send(CPU_STREAMS, 1)  # opens the connections that it then keeps
                yield nginx
            finally:
                child.terminate()


def _cpu(gateway: Gateway, nginx: Proxy, server: Server, streams: int) -> Iterator[Figure]:
    rounds = [(gateway.cost(streams), nginx.cost(streams)) for _ in range(ROUNDS)]
    cpu_s = statistics.median(ours.cpus_s[0] for ours, _ in rounds)
    nginx_s = statistics.median(theirs.cpus_s[0] for _, theirs in rounds)
    ratios = sorted(ours.cpus_s[0] / theirs.cpus_s[0] for ours, theirs in rounds)
    ratio = statistics.median(ratios)
    # A gateway that has fallen behind reads several tokens at once, and so looks cheap.
    behind_ms = statistics.median(ours.behind_ms for ours, _ in rounds)
    yield Figure(f"Gateway CPU per 1,000 replies, {streams} streams", f"{cpu_s:.2f} s")
    yield Figure(
        f"  of nginx's {nginx_s:.2f} s",
        f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        f"at most {MAX_NGINX_CPU_RATIO:g}",
        ratio <= MAX_NGINX_CPU_RATIO and behind_ms < TOKEN_GAP_S * 1000,
    )
    server.take_ledger()
    generator_s = cpu_s_per_1000("loadgen", server, round(streams / REPLY_S))
    yield Figure(
        f"  of the generator's {generator_s:.2f} s",
        f"{cpu_s / generator_s:.2f}",
        f"at most {MAX_GENERATOR_CPU_RATIO:g}",
        cpu_s / generator_s <= MAX_GENERATOR_CPU_RATIO,
    )
    yield Figure("  median TTFT error meanwhile", f"{behind_ms:+.1f} ms")


def _ttft_in_step(gateway: Gateway, nginx: Proxy, server_port: int) -> Iterator[Figure]:
    direct: list[Timing] = []
    ours: list[Timing] = []
    theirs: list[Timing] = []
    for _ in range(ROUNDS):
        direct += send(server_port, STEP_STREAMS, STEP_REPLIES, in_step=True)
        ours += gateway.send(STEP_STREAMS, STEP_REPLIES, in_step=True)
        theirs += nginx.send(STEP_STREAMS, STEP_REPLIES, in_step=True)
    added_ms = median_of(ours).ttft_ms - median_of(direct).ttft_ms
    nginx_ms = median_of(theirs).ttft_ms - median_of(direct).ttft_ms
    name = f"Median TTFT added by the gateway, {STEP_STREAMS} streams in step"
    yield Figure(name, f"{added_ms:+.1f} ms")
    yield Figure(
        f"  of nginx's {nginx_ms:+.1f} ms",
        f"{added_ms / nginx_ms:.1f}" if nginx_ms > 0 else "nginx added nothing",
        f"at most {MAX_NGINX_TTFT_RATIO:g}",
        added_ms <= MAX_NGINX_TTFT_RATIO * nginx_ms,
    )
    # The gateway serves requests first, so the ends of other replies may wait the longer.
    direct_ms, ours_ms, theirs_ms = (median_of(each).latency_ms for each in (direct, ours, theirs))
    yield Figure(
        f"  median latency added meanwhile, beside nginx's {theirs_ms - direct_ms:+.1f} ms",
        f"{ours_ms - direct_ms:+.1f} ms",
    )


def _ttft(gateway: Gateway, server_port: int) -> Figure:
    direct: list[Timing] = []
    proxied: list[Timing] = []
    for _ in range(ROUNDS):
        direct += send(server_port, TTFT_STREAMS, TTFT_REPLIES)
        proxied += gateway.send(TTFT_STREAMS, TTFT_REPLIES)
    added_ms = median_of(proxied).ttft_ms - median_of(direct).ttft_ms
    return Figure(
        f"Median TTFT added by the gateway, {TTFT_STREAMS} streams",
        f"{added_ms:+.2f} ms",
        f"under {MAX_ADDED_MS:g} ms",
        added_ms < MAX_ADDED_MS,
    )


def _two_processes(gateway: Gateway) -> Iterator[Figure]:
    cpus_s = gateway.cost().cpus_s
    calls = [gateway.carried[process] for process in range(len(cpus_s))]
    yield Figure(
        "Two gateway processes: calls carried by each",
        " and ".join(f"{count:,}" for count in calls),
        "both carry some",
        len(calls) == 2 and all(calls),
    )
    yield Figure(
        "Two gateway processes: CPU of each per 1,000 replies",
        " and ".join(f"{cpu_s:.2f} s" for cpu_s in cpus_s),
        f"neither over {MAX_CPU_SHARE:.0%} of the sum",
        max(cpus_s) <= MAX_CPU_SHARE * sum(cpus_s),
    )


def measure() -> Iterator[Figure]:
    with serving() as server:
        with gateway_before(server.port) as gateway, nginx_before(server.port) as nginx:
            for streams in (CPU_STREAMS, TTFT_STREAMS):
                yield from _cpu(gateway, nginx, server, streams)
            yield _ttft(gateway, server.port)
            yield from _ttft_in_step(gateway, nginx, server.port)
        with gateway_before(server.port, processes=2) as gateway:
            yield from _two_processes(gateway)
