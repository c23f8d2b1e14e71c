"""Plain `locust --headless` runs a profile as `loadgen run` does."""

import signal

import pytest
from aiohttp import web

from tests.harness import ROOT, Echo, finish, profile_for, start, wait_for, write_profile
from tests.swarm.web.rig import LOCUST, LONG, all_gone, family_of, forks, stages_of

TWENTY = [{"name": "twenty", "users": 2, "tasks": 20}]
slow = pytest.mark.slow


def locust(folder, profile, *args, command=LOCUST):
    path = write_profile(folder, profile)
    args = ["--headless", "--loadgen-out", folder / "out", *args]
    return start(*args, command=command, env={"LOADGEN_PROFILE": str(path)})


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_it_runs_the_stages_and_exits_with_the_verdict(tmp_path, serve, workers):
    agent = Echo(0.05)
    profile = profile_for(serve(agent.handle), TWENTY, slo={"p50": "1ms"})
    ran = finish(locust(tmp_path, profile, *(forks(workers) if workers else [])), tmp_path / "out")
    assert (ran.code, ran.summary["verdict"]) == (1, "fail")
    assert sorted(t["id"] for t in ran.tasks) == sorted(b["conversation"] for b in agent.ledger)
    assert len(agent.ledger) == 20
    assert "FAIL" in ran.output
    assert "Aggregated" not in ran.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "load"),
    [
        (["--loadgen-rate", 10], {"rate": 10}),
        pytest.param(["-u", 5, "-r", 5], {"users": 5}, marks=slow),
    ],
)
def test_load_by_hand_lasts_for_the_run_time(tmp_path, serve, args, load):
    agent = Echo(0.05)
    profile = profile_for(serve(agent.handle), LONG, slo={"success": 0.5})
    ran = finish(locust(tmp_path, profile, *args, "-t", "3s"), tmp_path / "out")
    assert (ran.code, ran.summary["verdict"]) == (0, "pass"), ran.output
    assert ran.summary["tasks"]["succeeded"] == len(agent.ledger)
    [spec], [stage] = stages_of(ran.folder), ran.summary["stages"]
    assert load.items() <= spec.items()
    assert stage["end_s"] - stage["start_s"] > 2.99


@slow
@pytest.mark.parametrize("args", [["-t", "1s"], ["-u", 50, "-r", 1, "-t", "2s"]])
def test_a_run_time_that_cuts_the_stages_or_the_ramp_short_is_no_pass(tmp_path, serve, args):
    profile = profile_for(serve(Echo(0.05).handle), LONG, slo={"success": 0.1})
    ran = finish(locust(tmp_path, profile, *args), tmp_path / "out")
    assert (ran.code, ran.summary["verdict"]) == (3, "inconclusive")


@slow
def test_it_runs_workflows(tmp_path, serve):
    conversations = set()

    async def agent(request):
        body = await request.json()
        conversations.add(body["conversation"])
        return web.json_response({"reply": f"{body['message']} Its status is delivered."})

    command = [*LOCUST[:-1], str(ROOT / "locustfiles/workflow.py")]
    profile = profile_for(serve(agent), TWENTY)
    ran = finish(locust(tmp_path, profile, command=command), tmp_path / "out")
    assert ran.code == 0, ran.output
    assert {t["id"] for t in ran.tasks} == conversations
    assert {t["name"] for t in ran.tasks} == {"track_orders", "refund_unless_delivered"}


def test_a_host_is_refused_rather_than_ignored(tmp_path, serve):
    agent = Echo()
    url = serve(agent.handle)
    ran = finish(locust(tmp_path, profile_for(url, TWENTY), "--host", url))
    assert (ran.code, agent.ledger) == (2, [])
    assert "--host would be ignored" in ran.output


@slow
@pytest.mark.parametrize(
    ("change", "args", "words"),
    [
        ({"durration": 1}, [], 'unknown key "durration"'),
        ({}, ["--loadgen-profile", ""], "set LOADGEN_PROFILE"),
        ({}, ["-u", 2, "--loadgen-rate", 2], "give only one"),
        ({}, ["--loadgen-rate", "nan"], "rate:"),
        ({}, ["-u", 0], "users:"),
    ],
)
def test_bad_input_exits_2_and_leaves_no_worker(tmp_path, serve, change, args, words):
    agent = Echo()
    # Workers share the pipe that `finish` reads to its end, so a stray one would hang it.
    ran = finish(
        locust(tmp_path, profile_for(serve(agent.handle), LONG) | change, *args, *forks(2))
    )
    assert (ran.code, agent.ledger) == (2, [])
    assert words in ran.output


@slow
@pytest.mark.parametrize(("presses", "outcome"), [(1, "succeeded"), (2, "interrupted")])
def test_ctrl_c_once_drains_and_twice_does_not_wait(tmp_path, serve, presses, outcome):
    agent = Echo(3 if presses == 1 else 50)
    process = locust(tmp_path, profile_for(serve(agent.handle), LONG), "-u", 3, "-r", 100)
    wait_for(lambda: len(agent.ledger) >= 3)
    process.send_signal(signal.SIGINT)
    if presses == 2:
        next(line for line in process.stdout if "Ctrl-C again" in line)
        process.send_signal(signal.SIGINT)
    ran = finish(process, tmp_path / "out")
    assert ran.summary["tasks"][outcome] == len(agent.ledger)
    assert ran.code == (0 if presses == 1 else 3)


@slow
@pytest.mark.parametrize("workers", [0, 2])
def test_killing_locust_leaves_a_report_and_no_process(tmp_path, serve, workers):
    agent = Echo()
    profile = profile_for(serve(agent.handle), LONG, slo={"success": 0.1})
    process = locust(tmp_path, profile, *(forks(workers) if workers else []))
    wait_for(lambda: len(agent.ledger) > 20)
    family = family_of(process)
    process.kill()
    assert finish(process, tmp_path / "out").summary["verdict"] == "inconclusive"
    wait_for(lambda: all_gone(family))
