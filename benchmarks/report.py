"""The CPU time and memory of `loadgen report`, and what analysis costs for each streamed reply."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.commands import Failed
from benchmarks.figure import Figure
from benchmarks.report_folders import Ledger, write_agent_run, write_chat_run
from loadgen.records import RunFolder, append

TASKS = 200_000  # of five calls each
REPLIES = (2_000, 52_000)
_MOST_TIMES_JSON, _MOST_BYTES, _MOST_GROWTH = 3, 10**9, 10


class Usage(NamedTuple):
    cpu_s: float
    peak_bytes: int


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from _large_run(Path(scratch))
        yield from _streamed_replies(Path(scratch))


def _large_run(scratch: Path) -> Iterator[Figure]:
    tenth = _report(*_written(write_agent_run, scratch / "tenth", TASKS // 10))
    folder, ledger = _written(write_agent_run, scratch / "whole", TASKS)
    # Before and after, as a shared machine changes speed.
    before_s, whole, after_s = _json_s(folder), _report(folder, ledger), _json_s(folder)
    json_s = (before_s + after_s) / 2
    times, growth = whole.cpu_s / json_s, whole.cpu_s / tenth.cpu_s
    yield Figure(
        "report on a million call records, CPU",
        f"{times:.1f} times json.loads ({whole.cpu_s:.1f} s against {json_s:.1f} s)",
        f"at most {_MOST_TIMES_JSON}",
        times <= _MOST_TIMES_JSON,
    )
    yield Figure(
        "report on a million call records, peak memory",
        f"{whole.peak_bytes / 10**6:.0f} MB",
        "under 1 GB",
        whole.peak_bytes < _MOST_BYTES,
    )
    yield Figure(
        "report on ten times the records, CPU",
        f"{growth:.1f} times ({tenth.cpu_s:.1f} s for a tenth)",
        f"at most {_MOST_GROWTH}",
        growth <= _MOST_GROWTH,
    )


def _streamed_replies(scratch: Path) -> Iterator[Figure]:
    few, many = (_written(write_chat_run, scratch / str(count), count) for count in REPLIES)
    few_s, many_s = (median(_report(*run).cpu_s for _ in range(3)) for run in (few, many))
    each_ms = (many_s - few_s) / (REPLIES[1] - REPLIES[0]) * 1000
    yield Figure("report, fixed CPU", f"{few_s - REPLIES[0] * each_ms / 1000:.1f} s")
    yield Figure("report, CPU for each streamed reply", f"{each_ms:.3f} ms")
    live_ms = _live_s(*many, RunFolder(scratch / "live")) / REPLIES[1] * 1000
    yield Figure("Live figures, CPU for each streamed reply", f"{live_ms:.3f} ms")


def _written(
    write: Callable[[Path, int], Ledger], path: Path, tasks: int
) -> tuple[RunFolder, Ledger]:
    return RunFolder(path), write(path, tasks)


def _report(folder: RunFolder, ledger: Ledger) -> Usage:
    folder.summary.unlink(missing_ok=True)
    command = [sys.executable, "-m", "loadgen", "report", str(folder.path)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    summary = json.loads(folder.summary.read_bytes())
    if child.returncode != summary["exit_code"]:
        raise Failed(f"`loadgen report` ended with {child.returncode}")
    if mismatches := ledger.mismatches(summary):
        raise Failed(f"the report is wrong: {'; '.join(mismatches)}")
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit_bytes)


def _json_s(folder: RunFolder) -> float:
    """Nothing is kept, so this is as fast as `json.loads` can be."""
    began_s = time.process_time()
    for path in (folder.tasks, folder.calls):
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                json.loads(line)
    return time.process_time() - began_s


def _live_s(done: RunFolder, ledger: Ledger, growing: RunFolder) -> float:
    """Plays a run again a second at a time, and asks for figures as the supervisor does."""
    from loadgen.analysis.live.monitor import (
        Monitor,  # with pandas, which other benchmarks do without
    )

    seconds: defaultdict[int, defaultdict[str, bytes]] = defaultdict(lambda: defaultdict(bytes))
    for path in (done.events, done.tasks, done.calls):
        for line in path.read_bytes().splitlines(keepends=True):
            record = json.loads(line)
            seconds[int(record.get("ended_s", record.get("at_s", 0)))][path.name] += line
    growing.path.mkdir()
    monitor, cpu_s, last = Monitor(growing, done.read_info()), 0.0, max(seconds)
    for second in range(last + 1):
        for name, lines in seconds[second].items():
            append(growing.path / name, lines)
        began_s = time.process_time()
        monitor.read(second + 1, final=second == last)
        figures = monitor.figures(second + 1)
        cpu_s += time.process_time() - began_s
    if figures.load.tasks.succeeded != ledger["tasks.succeeded"]:
        raise Failed(f"the live figures are wrong: {figures.load.tasks}")
    return cpu_s
