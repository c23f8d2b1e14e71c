"""CPU per streamed reply beside k6, aiperf and wrk, and the errors in its times, at 300 streams.

Each client runs short and long, and is charged the difference in the CPU time of its whole process
tree for the difference in the replies that the server finished. So start-up cancels.
"""

import json
import statistics
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import peers
from benchmarks.commands import Failed, chat_profile, cpu_s_of, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.peers import Load
from benchmarks.timed_server import FIRST_TOKEN_S, REPLY_S, Server, serving

STREAMS = 300
RATE = round(STREAMS / REPLY_S)  # which keeps that many open
SHORT_S, LONG_S = 2, 11  # about, as each is a count of replies
TTFT_S = 20
SPREAD_TOKENS = 40  # for replies of 10 to 90 tokens


class Work(NamedTuple):
    """One row's load, and its target as a multiple of k6's CPU."""

    name: str
    limit: float | None
    rate: int | None = None  # None is users in step
    words: int = 0
    tls: bool = False
    spread: int = 0
    rounds: int = 2  # loadgen and k6 take turns, since the machine's speed drifts


IN_STEP = Work("users in step", 0.8)
OTHER_WORK = [
    Work("arrivals spread out", 0.8, RATE),
    Work("spread out, 10 to 90 tokens", None, RATE, spread=SPREAD_TOKENS, rounds=1),
    Work("spread out, over TLS", 1.0, RATE, tls=True),
    Work("200 KB prompts", 1.0, rate=150, words=40_000),
]


def _run(client: str, url: str, load: Load, folder: Path) -> float:
    if client in peers.COMMANDS:
        return cpu_s_of(peers.COMMANDS[client](url, load, folder), folder)
    pace = {"rate": load.rate, "arrivals": "constant"} if load.rate else {"users": load.streams}
    profile = chat_profile(url, [{"name": "load", "tasks": load.replies} | pace])
    if load.ca:
        profile["target"]["ca"] = str(load.ca)
    if load.words:
        profile["tasks"][0]["vars"] = {"text": {"words": load.words}}
        profile["tasks"][0]["turns"][0]["say"] += " {{ text }}"
    return run_loadgen(profile, folder)[0]


def _cost(client: str, server: Server, load: Load) -> tuple[float, int]:
    with scratch() as folder:
        cpu_s, replies = _run(client, server.url, load, folder), server.take_ledger().replies
    if replies < load.replies / 2:  # k6 exits 0 though its requests fail
        raise Failed(f"{client} got {replies} of {load.replies} replies")
    return cpu_s, replies


def cpu_s_per_1000(client: str, server: Server, rate: int | None, words: int = 0) -> float:
    counts = [seconds * (rate or RATE) for seconds in (SHORT_S, LONG_S)]
    loads = [Load(STREAMS, count, rate, words, server.ca) for count in counts]
    (short_s, few), (long_s, many) = (_cost(client, server, load) for load in loads)
    return (long_s - short_s) / (many - few) * 1000


def beside_k6(work: Work) -> Generator[Figure, None, float]:
    with serving(spread=work.spread, tls=work.tls) as server:
        rounds = [
            [cpu_s_per_1000(client, server, work.rate, work.words) for client in ("loadgen", "k6")]
            for _ in range(work.rounds)
        ]
    ours, k6 = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(mine / theirs for mine, theirs in rounds)
    ratio, name = statistics.median(ratios), f"  of k6's {k6:.2f} s"
    yield Figure(f"CPU per 1,000 streamed replies, {work.name}", f"{ours:.2f} s")
    if work.limit is None:
        yield Figure(name, f"{ratio:.2f}")
    else:
        measured = f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        yield Figure(name, measured, f"at most {work.limit}", ratio <= work.limit)
    return float(ours)


def cpu() -> Iterator[Figure]:
    for name in peers.COMMANDS:
        peers.installed(name)
    with serving() as server:
        for client in ("loadgen", "aiperf"):  # fills caches, whose cost would not cancel
            _cost(client, server, Load(1, 1))
        ours = yield from beside_k6(IN_STEP)
        aiperf, wrk = (cpu_s_per_1000(client, server, None) for client in ("aiperf", "wrk"))
    share = f"1/{aiperf / ours:.1f}"
    yield Figure(f"  of aiperf's {aiperf:.1f} s", share, "at most 1/6", ours <= aiperf / 6)
    yield Figure(f"  of wrk's {wrk:.2f} s", f"{ours / wrk:.2f}")
    for work in OTHER_WORK:
        yield from beside_k6(work)


def _error_figure(name: str, error_ms: float, limit_ms: float) -> Figure:
    return Figure(name, f"{error_ms:+.1f} ms", f"under {limit_ms:g} ms", abs(error_ms) < limit_ms)


def _run_turns(server: Server, turns: int) -> tuple[dict[str, Any], list[float]]:
    """The summary of a run that keeps about 300 streams open, and each task's latency."""
    stages = [{"name": "load", "rate": RATE / turns, "duration": f"{TTFT_S}s"}]
    profile = chat_profile(server.url, stages)
    profile["tasks"][0]["turns"] *= turns
    with scratch() as folder:
        summary = run_loadgen(profile, folder)[1]
        tasks = map(json.loads, (folder / "run/tasks.jsonl").read_bytes().splitlines())
    return summary, [t["ended_s"] - t["scheduled_s"] - t.get("paused_s", 0) for t in tasks]


def ttft() -> Iterator[Figure]:
    """The reported TTFT less the server's 200 ms, and the other times less the server's ledger."""
    with serving() as server:
        summary, latencies_s = _run_turns(server, 1)
        ledger = server.take_ledger()
    for name, label, limit_ms in (("p50", "median", 2), ("p99", "p99", 10)):
        error_ms = summary["ttft_ms"][name] - FIRST_TOKEN_S * 1000
        yield _error_figure(f"TTFT error, {label}", error_ms, limit_ms)
    # The report's percentiles have three digits, which here is steps of half a millisecond.
    error_s = statistics.median(latencies_s) - statistics.median(ledger.lengths_s)
    yield _error_figure("Latency error, median", error_s * 1000, 2)
    error = summary["token_ms"]["p50"] / 1000 / statistics.median(ledger.token_gaps_s) - 1
    yield Figure("Error in the time per token", f"{error:+.1%}", "under 3%", abs(error) < 0.03)


def next_turn() -> Iterator[Figure]:
    """How late a task's second turn is sent, and how much of that its latency holds."""
    with serving() as server:
        _, latencies_s = _run_turns(server, 2)
        ledger = server.take_ledger()
    limit_ms = max(10, 0.01 * statistics.median(ledger.lengths_s) * 1000)
    late_ms = statistics.median(ledger.turn_gaps_s) * 1000
    yield _error_figure("Lateness of the next turn, median", late_ms, limit_ms)
    error_s = (sum(latencies_s) - sum(ledger.lengths_s)) / ledger.replies
    yield _error_figure("  latency error for each turn, mean", error_s * 1000, 2)
