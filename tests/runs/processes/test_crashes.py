"""Whatever ends a run early leaves it readable, says why, and gives no PASS."""

import os
import resource
import shutil
import signal
import time

import pytest
from aiohttp import ClientSession, web

from tests.harness import finish, free_port, lines_of, profile_for, wait_for, write_profile
from tests.runs.spawning import ENDLESS, SLO, Terminal, Timed, assert_void, child_of, read_until


class Rig:
    """A run against an agent that asks the gateway for each answer."""

    def __init__(self, folder, serve, terminal):
        self.agent, self.terminal, self.out = Timed(), terminal, folder / "out"
        self._folder, self._serve, self._gateway = folder, serve, free_port()

    async def _via_gateway(self, request):
        reply = await self.agent.handle(request)
        async with ClientSession() as client:
            await client.post(f"http://127.0.0.1:{self._gateway}/", data=reply.body)
        return reply

    async def _upstream(self, _):
        return web.json_response({})

    def start(self, *args, gateway=False, stages=ENDLESS, under=(), **more):
        if gateway:
            shop = {"kind": "http", "listen": f"127.0.0.1:{self._gateway}"}
            more["dependencies"] = {"shop": shop | {"upstream": self._serve(self._upstream)}}
        url = self._serve(self._via_gateway if gateway else self.agent.handle)
        path = write_profile(self._folder, profile_for(url, stages, slo=SLO, **more))
        self.command = self.terminal.start("run", path, "--out", self.out, *args, under=under)
        return self.command

    def await_tasks(self, count=20):
        wait_for(lambda: len(self.agent.ledger) >= count or self.command.poll() is not None)

    def finish(self):
        ran = finish(self.command, self.out, timeout_s=100)
        self.terminal.assert_empty()
        return ran

    def report(self):
        return finish(self.terminal.start("report", self.out), self.out)


@pytest.fixture
def rig(tmp_path, serve):
    with Terminal() as terminal:
        yield Rig(tmp_path, serve, terminal)


@pytest.mark.slow
def test_a_killed_command_stops_its_load_and_leaves_every_task(rig):
    rig.agent.delay_s = 0.5
    command = rig.start("--processes", 2, gateway=True)
    rig.await_tasks()
    command.kill()
    rig.finish()
    assert set(rig.agent.ids) <= {task["id"] for task in lines_of(rig.out / "tasks.jsonl")}
    assert lines_of(rig.out / "calls.jsonl")
    with (rig.out / "tasks.jsonl").open("a") as file:
        file.write('{"id":"torn')
    ran = rig.report()
    assert_void(ran, "it was killed")
    assert "1 line(s) of tasks.jsonl are damaged" in ran.words
    assert not (rig.out / ".reserve").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "cause"),
    [
        ("worker", "was lost: it went silent"),
        ("every worker", "was lost: it went silent"),
        ("master", "The load generator was killed by SIGKILL"),
        ("gateway", "The gateway was killed by SIGKILL"),
    ],
)
def test_a_killed_child_is_named(rig, victim, cause):
    command = rig.start("--processes", 2, gateway=victim == "gateway")
    rig.await_tasks()
    master = child_of(command, "locust")
    victims = {
        "master": [master],
        "worker": master.children()[:1],
        "every worker": master.children(),
    }
    for process in victims.get(victim) or [child_of(command, "loadgen.gateway")]:
        process.kill()
    assert_void(rig.finish(), cause)
    assert_void(rig.report(), cause)


@pytest.mark.slow
def test_a_record_is_on_disk_within_a_second(rig):
    """By the generator's own clock, which it writes down each second: a busy machine stops both."""
    command = rig.start("--processes", 2)
    rig.await_tasks(60)
    master = child_of(command, "locust")
    master.kill()
    ran = rig.finish()
    health = [e for e in lines_of(rig.out / "events.jsonl") if e["type"] == "health"]
    reached_s = min(max(e["at_s"] for e in health if e.get("worker", 0) == n) for n in (0, 1))
    first_s = min(rig.agent.arrived_s.values())
    due = {id for id, at_s in rig.agent.arrived_s.items() if at_s - first_s < reached_s - 1}
    assert due
    assert due <= {task["id"] for task in ran.tasks}


@pytest.mark.slow
def test_a_full_disk_is_named_and_still_leaves_a_report(rig, tmp_path):
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    rig.out.mkdir()
    # 2 MiB of it go to the reserve. The copy outlives the namespace.
    script = (
        'mount -t tmpfs -o size=2100k small "$0" || exit 9; "$@"; code=$?; '
        'cp -r "$0" "$0.copy"; exit $code'
    )
    stages = [ENDLESS[0] | {"rate": 100}]
    rig.start(stages=stages, under=["unshare", "--mount", "sh", "-c", script, rig.out])
    ran = rig.finish()
    shutil.copytree(tmp_path / "out.copy", rig.out, dirs_exist_ok=True)
    assert_void(ran, "Records could not be written: No space left on device")
    assert (rig.out / "report.html").exists()
    assert_void(rig.report(), "No space left on device")


@pytest.mark.slow
def test_a_problem_that_cannot_be_written_down_is_still_told(rig):
    command = rig.start(stages=[ENDLESS[0] | {"duration": "4s"}])
    rig.await_tasks(5)
    size = (rig.out / "events.jsonl").stat().st_size
    for pid in (command.pid, child_of(command, "locust").pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, size))
    ran = rig.finish()
    assert ran.code == 3
    assert "Records could not be written: File too large" in ran.words
    assert_void(rig.report(), "The run did not finish")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_one_signal_drains(rig, number):
    rig.agent.delay_s = 1.5
    command = rig.start()
    rig.await_tasks(10)
    os.killpg(command.pid, number)
    ran = rig.finish()
    assert_void(ran, "stopped before its stages had ended")
    assert sorted(task["id"] for task in ran.tasks) == rig.agent.ids
    assert ran.summary["tasks"]["succeeded"] == len(rig.agent.ids)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_second_signal_does_not_wait(rig, number, workers):
    rig.agent.delay_s = 600
    command = rig.start("--processes", workers, deadline="10m")
    rig.await_tasks(10)
    os.killpg(command.pid, number)
    read_until(command, "Stopping")
    os.killpg(command.pid, number)
    ran = rig.finish()
    assert_void(ran, "stopped before its stages had ended")
    assert set(rig.agent.ids) <= {task["id"] for task in ran.tasks}
    assert {task["outcome"] for task in ran.tasks} == {"interrupted"}


@pytest.mark.slow
def test_a_second_signal_gives_up_a_child_that_has_hung(rig):
    command = rig.start(gateway=True)
    rig.await_tasks()
    child_of(command, "loadgen.gateway").suspend()
    os.killpg(command.pid, signal.SIGINT)
    read_until(command, "Stopping")
    os.killpg(command.pid, signal.SIGINT)
    ran = rig.finish()
    assert ran.code == 3
    assert "The gateway stopped answering" in ran.words


@pytest.mark.slow
@pytest.mark.parametrize("remote", [0, 1])
def test_a_signal_during_start_up_leaves_nothing(rig, remote):
    args = ("--workers", 1, "--bind", free_port()) if remote else ()
    command = rig.start("--processes", 2, *args, gateway=True)
    master = child_of(command, "locust")
    if remote:
        wait_for(lambda: len(master.children()) == 2)
    os.killpg(command.pid, signal.SIGINT)
    ran = rig.finish()
    assert (ran.code, rig.agent.ledger) == (3, [])
    assert "stopped before any load was sent" in ran.words
    assert not rig.out.exists()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [5, 100])  # with a line of progress to print, and with none
def test_a_closed_output_does_not_lose_the_run(rig, rate):
    command = rig.start(stages=[{"name": "short", "rate": rate, "tasks": 60}])
    command.stdout.close()
    assert command.wait(100) == 0
    assert len(rig.agent.ids) == len(lines_of(rig.out / "tasks.jsonl")) == 60
    assert (rig.out / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "source", "mend"),
    [("locust", "generator", "add workers"), ("loadgen.gateway", "gateway", "a core of its own")],
)
def test_a_starved_process_is_named_with_the_mend(rig, module, source, mend):
    stages = [ENDLESS[0] | {"duration": "4s"}]
    command = rig.start(stages=stages, gateway=source == "gateway", generator={"max_lag": "0.3s"})
    rig.await_tasks(1)
    starved = child_of(command, module)
    for _ in range(3):
        starved.suspend()
        time.sleep(0.8)
        starved.resume()
        time.sleep(0.1)
    ran = rig.finish()
    assert (ran.code, ran.summary["verdict"]) == (3, "inconclusive")
    assert any(f"The {source} could not keep up" in r and mend in r for r in ran.summary["reasons"])


@pytest.mark.slow
def test_the_spend_cap_stops_the_run_with_nothing_lost(rig):
    rig.start(cost={"prices": {"agent": {"call": 0.5}}, "cap": 50})
    ran = rig.finish()
    assert_void(ran, "stopped at its spend cap of 50 USD")
    assert sorted(task["id"] for task in ran.tasks) == rig.agent.ids
    assert 25 <= ran.summary["cost"]["spent"] == 0.5 * len(rig.agent.ids) <= 50
    assert ran.summary["tasks"]["succeeded"] == len(rig.agent.ids) < 400
