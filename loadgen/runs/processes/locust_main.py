"""Runs `python -m locust` with loadgen joined to it, whatever the locustfile imports.

Imports are most of a short run's CPU, so this leaves out the work that a run has no use for.
"""

import runpy
import sys
import warnings
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

from loadgen import garbage
from loadgen.runs.shipped import default_locustfile


def _web_ui(*args: Any, **options: Any) -> Any:
    return import_module("locust.web").WebUI(*args, **options)


def _import_locust() -> None:
    # As gevent patches the process, it would read every package's entry points 25 times over.
    scan = metadata.entry_points
    metadata.entry_points = scan().select
    # Locust's web UI brings Flask. With this in its place, it is loaded when it is first used.
    sys.modules["locust.web"] = stand_in = ModuleType("locust.web")
    vars(stand_in)["WebUI"] = _web_ui
    with warnings.catch_warnings(record=True):  # Locust's warnings about its own dependencies
        import_module("locust")
    del sys.modules["locust.web"]
    metadata.entry_points = scan
    # As it stops, Locust walks every module to name its caller in a debug line. It can do without.
    vars(sys.modules["locust.runners"])["inspect"] = None


if __name__ == "__main__":
    garbage.own_process()
    with garbage.importing():
        # httpx loads rich and pygments for its own command line, unless this import fails.
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
        _import_locust()
        if sys.argv[1:3] != ["-f", str(default_locustfile())]:
            garbage.note_user_code()
            import_module("locust.web")  # a locustfile may use it without importing it
        import_module("loadgen.swarm.hooks").restore_variables()
    runpy.run_module("locust", run_name="__main__", alter_sys=True)
