"""CPU per streamed reply beside k6, aiperf and wrk, and the error in TTFT, at 300 streams.

Each client runs short and long, and is charged the difference in the CPU time of its whole process
tree for the difference in the replies that the server finished. So start-up cancels.
"""

import statistics
from collections.abc import Generator, Iterator

from benchmarks import peers
from benchmarks.commands import chat_profile, cpu_s_of, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import FIRST_TOKEN_S, REPLY_S, Server, serving

STREAMS = 300
SHORT, LONG = 2 * STREAMS, 22 * STREAMS  # replies
ROUNDS = 3  # loadgen and k6 take turns, since the machine's speed drifts
PEERS = {"k6": peers.k6, "aiperf": peers.aiperf, "wrk": peers.wrk}


def _cost(client: str, server: Server, replies: int) -> tuple[float, int]:
    with scratch() as folder:
        if client == "loadgen":
            stages = [{"name": "load", "users": STREAMS, "tasks": replies}]
            cpu_s, _ = run_loadgen(chat_profile(server.url, stages), folder)
        else:
            cpu_s = cpu_s_of(PEERS[client](server.url, STREAMS, replies, folder), folder)
    return cpu_s, server.take_ledger().replies


def _cpu_s_per_1000(client: str, server: Server) -> float:
    (short_s, few), (long_s, many) = (_cost(client, server, count) for count in (SHORT, LONG))
    return (long_s - short_s) / (many - few) * 1000


def cpu() -> Generator[Figure, None, float]:
    """Returns loadgen's figure, for the gateway's to be held against."""
    for name in PEERS:
        peers.installed(name)
    with serving() as server:
        for client in ("loadgen", "aiperf"):  # fills caches, whose cost would not cancel
            _cost(client, server, STREAMS)
        rounds = [[_cpu_s_per_1000(c, server) for c in ("loadgen", "k6")] for _ in range(ROUNDS)]
        aiperf, wrk = (_cpu_s_per_1000(client, server) for client in ("aiperf", "wrk"))
    ours, k6 = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(mine / theirs for mine, theirs in rounds)
    ratio = statistics.median(ratios)
    yield Figure("CPU per 1,000 streamed replies", f"{ours:.2f} s")
    yield Figure(
        f"  of k6's {k6:.2f} s",
        f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        "at most 1.0",
        ratio <= 1,
    )
    yield Figure(
        f"  of aiperf's {aiperf:.1f} s", f"1/{aiperf / ours:.1f}", "at most 1/6", ours <= aiperf / 6
    )
    yield Figure(f"  of wrk's {wrk:.2f} s, the floor", f"{ours / wrk:.2f}")
    return ours


def ttft() -> Iterator[Figure]:
    """The reported TTFT less the server's 200 ms, so it includes the server's own lateness."""
    stages = [{"name": "load", "rate": round(STREAMS / REPLY_S), "duration": "20s"}]
    with serving() as server, scratch() as folder:
        _, summary = run_loadgen(chat_profile(server.url, stages), folder)
    for name, label, limit_ms in (("p50", "median", 2), ("p99", "p99", 10)):
        error_ms = summary["ttft_ms"][name] - FIRST_TOKEN_S * 1000
        met = abs(error_ms) < limit_ms
        yield Figure(f"TTFT error, {label}", f"{error_ms:+.1f} ms", f"under {limit_ms} ms", met)
