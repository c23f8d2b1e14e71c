"""CPU per streamed reply beside k6, aiperf and wrk, and the error in TTFT, at 300 streams.

Each client runs short and long, and is charged the difference in the CPU time of its whole process
tree for the difference in the replies that the server finished. So start-up cancels.
"""

import statistics
from collections.abc import Generator, Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.commands import chat_profile, cpu_s_of, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.peers import Load
from benchmarks.timed_server import FIRST_TOKEN_S, REPLY_S, Server, serving

STREAMS = 300
RATE = round(STREAMS / REPLY_S)  # which keeps that many open
SHORT_S, LONG_S = 1, 16  # about, as each is a count of replies
ROUNDS = 3  # loadgen and k6 take turns, since the machine's speed drifts
TTFT_S = 20


def _run(client: str, url: str, load: Load, folder: Path) -> float:
    if client in peers.COMMANDS:
        return cpu_s_of(peers.COMMANDS[client](url, load, folder), folder)
    pace = {"rate": load.rate, "arrivals": "constant"} if load.rate else {"users": load.streams}
    stages = [{"name": "load", "tasks": load.replies} | pace]
    return run_loadgen(chat_profile(url, stages), folder)[0]


def _cost(client: str, server: Server, load: Load) -> tuple[float, int]:
    with scratch() as folder:
        return _run(client, server.url, load, folder), server.take_ledger().replies


def cpu_s_per_1000(client: str, server: Server, rate: int | None) -> float:
    loads = [Load(STREAMS, seconds * (rate or RATE), rate) for seconds in (SHORT_S, LONG_S)]
    (short_s, few), (long_s, many) = (_cost(client, server, load) for load in loads)
    return (long_s - short_s) / (many - few) * 1000


def _beside_k6(name: str, server: Server, rate: int | None) -> Generator[Figure, None, float]:
    rounds = [[cpu_s_per_1000(c, server, rate) for c in ("loadgen", "k6")] for _ in range(ROUNDS)]
    ours, k6 = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(mine / theirs for mine, theirs in rounds)
    ratio = statistics.median(ratios)
    yield Figure(f"CPU per 1,000 streamed replies, {name}", f"{ours:.2f} s")
    measured = f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    yield Figure(f"  of k6's {k6:.2f} s", measured, "at most 1.0", ratio <= 1)
    return float(ours)


def cpu() -> Iterator[Figure]:
    for name in peers.COMMANDS:
        peers.installed(name)
    with serving() as server:
        for client in ("loadgen", "aiperf"):  # fills caches, whose cost would not cancel
            _cost(client, server, Load(1, 1))
        ours = yield from _beside_k6("users in step", server, None)
        aiperf, wrk = (cpu_s_per_1000(client, server, None) for client in ("aiperf", "wrk"))
        share = f"1/{aiperf / ours:.1f}"
        yield Figure(f"  of aiperf's {aiperf:.1f} s", share, "at most 1/6", ours <= aiperf / 6)
        yield Figure(f"  of wrk's {wrk:.2f} s, the floor", f"{ours / wrk:.2f}")
        yield from _beside_k6("arrivals spread out", server, RATE)


def ttft() -> Iterator[Figure]:
    """The reported TTFT less the server's 200 ms, so it includes the server's own lateness."""
    stages = [{"name": "load", "rate": RATE, "duration": f"{TTFT_S}s"}]
    with serving() as server, scratch() as folder:
        _, summary = run_loadgen(chat_profile(server.url, stages), folder)
    for name, label, limit_ms in (("p50", "median", 2), ("p99", "p99", 10)):
        error_ms = summary["ttft_ms"][name] - FIRST_TOKEN_S * 1000
        met = abs(error_ms) < limit_ms
        yield Figure(f"TTFT error, {label}", f"{error_ms:+.1f} ms", f"under {limit_ms} ms", met)
