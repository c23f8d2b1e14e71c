"""A dozen tasks recorded from the real LangGraph server, and replayed with the model stopped."""

import asyncio
from collections import Counter
from statistics import median
from typing import NamedTuple

import pytest

from tests import harness
from tests.harness import PATIENT, Ran, free_port, serving
from tests.servers import running
from tests.servers.backend import Backend
from tests.servers.checks import saying, task

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("record-and-replay")]

MODEL_S = 0.3
TASKS = [
    task("lookup", saying("Look up {{ order }}", "Result: {{ order }} is shipped"), lookup=1),
    task("cancel", saying("Cancel {{ order }}", "Result: {{ order }} is cancelled"), cancel=1),
]
TOOLS = {
    "lookup": {"route": "POST /tools/lookup"},
    "cancel": {"route": "POST /tools/cancel", "writes": True},
}
SMALL = {"name": "small", "users": 2, "tasks": 12}
TENFOLD = {"name": "tenfold", "users": 20, "tasks": 500}
FAULTS = [{"dependency": "model", "kind": "status", "probability": 0.3}]
FAULTED = {"name": "faulted", "users": 20, "tasks": 30, "faults": FAULTS}


class Runs(NamedTuple):
    recorded: Ran
    replayed: Ran
    backend: Backend


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, backend = tmp_path_factory.mktemp("replay"), Backend()
    model, shop = free_port(), free_port()

    async def paced(request):
        if not request.path.startswith("/tools/"):
            await asyncio.sleep(MODEL_S)
        return await backend.handle(request)

    def profile(url, source, stages):
        return {
            "target": {"kind": "langgraph", "url": url, "assistant": "agent"},
            "tasks": TASKS,
            "dependencies": {
                "model": {"kind": "openai", "listen": model} | source,
                "shop": {"kind": "http", "listen": shop, "tools": TOOLS} | source,
            },
            "stages": stages,
            "cost": {"prices": {"model": {"input": 1000, "output": 1000}}},
            "generator": PATIENT,
            "deadline": "2m",
        }

    urls = {"MODEL_URL": f"http://127.0.0.1:{model}", "TOOLS_URL": f"http://127.0.0.1:{shop}"}
    with running("langgraph", **urls, MODEL_RETRIES="12", TIME_IN_PROMPT="1") as server:
        with serving(paced) as url:
            real = profile(server.url, {"upstream": url}, [SMALL])
            recorded = harness.run(folder, real, verb="record", out="recorded")
        replay = profile(server.url, {"replay": "recorded"}, [SMALL, TENFOLD, FAULTED])
        replay["generator"] = PATIENT | {"gateway_processes": 2}
        replay["cost"]["cap"] = 0.01  # less than one real task costs
        return Runs(recorded, harness.run(folder, replay, timeout_s=600), backend)


def calls_in(ran, stage):
    ids = {task["id"] for task in ran.tasks if task["stage"] == stage}
    return [call for call in ran.calls if call["task"] in ids]


def test_record_is_an_ordinary_run_that_says_what_it_kept(runs):
    summary = runs.recorded.summary
    assert (runs.recorded.code, summary["simulated"], summary["replay"]) == (0, False, None)
    assert summary["tasks"]["succeeded"] == len(runs.backend.tool_runs) == 12
    assert summary["cost"]["spent"] > 0.12
    assert f"Recorded {len(runs.backend.model_calls)} calls to model" in runs.recorded.words


def test_500_fresh_tasks_at_ten_times_the_users_and_under_faults_have_no_miss(runs):
    summary = runs.replayed.summary
    assert [stage["tasks"]["succeeded"] for stage in summary["stages"]] == [12, 500, 30]
    counts = {name: (each["matched"], each["missed"]) for name, each in summary["replay"].items()}
    assert counts == {"model": (2 * 542, 0), "shop": (542, 0)}
    assert (summary["leaks"], summary["duplicate_writes"], runs.replayed.code) == (0, 0, 0)
    assert any(call.get("fault") for call in calls_in(runs.replayed, 2))


def test_at_the_recorded_load_each_task_makes_the_same_calls_at_the_same_pace(runs):
    def per_task(ran):
        place = {task["id"]: task["index"] for task in ran.tasks}
        return Counter((place[c["task"]], c["dependency"], c.get("tool")) for c in calls_in(ran, 0))

    def model_s(ran):
        return [c["ended_s"] - c["started_s"] for c in ran.calls if c.get("output_tokens")]

    assert per_task(runs.replayed) == per_task(runs.recorded)
    # A busy machine slows most calls, so the upper bound is on the fastest of a thousand.
    assert median(model_s(runs.replayed)) >= 0.8 * MODEL_S
    assert min(model_s(runs.replayed)) <= 1.2 * median(model_s(runs.recorded))


def test_a_replayed_run_is_simulated_everywhere_and_spends_nothing(runs):
    ran = runs.replayed
    assert (ran.summary["simulated"], ran.summary["cost"]["spent"]) == (True, 0)
    assert "(simulated, not a real system)" in ran.words and "were not paid for" in ran.words
    for name in ("report.html", "report.md", "junit.xml"):
        assert "Simulated run" in (ran.folder / name).read_text()
