"""The web UI's controls, driven over HTTP."""

import json

import httpx
import pytest

from tests.harness import (
    Echo,
    finish,
    free_port,
    lines_of,
    profile_for,
    start,
    wait_for,
    write_profile,
)
from tests.swarm.web.rig import LONG, stages_of, web_ui


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def locust_total(ui):
    return ui.http.get("/stats/requests").json()["stats"][-1]["num_requests"]


def stage_is(ui, name):
    def begun():
        live = ui.state()["run"]["live"]
        return live["stage"] == name and live["current"]["tasks"]["scheduled"]

    wait_for(begun)


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_each_start_is_a_run_and_each_change_a_stage(tmp_path, serve, processes):
    agent, out = Echo(0.05), tmp_path / "out"
    url = serve(agent.handle)
    path = write_profile(tmp_path, profile_for(url, LONG))
    write_profile(tmp_path, profile_for(url, [{"name": "few", "users": 1, "tasks": 7}]), "few.yaml")
    with web_ui(path, "--out", out, "--processes", processes) as ui:
        ui.post("/swarm", loadgen_rate=10)
        ui.until("running")
        ui.post("/swarm", user_count=3)
        stage_is(ui, "manual 2")
        ui.post("/loadgen/faults", fault=0, on="true")
        stage_is(ui, "manual 3")
        assert "faults offered" in ui.refusal("/loadgen/faults", fault=-1, on="true")
        assert "stop it first" in ui.refusal("/swarm", loadgen_profile="few.yaml", user_count=1)
        ui.post("/stop")
        first = ui.until("ended")
        sent, tasks = len(agent.ledger), summary_of(out / "001")["tasks"]
        assert first["run"]["settled"]["tasks"] == tasks
        assert tasks["succeeded"] == sent
        assert tasks["errored"] > 0
        assert [
            (spec.get("rate"), spec.get("users"), [fault["status"] for fault in spec["faults"]])
            for spec in stages_of(out / "001")
        ] == [(10, None, []), (None, 3, []), (None, 3, [503])]
        wait_for(lambda: locust_total(ui) == tasks["scheduled"])

        ui.post("/swarm", loadgen_profile="few.yaml")
        second = ui.until("ended")
        assert len(lines_of(out / "002/tasks.jsonl")) == len(agent.ledger) - sent == 7
        wait_for(lambda: locust_total(ui) == 7)
        for entry, folder in zip(second["history"], ["001", "002"], strict=True):
            report = (out / folder / "report.html").read_bytes()
            assert ui.http.get(entry["report"]).content == report
        assert ui.quit().code == 0


@pytest.mark.slow
def test_a_fault_switched_on_holds_a_ramp_where_it_is(tmp_path, serve):
    fault = {"dependency": "agent", "kind": "status", "status": 418, "after": "50m", "for": "1s"}
    ramp = {"name": "ramp", "rate": {"from": 10, "to": 200}, "duration": "1h", "faults": [fault]}
    path = write_profile(tmp_path, profile_for(serve(Echo().handle), [ramp]))
    with web_ui(path, "--out", tmp_path) as ui:
        ui.post("/swarm")
        assert not any(each["on"] for each in ui.until("running")["run"]["faults"])
        stage_is(ui, "ramp")
        assert ui.state()["run"]["planned"] == "10 to 200 tasks a second"
        ui.post("/loadgen/faults", fault=0, on="true")
        stage_is(ui, "manual 1")
        assert ui.state()["run"]["planned"] is None
        ui.quit()
    manual = stages_of(tmp_path / "001")[1]
    assert 10 <= manual["rate"] < 20
    assert [(each["status"], "after" in each) for each in manual["faults"]] == [(418, False)]
    assert any("by hand" in text for text in summary_of(tmp_path / "001")["not_tested"])


@pytest.mark.slow
def test_plain_locust_recovers_from_a_start_that_failed_or_was_stopped(tmp_path, serve):
    agent, profiles = Echo(), tmp_path / "profiles"
    profiles.mkdir()
    good = profile_for(serve(agent.handle), [{"name": "few", "users": 1, "tasks": 5}])
    write_profile(profiles, good, "good.yaml")
    write_profile(profiles, good | {"slo": {"tasks": {"ecko": {"success": 0.5}}}}, "late.yaml")
    with web_ui(plain=True, cwd=tmp_path) as ui:
        ui.post("/swarm", loadgen_profile="late.yaml")
        assert 'unknown task "ecko"' in ui.until("ended")["run"]["error"]
        ui.post("/swarm", loadgen_profile="good.yaml")
        ui.post("/stop")
        assert "before any load" in ui.until("ended")["run"]["error"]
        ui.post("/swarm", loadgen_profile="good.yaml")
        assert ui.until("ended")["run"]["settled"]["tasks"]["succeeded"] == len(agent.ledger) == 5
    assert len(list((tmp_path / "results").iterdir())) == 1


@pytest.mark.slow
def test_it_runs_workflows_and_serves_metrics(tmp_path, serve):
    path, port = write_profile(tmp_path, profile_for(serve(Echo().handle), LONG)), free_port()
    own = tmp_path / "own.py"
    own.write_text(
        "from locust import task\nfrom loadgen.swarm import AgentUser\n"
        "class Own(AgentUser):\n    @task\n    def greet(self):\n        self.say('hello')\n"
    )
    with web_ui(path, "--out", tmp_path, "--locustfile", own, "--metrics", port) as ui:
        ui.post("/swarm", loadgen_rate=10)
        ui.until("running")
        assert "loadgen_" in httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        ui.quit()
    assert {task["name"] for task in lines_of(tmp_path / "001/tasks.jsonl")} == {"greet"}


@pytest.mark.slow
def test_a_fault_goes_on_and_off_at_the_gateway_with_a_remote_worker(tmp_path, serve):
    agent, gateway, master = Echo(), free_port(), free_port()
    shop = {"kind": "http", "listen": f"127.0.0.1:{gateway}", "upstream": serve(agent.handle)}
    profile = profile_for(f"http://127.0.0.1:{gateway}/chat", LONG, dependencies={"shop": shop})
    swarm = ["--processes", 0, "--workers", 1, "--bind", master]
    with web_ui(write_profile(tmp_path, profile), "--out", tmp_path, *swarm) as ui:
        assert ui.state()["missing_workers"] == 1
        worker = start("worker", "--master", master)
        try:
            ui.post("/swarm", loadgen_rate=10)
            ui.until("running")
            for number, on in ((2, "true"), (3, "false")):
                ui.post("/loadgen/faults", fault=0, on=on)
                stage_is(ui, f"manual {number}")
            assert ui.state()["run"]["live"]["gateway_lag_ms"] is not None
            ui.quit()
            assert finish(worker).code == 0
        finally:
            worker.kill()
    summary = summary_of(tmp_path / "001")
    assert summary["tasks"]["succeeded"] == len(agent.ledger)
    _, faulty, mended = summary["stages"]
    assert faulty["tasks"]["errored"] > 0
    assert mended["tasks"]["errored"] == 0


@pytest.mark.slow
def test_autostart_runs_for_the_run_time_and_autoquit_gives_the_verdict(tmp_path, serve):
    agent = Echo(0.05)
    path = write_profile(tmp_path, profile_for(serve(agent.handle), LONG, slo={"p50": "1ms"}))
    args = ["--loadgen-profile", path, "--loadgen-out", tmp_path, "--loadgen-rate", 10, "-t", "3s"]
    with web_ui(*args, "--autostart", "--autoquit", 0, plain=True) as ui:
        ran = finish(ui.process, tmp_path / "001")
    assert (ran.code, ran.summary["tasks"]["scheduled"]) == (1, len(agent.ledger))
