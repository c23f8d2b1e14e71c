"""Runs `python -m locust` with loadgen joined to it, whatever the locustfile imports.

As gevent patches the process it reads every installed package's entry points 25 times over, which
is a third of Locust's start. Here they are read once, and no garbage is sought among imports.
"""

import runpy
import sys
import warnings
from importlib import import_module, metadata

from loadgen import garbage
from loadgen.runs.shipped import default_locustfile

if __name__ == "__main__":
    garbage.own_process()
    if sys.argv[1:3] != ["-f", str(default_locustfile())]:
        garbage.note_user_code()
    with garbage.importing():
        # httpx loads rich and pygments for its own command line, unless this import fails.
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
        scan = metadata.entry_points
        metadata.entry_points = scan().select
        with warnings.catch_warnings(record=True):  # Locust's warnings about its own dependencies
            import_module("locust")
        metadata.entry_points = scan
        import_module("loadgen.swarm.hooks").restore_variables()
    runpy.run_module("locust", run_name="__main__", alter_sys=True)
