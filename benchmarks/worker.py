"""What one worker can carry: many conversations, fast arrivals and long conversations."""

import json
from collections.abc import Iterator

import psutil

from benchmarks.commands import chat_profile, resident_bytes, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import serving

CONVERSATIONS, THINK_S = 10_000, 30
RATE, ARRIVALS_S = 1000, 20
TURNS_IN_ALL = 6000
MESSAGE = "{{ task_id }} " + "word " * 200


def conversations() -> Iterator[Figure]:
    """Three streamed turns each. They begin over one think time, so all are open for the next."""
    first = {"say": "Hello {{ task_id }}", "expect": [{"contains": "word"}]}
    turns = [first, first | {"think": f"{THINK_S}s", "repeat": 2}]
    stages = [{"name": "load", "rate": CONVERSATIONS / THINK_S, "tasks": CONVERSATIONS}]
    resident: list[int] = []
    with serving() as server, scratch() as folder:

        def sample(process: psutil.Process) -> None:
            if (folder / "run/run.json").exists():
                resident.append(sum(map(resident_bytes, process.children())))

        _, summary = run_loadgen(chat_profile(server.url, stages, turns), folder, sample)
    peak, lag_ms = (summary["health"][name] for name in ("peak_in_flight", "generator_lag_ms"))
    each_kb = (max(resident) - resident[0]) / peak / 1000
    yield Figure("Conversations at once", f"{peak:,}", f"{CONVERSATIONS:,}", peak >= CONVERSATIONS)
    yield Figure("  loop lag, p99", f"{lag_ms:.0f} ms", "under 20 ms", lag_ms < 20)
    yield Figure(
        "  memory each, text included", f"{each_kb:.0f} KB", "at most 60 KB", each_kb <= 60
    )


def arrivals() -> Iterator[Figure]:
    """Poisson arrivals, each a reply of one token. The rate is the one that the server saw."""
    stages = [{"name": "load", "rate": RATE, "duration": f"{ARRIVALS_S}s"}]
    with serving(tokens=1) as server, scratch() as folder:
        _, summary = run_loadgen(chat_profile(server.url, stages), folder)
        seen_s = server.take_ledger().arrivals_s
        lines = (folder / "run/tasks.jsonl").read_text().splitlines()
    due_s = [json.loads(line)["scheduled_s"] for line in lines]
    seen, due = (len(times) / (max(times) - min(times)) for times in (seen_s, due_s))
    error, late_ms = seen / due - 1, summary["health"]["start_lateness_ms"]["p99"]
    name = f"Rate at {RATE:,} tasks a second"
    yield Figure(name, f"{error:+.3%}", "within 0.5%", abs(error) <= 0.005)
    yield Figure("  start lateness, p99", f"{late_ms:.1f} ms", "under 5 ms", late_ms < 5)


def depth() -> Iterator[Figure]:
    """The same number of turns of 1 KB, in conversations of 10 and of 100, less an empty run."""
    costs = []
    with serving(first_token_s=0.05, tokens=1) as server:
        for turns, tasks in ((1, 1), (10, TURNS_IN_ALL // 10), (100, TURNS_IN_ALL // 100)):
            stages = [{"name": "load", "users": 30, "tasks": tasks}]
            profile = chat_profile(server.url, stages, [{"say": MESSAGE, "repeat": turns}])
            with scratch() as folder:
                costs.append((run_loadgen(profile, folder)[0], server.take_ledger(), tasks))
    (idle_s, _, _), *runs = costs
    short, long = (((s - idle_s) / n, ledger.received_bytes / n) for s, ledger, n in runs)
    cpu, sent = long[0] / short[0], long[1] / short[1]
    yield Figure(
        "CPU for 100 turns over 10",
        f"{cpu:.0f} times",
        f"at most the bytes, {sent:.0f}",
        cpu <= sent,
    )
