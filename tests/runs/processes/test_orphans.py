"""No process outlives its command, and each exit code tells how the run ended."""

import shutil

import pytest

from tests.harness import finish, free_port, profile_for, wait_for, write_profile
from tests.runs.spawning import ENDLESS, SLO, Terminal, Timed, assert_void

pytestmark = pytest.mark.slow

# The pattern keeps the interpreter's lock, so not even a thread of the worker could end it.
STUCK_AGENT = """
import os, pathlib, re, signal, subprocess

def answer(message):
    subprocess.Popen(["sleep", "300"])
    pathlib.Path(os.environ["STUCK"], str(os.getpid())).touch()
    os.nice(19)
    re.match("(a+)+$", "a" * 60 + "b")
"""
SLOW_IMPORT = """
import gevent.monkey

gevent.monkey.get_original("time", "sleep")(7)

def answer(message):
    return message
"""


@pytest.fixture
def terminal():
    with Terminal() as opened:
        yield opened


def python_profile(folder, agent, stages=ENDLESS):
    (folder / "agent.py").write_text(agent)
    target = {"kind": "python", "function": "agent.py:answer"}
    return write_profile(folder, profile_for("", stages, slo=SLO, target=target))


def test_a_stuck_agent_ends_with_a_killed_command_on_every_machine(tmp_path, terminal):
    stuck, port = tmp_path / "stuck", free_port()
    stuck.mkdir()
    env, path = {"STUCK": str(stuck)}, python_profile(tmp_path, STUCK_AGENT)
    args = ("--out", tmp_path / "out", "--processes", 1, "--workers", 1, "--bind", port)
    command = terminal.start("run", path, *args, env=env)
    worker = terminal.start("worker", "--master", port, env=env)
    wait_for(lambda: len(list(stuck.iterdir())) == 2)
    command.kill()
    finish(command)
    worked = finish(worker, timeout_s=90)
    assert (worked.code, "had to be killed" in worked.words) == (3, True), worked.output
    terminal.assert_empty()


def test_a_remote_worker_does_not_call_a_killed_run_done(tmp_path, serve, terminal):
    agent, port = Timed(), free_port()
    path = write_profile(tmp_path, profile_for(serve(agent.handle), ENDLESS))
    args = ("--out", tmp_path / "out", "--processes", 0, "--workers", 1, "--bind", port)
    command = terminal.start("run", path, *args)
    worker = terminal.start("worker", "--master", port)
    wait_for(lambda: agent.ledger)
    command.kill()
    finish(command)
    worked = finish(worker, timeout_s=60)
    assert (worked.code, "The run broke off" in worked.words) == (3, True), worked.output
    terminal.assert_empty()


def test_workers_too_busy_for_heartbeats_at_the_start_still_run(tmp_path, terminal):
    path = python_profile(tmp_path, SLOW_IMPORT, [{"name": "few", "rate": 20, "tasks": 20}])
    ran = finish(terminal.start("run", path, "--out", tmp_path / "out", "--processes", 2))
    assert ran.code == 0, ran.output


@pytest.mark.parametrize("lost", ["", "tasks.jsonl"])
def test_a_huge_stage_starts_and_stops_if_records_are_deleted(tmp_path, serve, terminal, lost):
    agent, out = Timed(), tmp_path / "out"
    stages = [{"name": "huge", "rate": 50, "tasks": 200_000_000}]
    path = write_profile(tmp_path, profile_for(serve(agent.handle), stages, slo=SLO))
    command = terminal.start("run", path, "--out", out)
    wait_for(lambda: len(agent.ledger) > 20)
    if lost:
        (out / lost).unlink()
        assert_void(finish(command, out), "tasks.jsonl was deleted or replaced during the run")
    else:
        shutil.move(out, tmp_path / "gone")
        ran = finish(command)
        assert (ran.code, "was deleted or moved during the run" in ran.words) == (4, True)
    terminal.assert_empty()
