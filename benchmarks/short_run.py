"""The CPU of a whole run of 100 tasks, report included, beside the first release's."""

import compileall
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.commands import LOADGEN, Failed, chat_profile, run_loadgen, scratch
from benchmarks.figure import Figure
from benchmarks.timed_server import Server, serving

RELEASE = "5c9e53c"
_ROOT = Path(__file__).parents[1]
_TASKS, _USERS, _ROUNDS = 100, 50, 5


def unpack(commit: str, folder: Path) -> None:
    """Writes a commit's files into the folder. Raises Failed if git's history lacks it."""
    try:
        archive = subprocess.run(
            ["git", "-C", _ROOT, "archive", commit], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise Failed(
            f"commit {commit} is not in this copy's git history, so there is nothing to compare "
            "with; use a full clone, or run `git fetch --unshallow`"
        ) from None
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def _install_missing(release: Path) -> None:
    """Installs, into the release's folder, those of its dependencies that loadgen has dropped."""
    project = tomllib.loads((release / "pyproject.toml").read_text())["project"]
    names = [Requirement(line).name for line in project["dependencies"]]
    missing = [name for name in names if not any(metadata.distributions(name=name))]
    if missing:
        pip = [sys.executable, "-m", "pip", "install", "-q", "-c", str(_ROOT / "constraints.txt")]
        if subprocess.run([*pip, "--target", ".", *missing], cwd=release).returncode:
            raise Failed(f"pip could not install {', '.join(missing)} for commit {RELEASE}")


def _cpu_s(server: Server, tree: Path) -> float:
    profile = chat_profile(server.url, [{"name": "load", "users": _USERS, "tasks": _TASKS}])
    with scratch() as folder:
        command = ["env", f"PYTHONPATH={tree}", *LOADGEN]
        cpu_s, _ = run_loadgen(profile, folder, loadgen=command)
        if "<svg" not in (folder / "run/report.html").read_text():
            raise Failed(f"the report from {tree} has no chart")
    if (served := len(server.take_ledger().arrivals_s)) != _TASKS:
        raise Failed(f"the server saw {served} requests from {tree}, and not {_TASKS}")
    return cpu_s


def measure() -> Iterator[Figure]:
    with scratch() as release, serving() as server:
        unpack(RELEASE, release)
        _install_missing(release)
        compileall.compile_dir(release / "loadgen", quiet=1)
        # The first round fills each side's caches, and does not count.
        _, *rounds = [(_cpu_s(server, _ROOT), _cpu_s(server, release)) for _ in range(_ROUNDS + 1)]
    ours_s, theirs_s = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    yield Figure(f"CPU of a whole {_TASKS}-task run", f"{ours_s:.2f} s")
    yield Figure(f"  of {RELEASE}'s {theirs_s:.2f} s", f"{ratio:.2f}", "at most 0.5", ratio <= 0.5)
