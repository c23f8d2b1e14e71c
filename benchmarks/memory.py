"""Resident memory of a run's whole process tree, in a short run and in one ten times as long."""

from collections.abc import Iterator

import psutil

from benchmarks.commands import chat_profile, resident_bytes, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import serving

TASKS = 10_000
USERS = 20  # a closed model, so that a busy machine cannot change how many tasks are in flight


def _peak_under_load_bytes(tasks: int) -> int:
    samples, served = [], 0
    with serving(first_token_s=0.001, tokens=1) as server, scratch() as folder:

        def sample(process: psutil.Process) -> None:
            nonlocal served
            resident = resident_bytes(process)
            served += server.take_ledger().replies
            if served < tasks:
                samples.append(resident)

        stages = [{"name": "soak", "users": USERS, "tasks": tasks}]
        run_loadgen(chat_profile(server.url, stages), folder, sample, ["--processes=2"])
    return max(samples)


def measure() -> Iterator[Figure]:
    growth = _peak_under_load_bytes(10 * TASKS) / _peak_under_load_bytes(TASKS) - 1
    name = f"Memory under load, {10 * TASKS:,} tasks over {TASKS:,}"
    yield Figure(name, f"{growth:+.1%}", "within 10%", abs(growth) <= 0.1)
