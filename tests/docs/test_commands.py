"""The docs' commands and Python, run as they are written. tests/test_docs.py reads this file."""

import json
import re
import shutil
import signal
from contextlib import contextmanager

import pytest

from tests.docs.desk import assert_worked, parse
from tests.docs.pages import shown
from tests.harness import ECHO_TASK, ROOT, Echo, finish, lines_of, wait_for

pytestmark = pytest.mark.slow


def test_the_readmes_profile_runs(desk):
    desk.start("loadgen sandbox")
    desk.write("profile.yaml", shown("README.md", "target:"))
    assert_worked(desk.run("loadgen run profile.yaml"))


def test_the_tutorial_goes_from_fail_to_pass(desk):
    """With its whole load, so that the verdicts are the ones that a reader gets."""
    desk.shortens = False
    desk.write("profile.yaml", shown("tutorial.md", "target:"))
    source = (ROOT / "examples/tutorial/agent.py").read_text()
    source = source.replace("port=8000", f"port={desk.port_for(8000)}")

    @contextmanager
    def agent(source):
        desk.write("agent.py", source)
        process = desk.start("python agent.py")
        assert "Running on" in process.stdout.readline()
        yield
        process.send_signal(signal.SIGINT)
        finish(process)

    with agent(source):
        assert desk.run("loadgen check profile.yaml").code == 0
        before = desk.run("loadgen run profile.yaml --out results/before")
    assert (before.code, before.summary["verdict"]) == (1, "fail"), before.output
    [failure] = before.summary["failures"]
    assert (failure["outcome"], failure["stage"]) == ("wrong", "peak")
    desk.placeholders["TASK"] = failure["example"]
    assert "Your total is $" in desk.run("loadgen show results/before TASK").output

    bug, fix = shown("tutorial.md", '    customer = "'), shown("tutorial.md", "    customer = c")
    with agent(source.replace(bug, fix)):
        after = desk.run("loadgen run profile.yaml --out results/after")
    assert (after.code, after.summary["verdict"]) == (0, "pass"), after.output
    assert after.summary["tasks"]["succeeded"] == after.summary["tasks"]["scheduled"] >= 500


def test_fail_fast_stops_an_agent_that_fails(desk, serve):
    agent = Echo()
    desk.shortens = False
    desk.put_at(8000, serve(agent.handle))
    desk.write("profile.yaml", shown("tutorial.md", "target:"))
    ran = desk.run("loadgen run profile.yaml --fail-fast")
    assert (ran.code, "FAIL is certain" in ran.words) == (1, True), ran.output
    assert len(agent.ledger) < 500


def test_the_tutorials_check_fails_an_echo(desk, serve):
    desk.put_at(8000, serve(Echo().handle))
    desk.write("profile.yaml", shown("tutorial.md", "target:"))
    checked = desk.run("loadgen check profile.yaml")
    assert (checked.code, "order: wrong" in checked.output) == (1, True), checked.output


def test_a_starter_profile_takes_a_new_user_to_a_report(desk):
    desk.start("loadgen sandbox")
    assert desk.run("loadgen init my-tests && cd my-tests").code == 0
    assert desk.run("loadgen check profiles/smoke.yaml --offline").code == 0
    assert desk.run("loadgen check profiles/smoke.yaml").code == 0
    assert_worked(ran := desk.run("loadgen run profiles/smoke.yaml"))
    (ran.folder / "report.html").unlink()
    assert desk.run(f"loadgen report {ran.folder}").code == ran.code
    assert (ran.folder / "report.html").exists()
    assert "Where is order" in desk.run(f"loadgen show {ran.folder} {ran.tasks[0]['id']}").output


def test_a_profile_is_written_for_a_running_agent(desk):
    desk.start("loadgen sandbox")
    assert desk.run("loadgen init --url http://127.0.0.1:8000/chat").code == 0
    (desk.folder / "agent.yaml").unlink()
    wrote = desk.run(
        "loadgen init --curl 'curl http://127.0.0.1:8000/chat "
        '-H "X-Api-Key: $AGENT_KEY" -d "{\\"message\\": \\"Hi\\", \\"conversation\\": \\"c1\\"}"\''
    )
    assert wrote.code == 0, wrote.output
    profile = parse((desk.folder / "agent.yaml").read_text())
    assert profile["target"]["headers"] == {"x-api-key": "${AGENT_KEY}"}
    profile["target"]["url"] = "http://127.0.0.1:8000/chat"
    profile["tasks"] = parse((ROOT / "profiles/smoke.yaml").read_text())["tasks"]
    desk.write("agent.yaml", profile)
    assert desk.run("loadgen check agent.yaml").code == 0
    assert_worked(desk.run("loadgen run agent.yaml"))


def test_a_first_fault_drill_through_a_gateway_that_stays_up(desk):
    desk.start(
        "loadgen sandbox --policy blind --model-url http://127.0.0.1:9101 "
        "--tools-url http://127.0.0.1:9102"
    )
    gateway = desk.start("loadgen gateway profiles/retry-storm.yaml")
    assert "listens on" in gateway.stdout.readline()
    checked = desk.run("loadgen check profiles/retry-storm.yaml")
    assert (checked.code, "lookup" in checked.output) == (0, True), checked.output
    plan = desk.run("loadgen audit profiles/retry-storm.yaml --plan")
    assert (plan.code, plan.folder, "model answers 503" in plan.output) == (0, None, True)
    audited = desk.run("loadgen audit profiles/retry-storm.yaml --out audit")
    assert (audited.code, "ran twice" in audited.words) == (1, True), audited.output


def test_a_run_is_recorded_and_replayed(desk):
    desk.start("loadgen sandbox --model-url http://127.0.0.1:9101")
    profile = parse((ROOT / "profiles/smoke.yaml").read_text()) | {"slo": {"success": 0.1}}
    sample = shown(
        "record-and-replay.md", "dependencies:\n  model: {kind: openai, listen: 9101, up"
    )
    desk.write("profile.yaml", profile | parse(sample))
    desk.shortens = False
    assert_worked(desk.run("loadgen record profile.yaml --out recorded"))
    desk.shortens = True
    peak = shown("record-and-replay.md", "dependencies:\n  model: {kind: openai, listen: 9101, re")
    limited = shown("replay.md", "dependencies:")
    desk.write("block.yaml", profile | parse(peak) | parse(limited))
    ran = desk.run("loadgen run block.yaml")
    assert_worked(ran)
    counts = ran.summary["replay"]["model"]
    assert counts["matched"] and not counts["missed"]


def test_a_pull_request_gets_a_replayed_load_test_and_an_audit(desk):
    desk.start(
        "loadgen sandbox --model-url http://127.0.0.1:9101 --tools-url http://127.0.0.1:9102"
    )
    shipped = parse((ROOT / "profiles/retry-storm.yaml").read_text())
    # The audit waits out the deadline of a task whose dependency is silent.
    both = {"target": shipped["target"], "tasks": shipped["tasks"], "deadline": "4s"}
    real = parse(shown("test-every-pull-request.md", "# ci/real.yaml"))
    replayed = parse(shown("test-every-pull-request.md", "# ci/replayed.yaml"))
    replayed["stages"][0] |= {"users": 4, "tasks": 100}
    (desk.folder / "ci").mkdir()
    desk.write("ci/real.yaml", both | real)
    desk.write("ci/replayed.yaml", both | replayed | {"deadline": "30s"})
    desk.shortens = False
    assert_worked(desk.run("loadgen record ci/real.yaml --out ci/recorded"))
    load = desk.run("loadgen run ci/replayed.yaml --out evidence/load --fail-fast")
    assert (load.code, load.summary["simulated"]) == (0, True), load.output
    assert [each["missed"] for each in load.summary["replay"].values()] == [0, 0]
    audit = desk.run("loadgen audit ci/real.yaml --out evidence/audit")
    assert (audit.code, set(audit.summary["audit"])) == (0, {"model", "orders"}), audit.output
    assert len(list(desk.folder.glob("evidence/*/report.md"))) == 2
    assert parse(shown("test-every-pull-request.md", "on:"))["jobs"]["agent"]["steps"]


def test_a_sign_off_is_planned_run_and_held_against_the_last(desk):
    desk.start(
        "loadgen sandbox --model-url http://127.0.0.1:9101 --tools-url http://127.0.0.1:9102"
    )
    profile = parse((desk.folder / "profiles/signoff.yaml").read_text())
    profile |= parse(shown("signoff.md", "slo:") + shown("cost.md", "cost:"))
    profile |= parse("signoff: {rate: 2}") | parse("signoff: {rate: 40, stage: 5m}")
    # tests/cli/test_shipped.py runs the whole suite and the drills.
    suite = [{"dependency": "orders", "kind": "status", "probability": 0.3}]
    profile["signoff"] |= {"faults": suite, "drills": [], "baseline_tasks": 8}
    desk.write("profiles/signoff.yaml", profile)
    plan = desk.run("loadgen signoff profiles/signoff.yaml --plan")
    assert (plan.code, plan.folder, "production" in plan.output) == (0, None, True)
    ran = desk.run("loadgen signoff profiles/signoff.yaml --out signoff --fail-fast")
    assert (ran.code, ran.folder.name) == (ran.summary["exit_code"], "signoff")
    assert ran.summary["cost"]["spent"] > 0
    assert "headroom" in (desk.folder / "signoff/report.md").read_text().lower()
    shutil.copytree(ran.folder, desk.folder / "pinned-run")
    plan = desk.run("loadgen signoff profiles/signoff.yaml --plan --from pinned-run")
    foreseen = int(re.search(r"and (\d+) tasks, the search aside", plan.words)[1])
    assert foreseen == pytest.approx(len(ran.tasks), rel=0.2)
    assert "success cannot pass: production has about 20 tasks" in ran.words
    # So few tasks cannot rule out a loss, even against themselves.
    assert desk.run("loadgen compare pinned-run signoff --gate --out compare.html").code == 3
    assert (desk.folder / "compare.html").exists()
    assert parse(shown("compare-runs-in-ci.md", "on:"))["jobs"]["signoff"]["steps"]


def test_a_watch_and_comparisons_of_its_runs(desk):
    desk.start("loadgen sandbox")
    history = desk.folder / "results/watch-smoke/history.jsonl"

    def states():
        return [line["state"] for line in lines_of(history) if line["type"] == "check"]

    first = desk.run("loadgen watch small.yaml")
    watching = desk.start("loadgen watch small.yaml --every 15m")
    wait_for(lambda: history.read_text().count('"check"') == 2, 120)
    watching.send_signal(signal.SIGINT)
    assert (first.code, finish(watching).code) == (0, 0)
    shutil.copytree(desk.newest(), desk.folder / "results/release-4")
    last = desk.run("loadgen watch small.yaml --baseline results/release-4")
    assert (last.code, states()) == (0, ["baseline", "steady", "steady"])
    for name, ran in {"results/v1": first, "pinned": first, "results/v2": last}.items():
        shutil.copytree(ran.folder, desk.folder / name)
    assert desk.run("loadgen compare results/v1 results/v2").code == 0
    assert desk.run("loadgen compare pinned results/v2 --gate").code == 3  # too few tasks


def test_traces_are_imported_and_checked(desk):
    def span(name, **attributes):
        tags = [{"key": f"gen_ai.{k.replace('_', '.')}", "value": v} for k, v in attributes.items()]
        return {"traceID": "t", "spanID": name, "startTime": 0, "duration": 9000, "tags": tags}

    spans = [span("a", operation_name="chat"), span("b", tool_name="list_orders")]
    desk.write("traces.json", json.dumps({"data": [{"spans": spans}]}))
    desk.start("loadgen sandbox")
    assert desk.run("loadgen import traces.json").code == 0
    checked = desk.run("loadgen check profiles/traces.yaml")
    assert (checked.code, "list_orders" in checked.output) == (0, True), checked.output


def test_workflows_replace_the_tasks(desk):
    desk.start("loadgen sandbox")
    ran = desk.run(
        "locust -f locustfiles/workflow.py --headless --loadgen-profile profiles/smoke.yaml"
    )
    assert_worked(ran)
    desk.write("locustfiles/workflow.py", shown("write-a-locustfile.md", "from locust import task"))
    ran = desk.run("loadgen run profiles/smoke.yaml --locustfile locustfiles/workflow.py")
    assert_worked(ran)
    assert {len(task["turns"]) for task in ran.tasks} == {1, 2}  # both ways were taken


def test_an_ordinary_locustfile_runs_on_a_profile_with_no_tasks(desk):
    desk.start("loadgen sandbox")
    desk.write("locustfile.py", shown("write-a-locustfile.md", "from locust import HttpUser"))
    desk.write("shop.yaml", shown("write-a-locustfile.md", "target:"))
    assert_worked(desk.run("loadgen run shop.yaml --locustfile locustfile.py"))


def test_a_function_is_a_target_and_pytest_runs_it(desk):
    desk.write("agent.py", shown("test-a-python-agent.md", "async def answer"))
    desk.write("test_peak.py", shown("python.md", "import loadgen"))
    profile = parse((desk.folder / "peak.yaml").read_text()) | parse(
        shown("test-a-python-agent.md", "target:")
    )
    desk.write("peak.yaml", profile | {"tasks": [ECHO_TASK], "slo": {"success": 0.5}})
    desk.localise("peak.yaml")
    ran = desk.run("pytest -s test_peak.py --basetemp out")
    assert (ran.code, "echo" in ran.output) == (0, True), ran.output


def test_plain_locust_runs_a_profile(desk):
    desk.start("loadgen sandbox")
    assert_worked(
        desk.run(
            "locust -f locustfiles/profile_tasks.py --headless "
            "--loadgen-profile profiles/smoke.yaml"
        )
    )


def test_the_web_ui_runs_a_profile(desk):
    desk.start("loadgen sandbox")
    with desk.browse("loadgen run profiles/smoke.yaml --web") as ui:
        ui.post("/swarm")
        ui.until("ended")
        assert ui.http.get("/loadgen/runs/1/report.html").status_code == 200
        ran = ui.quit()
    ran.folder = desk.newest()
    assert_worked(ran)
    with desk.browse("locust -f locustfiles/profile_tasks.py") as ui:
        assert "smoke.yaml" in ui.state()["profiles"]
        assert ui.quit().code == 0
    with desk.browse(
        "LOADGEN_WEB_PASSWORD=... loadgen run peak.yaml --web --web-bind 0.0.0.0:8089", "..."
    ) as ui:
        assert ui.http.get("/", auth=None).status_code == 401
        assert ui.quit().code == 0


def assert_shared_by(count, ran):
    assert_worked(ran)
    assert len({task.get("worker", 0) for task in ran.tasks}) == count


def test_several_processes_share_the_load(desk):
    desk.start("loadgen sandbox")
    assert_shared_by(2, desk.run("loadgen run peak.yaml --processes 4"))


def test_several_machines_share_the_load(desk):
    desk.start("loadgen sandbox")
    machines = [
        desk.start("AGENT_KEY=... loadgen worker --master 10.0.0.5:5557 --processes 4")
        for _ in range(2)
    ]
    ran = desk.run("loadgen run peak.yaml --processes 0 --workers 8 --bind 10.0.0.5:5557")
    assert_shared_by(4, ran)
    assert [finish(each).code for each in machines] == [0, 0]


def test_the_containers_commands_share_the_load(desk):
    """No container is started: its commands run here, as often as the file has replicas."""
    services = parse(shown("run-on-several-machines.md", "services:"))["services"]
    desk.start("loadgen sandbox")
    for _ in range(replicas := services["worker"]["deploy"]["replicas"] // 2):
        desk.start("loadgen worker --master master:5557")
    ran = desk.run(
        "loadgen run /run-files/peak.yaml --out /run-files/out --processes 0 --workers 4 "
        "--bind 0.0.0.0:5557"
    )
    assert_shared_by(replicas, ran)
