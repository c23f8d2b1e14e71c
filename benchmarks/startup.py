"""How long a user waits for the help, and for the first request of a run."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.commands import LOADGEN, chat_profile, cpu_s_of, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import Server, serving


def _help_s() -> float:
    began_s = time.monotonic()
    subprocess.run([*LOADGEN, "--help"], check=True, capture_output=True)
    return time.monotonic() - began_s


def _first_request_s(server: Server, run: Callable[[Path], object]) -> float:
    """The median of three, so that a cold cache does not count."""
    waits_s = []
    for _ in range(3):
        with scratch() as folder:
            began_s = time.monotonic()
            run(folder)
        waits_s.append(server.take_ledger().arrivals_s[0] - began_s)
    return statistics.median(waits_s)


def measure() -> Iterator[Figure]:
    help_s = statistics.median(_help_s() for _ in range(9))
    yield Figure("--help", f"{help_s:.2f} s", "under 0.3 s", help_s < 0.3)
    with serving() as server:
        profile = chat_profile(server.url, [{"name": "load", "users": 1, "tasks": 1}])
        ours_s = _first_request_s(server, lambda folder: run_loadgen(profile, folder))
        theirs_s = _first_request_s(
            server,
            lambda folder: cpu_s_of(peers.aiperf(server.url, peers.Load(1, 1), folder), folder),
        )
    yield Figure("First request", f"{ours_s:.1f} s")
    yield Figure(
        f"  of aiperf's {theirs_s:.1f} s",
        f"1/{theirs_s / ours_s:.1f}",
        "at most 1/5",
        ours_s <= theirs_s / 5,
    )
