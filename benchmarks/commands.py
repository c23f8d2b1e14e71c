"""Runs a client as a user would, and says what its whole process tree cost."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

LOADGEN = [sys.executable, "-m", "loadgen"]
_LIMIT_S = 600
_POLL_S = 0.25


class Failed(Exception):
    """A benchmark could not be run, or its client did not do the work."""


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def cpu_s_of(
    command: Sequence[str],
    folder: Path,
    each_poll: Callable[[psutil.Process], None] | None = None,
    allowed: Sequence[int] = (0,),
) -> float:
    """Covers the descendants that were waited for, and so leaves out the server."""
    before, until_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() + _LIMIT_S
    with (
        tempfile.TemporaryFile() as output,
        psutil.Popen(
            command,
            cwd=folder,
            env=os.environ | {"K6_NO_USAGE_REPORT": "true"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        while process.poll() is None:
            if time.monotonic() > until_s:
                process.terminate()
            if each_poll:
                with suppress(psutil.NoSuchProcess):
                    each_poll(process)
            time.sleep(_POLL_S)
        if process.returncode not in allowed:
            output.seek(0)
            said = output.read().decode(errors="replace")[-2000:]
            raise Failed(f"{' '.join(command)} exited {process.returncode}:\n{said}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def resident_bytes(root: psutil.Process) -> int:
    return sum(process.memory_info().rss for process in (root, *root.children(recursive=True)))


def chat_profile(url: str, stages: list[Any], turns: list[Any] | None = None) -> dict[str, Any]:
    turn = {"say": "Hello {{ task_id }}", "expect": [{"contains": "word"}]}
    return {
        "target": {"kind": "openai", "url": f"{url}/v1", "model": "m"},
        "tasks": [{"name": "chat", "turns": turns or [turn]}],
        "stages": stages,
    }


def run_loadgen(
    profile: dict[str, Any],
    folder: Path,
    each_poll: Callable[[psutil.Process], None] | None = None,
    options: Sequence[str] = (),
    loadgen: Sequence[str] = LOADGEN,
) -> tuple[float, dict[str, Any]]:
    """Its CPU seconds and its summary; the run is left in `folder`/run.

    A run that is void for lag still counts here, since lag is one of the things measured.
    """
    (folder / "profile.yaml").write_text(json.dumps(profile))
    command = [*loadgen, "run", "profile.yaml", "--out", "run", *options]
    cpu_s = cpu_s_of(command, folder, each_poll, allowed=(0, 3))
    summary = json.loads((folder / "run/summary.json").read_text())
    if summary["tasks"]["succeeded"] != summary["tasks"]["scheduled"]:
        raise Failed(f"not every task succeeded: {summary['tasks']}")
    return cpu_s, summary
