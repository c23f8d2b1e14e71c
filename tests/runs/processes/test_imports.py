"""Imports are most of a short run's CPU, so no process loads a library that it has no use for."""

import subprocess
import sys

import pytest

from loadgen.runs.processes.launch import locust_command


def imported_by(command):
    traced = [sys.executable, "-X", "importtime", *command]
    lines = subprocess.run(traced, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "used", "unused"),
    [
        ([*locust_command(None)[1:], "--list"], "gevent", {"flask", "rich", "numpy", "aiohttp"}),
        (["-m", "loadgen.gateway", "--help"], "httptools", {"httpx", "rich", "numpy", "locust"}),
        (["-c", "import loadgen.runs.supervise, loadgen.report.files"], "pandas", {"httpx"}),
    ],
    ids=["locust", "gateway", "supervisor"],
)
def test_a_process_leaves_out_what_it_does_not_use(command, used, unused):
    libraries = imported_by(command)
    assert used in libraries and not libraries & unused
