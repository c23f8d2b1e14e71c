"""Resident memory of a run's whole process tree, in a short run and in one ten times as long.

    python benchmarks/memory.py [--tasks 20000] [--processes 2]

It exits 1 unless the two peaks under load are within 10%. Building the report reads every record,
so that peak does grow; it is printed apart.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

import httptools
import psutil  # type: ignore[import-untyped]

TOLERANCE = 0.10
USERS = 20  # a closed model, so that a busy machine cannot change how many tasks are in flight
_BODY = b'{"reply":"done"}'
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
    len(_BODY),
    _BODY,
)


class Agent(asyncio.Protocol):
    """Answers at once, and counts."""

    served = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        Agent.served += 1
        self._transport.write(_REPLY)


class Peaks(NamedTuple):
    load_mib: float
    report_mib: float
    load_s: float


def resident_mib(root: psutil.Process) -> float:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total / 2**20


async def measure(port: int, tasks: int, processes: int, folder: Path) -> Peaks:
    turn = {"say": "Where is {{ order }}?", "expect": [{"contains": "done"}]}
    profile = {
        "target": {"kind": "http", "url": f"http://127.0.0.1:{port}/", "answer": "reply"},
        "tasks": [{"name": "track", "marks": ["order"], "turns": [turn]}],
        "stages": [{"name": "soak", "users": USERS, "tasks": tasks}],
        "generator": {"max_lag": "10s"},
    }
    path, out = folder / f"{tasks}.yaml", folder / str(tasks)
    path.write_text(json.dumps(profile))
    command = [sys.executable, "-m", "loadgen", "run", str(path), "--out", str(out)]
    Agent.served, load_mib, report_mib, times_s = 0, 0.0, 0.0, []
    with subprocess.Popen([*command, f"--processes={processes}"], stdout=subprocess.DEVNULL) as run:
        root = psutil.Process(run.pid)
        while run.poll() is None:
            if Agent.served >= tasks:
                report_mib = max(report_mib, resident_mib(root))
            elif Agent.served:
                load_mib = max(load_mib, resident_mib(root))
                times_s.append(time.monotonic())
            await asyncio.sleep(0.1)
    if run.returncode or Agent.served != tasks:
        sys.exit(f"the run exited {run.returncode} after {Agent.served:,} of {tasks:,} tasks")
    if json.loads((out / "summary.json").read_text())["tasks"]["succeeded"] != tasks:
        sys.exit("the report disagrees with the server")
    return Peaks(load_mib, report_mib, times_s[-1] - times_s[0])


async def compare(tasks: int, processes: int) -> int:
    server = await asyncio.get_running_loop().create_server(Agent, "127.0.0.1", 0)
    port, loads_mib = server.sockets[0].getsockname()[1], []
    print(f"{'tasks':>9} {'load, s':>8} {'under load, MiB':>16} {'reporting, MiB':>15}")
    with tempfile.TemporaryDirectory() as folder:
        for count in (tasks, 10 * tasks):
            load_mib, report_mib, load_s = await measure(port, count, processes, Path(folder))
            print(f"{count:9,} {load_s:8.0f} {load_mib:16.1f} {report_mib:15.1f}", flush=True)
            loads_mib.append(load_mib)
    growth = loads_mib[1] / loads_mib[0] - 1
    print(f"Under load it changed by {growth:+.1%}; the limit is {TOLERANCE:.0%}.")
    return int(abs(growth) > TOLERANCE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=20_000, help="in the shorter run")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    sys.exit(asyncio.run(compare(options.tasks, options.processes)))
