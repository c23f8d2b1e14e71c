"""Runs a profile from Python, and reads a run folder into pandas.

The load comes from a child process, so the caller's own is never patched by gevent.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from loadgen.analysis.data.tables import read_run
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import latencies_ms
from loadgen.analysis.summarise import summarise
from loadgen.analysis.summary import Verdict
from loadgen.errors import BadInput, Broken, Cancelled
from loadgen.records import RunFolder
from loadgen.runs.folder import choose
from loadgen.watchdog import Watchdog

StrPath = str | os.PathLike[str]

# Users' scripts depend on these: a column may be added, and none renamed or removed.
_TASK_COLUMNS = {
    "id": "str",
    "stage": "str",
    "role": "str",
    "name": "str",
    "outcome": "str",
    "scheduled_s": "float64",
    "latency_ms": "float64",
    "reason": "str",
}
_CALL_COLUMNS = {
    "task": "str",
    "stage": "str",
    "role": "str",
    "dependency": "str",
    "tool": "str",
    "attempt": "int64",
    "started_s": "float64",
    "latency_ms": "float64",
    "status": "Int64",
    "error": "str",
    "fault": "str",
}


class Run:
    """A run that is over, as `run`, `signoff` and `read` give it."""

    def __init__(
        self, folder: Path, summary: dict[str, Any], evidence: Evidence | None = None
    ) -> None:
        self.folder = folder
        self.summary = summary
        self.verdict: Verdict = summary["verdict"]
        self.exit_code: int = summary["exit_code"]
        self.reasons: list[str] = summary["reasons"]
        if evidence is not None:  # otherwise the folder is read when a table is first asked for
            self._evidence = evidence

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.verdict}. {' '.join(self.reasons[:1])}>"

    def __bool__(self) -> bool:
        """Refuse to be a truth value, or `assert loadgen.run(...)` would always pass."""
        raise TypeError('a Run is neither true nor false; test `run.verdict == "pass"`')

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """A row for each scheduled task of every stage, with its final outcome."""
        tasks = self._evidence.whole.tasks
        return self._table(tasks.assign(latency_ms=latencies_ms(tasks)), _TASK_COLUMNS)

    @cached_property
    def calls(self) -> pd.DataFrame:
        """A row for each attempt at a call to a dependency."""
        calls = self._evidence.whole.calls
        latency_ms = (calls["ended_s"] - calls["started_s"]) * 1000
        return self._table(calls.assign(latency_ms=latency_ms), _CALL_COLUMNS)

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(read_run(RunFolder(self.folder)))

    def _table(self, rows: pd.DataFrame, columns: dict[str, str]) -> pd.DataFrame:
        specs = {stage.index: stage.spec for stage in self._evidence.run.stages}
        named = rows.assign(
            stage=rows["stage"].map({index: spec.name for index, spec in specs.items()}),
            role=rows["stage"].map({index: spec.role for index, spec in specs.items()}),
        )
        return named[list(columns)].astype(columns).reset_index(drop=True)


def run(
    profile_path: StrPath,
    *,
    out: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    processes: int = 1,
    fail_fast: bool = False,
) -> Run:
    """Do `loadgen run` and wait for it. `env` adds to this process's environment.

    Any verdict is returned. Raises BadInput, or Broken if loadgen itself failed.
    """
    return _command("run", Path(profile_path), out, env or {}, processes, fail_fast)


def signoff(
    profile_path: StrPath,
    *,
    out: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    processes: int = 1,
    fail_fast: bool = False,
) -> Run:
    """Do `loadgen signoff` and wait for it. The arguments and errors are those of `run`."""
    return _command("signoff", Path(profile_path), out, env or {}, processes, fail_fast)


def audit(
    profile_path: StrPath, *, out: StrPath | None = None, env: Mapping[str, str] | None = None
) -> Run:
    """Do `loadgen audit` and wait for it. With no harm, `exit_code` is 0 and `verdict` "none"."""
    return _command("audit", Path(profile_path), out, env or {}, processes=1, fail_fast=False)


def read(folder: StrPath) -> Run:
    """Judge a folder's records afresh, also a killed run's, and write nothing. Raises BadInput."""
    path = Path(folder).resolve()
    evidence = Evidence(read_run(RunFolder(path)))
    return Run(path, json.loads(summarise(evidence).to_json()), evidence)


def _command(
    verb: str,
    profile: Path,
    out: StrPath | None,
    env: Mapping[str, str],
    processes: int,
    fail_fast: bool,
) -> Run:
    if type(processes) is not int or processes < 1:
        raise BadInput(f"processes is {processes!r}; give a whole number from 1")
    if type(fail_fast) is not bool:
        raise BadInput(f"fail_fast is {fail_fast!r}; give True or False")
    for name, value in env.items():
        if not isinstance(value, str):
            raise BadInput(f"env: the value of {name} is not text; pass it through str()")
    folder = RunFolder(choose(None if out is None else Path(out), profile.stem).path.resolve())
    options = ["--out", str(folder.path)]
    if processes > 1:
        options += ["--processes", str(processes)]
    if fail_fast:
        options.append("--fail-fast")
    code, stderr = _wait_for([verb, *options, "--", str(profile)], {**os.environ, **env})
    if code == BadInput.exit_code:
        raise BadInput(stderr)
    if folder.info.exists() and folder.summary.exists():
        result = Run(folder.path, json.loads(folder.summary.read_bytes()))
        if result.exit_code == code:  # or else it knew of a problem that it could not write down
            return result
    if code == Cancelled.exit_code and not folder.info.exists():
        raise Broken("loadgen was stopped before any load was sent")
    raise Broken(f"loadgen ended with {code}, and {folder.path} has no report of that. {stderr}")


def _wait_for(arguments: list[str], environ: dict[str, str]) -> tuple[int, str]:
    """Run loadgen in a child process. Return its exit code and its standard error."""
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "loadgen", *arguments],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        with Watchdog(child.pid, terminate=True):
            try:
                child.wait()
            finally:
                child.terminate()  # an interrupt or a test's timeout must stop the load too
                child.wait()
        errors.seek(0)
        return child.returncode, errors.read().decode(errors="replace").strip()
