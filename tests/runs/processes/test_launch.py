"""Locust is started ahead of the run, while the command is still importing."""

import signal
from contextlib import suppress

import pytest

from loadgen.errors import Cancelled
from loadgen.profile.load import Source, load
from loadgen.runs import programmes, supervise
from loadgen.runs.processes.launch import Swarm, ahead
from tests.harness import profile_for, write_profile


def test_a_ctrl_c_that_python_swallowed_still_stops_the_run(tmp_path):
    stages = [{"name": "s", "users": 1, "tasks": 1}]
    path = write_profile(tmp_path, profile_for("http://127.0.0.1:1", stages))
    loaded = load(Source(path.name, path.read_text(), str(tmp_path)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ahead(Swarm()) as swarm:
            with suppress(KeyboardInterrupt):  # as a finaliser does
                signal.raise_signal(signal.SIGINT)
            options = supervise.Options("run", tmp_path / "out", swarm)
            with pytest.raises(Cancelled):
                supervise.run(loaded, programmes.stages, options, view=None)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not (tmp_path / "out").exists()
