"""Resident memory of a run's whole process tree, early in a long run and at its end."""

from collections.abc import Iterator

import psutil

from benchmarks.commands import chat_profile, resident_bytes, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import serving

EARLY, TASKS = 50_000, 200_000  # by the first, the live view's windows are full
USERS = 20  # a closed model, so that a busy machine cannot change how many tasks are in flight


def measure() -> Iterator[Figure]:
    early: list[int] = []
    late: list[int] = []
    served = 0
    with serving(first_token_s=0.001, tokens=1) as server, scratch() as folder:

        def sample(process: psutil.Process) -> None:
            nonlocal served
            resident = resident_bytes(process)
            served += server.take_ledger().replies
            if served < TASKS:  # building the report reads every record, and does grow
                (early if served < EARLY else late).append(resident)

        stages = [{"name": "soak", "users": USERS, "tasks": TASKS}]
        run_loadgen(chat_profile(server.url, stages), folder, sample, ["--processes=2"])
    growth = max(early + late) / max(early) - 1
    name = f"Memory under load, {TASKS:,} tasks over {EARLY:,}"
    yield Figure(name, f"{growth:+.1%}", "under 10%", growth < 0.1)
