"""CPU per streamed reply of the kinds for served agents, beside `kind: http` for as many events.

A task has two turns, and its session's requests are included. Each kind runs short and long, and
is charged the difference, so start-up cancels.
"""

import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.commands import Failed, chat_profile, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import REPLY_S, serving

STREAMS = 150
SHORT_S, LONG_S = 1, 16
ROUNDS = 3  # the kinds take turns, since the machine's speed drifts
TURNS = 2
LIMIT = 1.5

TARGETS: dict[str, dict[str, Any]] = {
    "http": {"answer": "delta", "done": "type == 'finish'"},
    "langgraph": {},
    "adk": {"app": "shop"},
    "ai-sdk": {},
    "websocket": {"answer": "delta", "done": "type == 'finish'"},
}


def target_of(kind: str, url: str) -> dict[str, Any]:
    if kind == "websocket":
        url = url.replace("http:", "ws:")
    return {"kind": kind, "url": url} | TARGETS[kind]


def _cpu_s(kind: str, tasks: int) -> float:
    rate = STREAMS / REPLY_S / TURNS
    stages = [{"name": "load", "tasks": tasks, "rate": rate, "arrivals": "constant"}]
    with serving(kind=kind) as server, scratch() as folder:
        profile = chat_profile(server.url, stages)
        profile["target"] = target_of(kind, server.url)
        profile["tasks"][0]["turns"] *= TURNS
        cpu_s = run_loadgen(profile, folder)[0]
        if (replies := server.take_ledger().replies) != tasks * TURNS:
            raise Failed(f"{kind}: the server sent {replies} replies for {tasks} tasks")
    return cpu_s


def cpu_s_per_1000(kind: str) -> float:
    few, many = (round(seconds * STREAMS / REPLY_S / TURNS) for seconds in (SHORT_S, LONG_S))
    short_s, long_s = _cpu_s(kind, few), _cpu_s(kind, many)
    return (long_s - short_s) / ((many - few) * TURNS) * 1000


def measure() -> Iterator[Figure]:
    _cpu_s("http", 1)  # fills caches, whose cost would not cancel
    rounds = [{kind: cpu_s_per_1000(kind) for kind in TARGETS} for _ in range(ROUNDS)]
    http_s = statistics.median(each["http"] for each in rounds)
    yield Figure("CPU per 1,000 streamed replies, kind http", f"{http_s:.2f} s")
    for kind in list(TARGETS)[1:]:
        ratios = sorted(each[kind] / each["http"] for each in rounds)
        ratio = statistics.median(ratios)
        measured = f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        yield Figure(f"  {kind}, as a multiple of it", measured, f"at most {LIMIT}", ratio <= LIMIT)
