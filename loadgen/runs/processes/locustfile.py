"""Finds out whether Locust can load a locustfile, and says why not."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from loadgen.errors import BadInput
from loadgen.launch_options import CHILD_FLAG
from loadgen.runs.processes.launch import locust_command, locust_environ

_LISTED = "Available Users:"
_NO_CLASS = "has no user class; subclass Locust's HttpUser, or loadgen's AgentUser"


def require_loadable(path: Path | None, mask: Callable[[str], str] = str) -> None:
    """Raise BadInput if Locust cannot load this file.

    Use it before starting a Locust that prints straight to the terminal, where its exit code 1
    would read as FAIL.
    """
    if path is None:
        return
    listing = subprocess.run(
        [*locust_command(path), "--list", CHILD_FLAG],
        env=locust_environ(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    _, listed, users = listing.stdout.rpartition(_LISTED)
    if listed and users.strip():
        return
    if listed:
        raise BadInput(f"{path}: {_NO_CLASS}")
    raise BadInput(locustfile_error(path, mask(listing.stderr.strip())))


def locustfile_error(path: Path, output: str) -> str:
    """Return a one-line error, made from what Locust printed as it gave up."""
    if "No User class found" in output:
        return f"{path}: {_NO_CLASS}"
    lines = output.splitlines() or ["it printed nothing"]
    own = [line for line in lines if f'{path.name}", line ' in line]
    place = f"{path}:{own[-1].partition(', line ')[2].partition(',')[0]}" if own else path
    return f"{place}: Locust could not load it ({lines[-1].strip()}); mend the file"
