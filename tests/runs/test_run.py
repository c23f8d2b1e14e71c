"""`loadgen run` against servers that keep their own ledgers."""

import asyncio
import json
import time
from collections import Counter

import pytest
from aiohttp import web

from tests.harness import ECHO_TASK, Echo, free_port, loadgen, profile_for, run


class Mixed:
    """A streaming model that decides each task's fate by itself, and writes it down."""

    FATES = (
        "right",
        "right",
        "wrong",
        "500",
        "right",
        "error in 200",
        "cut",
        "reset",
        "hang",
        "loop",
    )
    OUTCOMES = {"right": "succeeded", "wrong": "wrong", "hang": "timed_out", "loop": "looped"}

    def __init__(self):
        self.fates, self.requests, self.tokens = {}, 0, 0

    async def handle(self, request):
        said = (await request.json())["messages"][0]["content"]
        fate = self.fates.setdefault(said, self.FATES[len(self.fates) % len(self.FATES)])
        self.requests += 1
        if fate == "500":
            return web.Response(status=500)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(**event):
            await response.write(f"data: {json.dumps(event)}\n\n".encode())

        delta = {"content": "something else" if fate == "wrong" else said}
        if fate == "loop":
            delta = {"tool_calls": [{"id": "c", "function": {"name": "again", "arguments": "{}"}}]}
        await send(choices=[{"delta": delta}])
        while fate == "hang" and not request.transport.is_closing():
            await response.write(b": heartbeat\n\n")
            await asyncio.sleep(0.1)
            if request.transport is None:
                return response
        if fate == "reset":
            request.transport.abort()
        elif fate == "error in 200":
            await send(error={"message": "overloaded"})
            await response.write(b"data: [DONE]\n\n")
        elif fate not in ("cut", "hang"):
            self.tokens += 7
            await send(choices=[], usage={"prompt_tokens": 7, "completion_tokens": 3})
            await response.write(b"data: [DONE]\n\n")
        return response


def test_every_outcome_count_equals_the_servers_ledger(serve, tmp_path):
    server = Mixed()
    target = {"kind": "openai", "url": serve(server.handle), "model": "m", "max_steps": 3}
    stages = [
        {"name": "open", "rate": 100, "duration": "2s"},
        {"name": "closed", "users": 20, "tasks": 50},
    ]
    profile = profile_for("", stages, deadline="2s", slo={"success": 0.9})
    ran = run(tmp_path, profile | {"target": target | {"tools": {"again": {"stub": {}}}}})

    expected = Counter(Mixed.OUTCOMES.get(fate, "errored") for fate in server.fates.values())
    summary, counts = ran.summary, ran.summary["tasks"]
    assert counts.pop("scheduled") == sum(counts.values()) == len(server.fates) == len(ran.tasks)
    assert +Counter(counts) == expected
    assert summary["stages"][1]["tasks"]["scheduled"] == 50
    assert summary["dependencies"]["model"]["attempts"] == server.requests
    assert summary["tokens"]["input"] == server.tokens
    assert (summary["verdict"], ran.code, summary["latency_ms"]["p99"]) == ("fail", 1, 2000)
    assert "> 2 s" in ran.output
    assert max(map(len, ran.output.splitlines()[:-1])) <= 80

    before = {path.name: path.read_bytes() for path in ran.folder.iterdir()}
    for name in [name for name in before if name != "run.json" and not name.endswith(".jsonl")]:
        (ran.folder / name).unlink()
    assert loadgen("report", ran.folder).code == 1
    assert {path.name: path.read_bytes() for path in ran.folder.iterdir()} == before
    assert {"summary.json", "latency.hlog", "report.html", "junit.xml"} < before.keys()

    shown = loadgen(
        "show",
        ran.folder,
        next(f for f in summary["failures"] if f["outcome"] == "looped")["example"],
    )
    assert shown.output.count("tools.again") == 2


@pytest.mark.slow
@pytest.mark.alone
def test_a_two_second_freeze_shows_in_the_tail(serve, tmp_path):
    """A fifth of the tasks wait between 0 and 2 s, evenly: p90 is 1 s and p99 is 1.9 s."""
    first = []

    async def handle(request):
        first.append(time.monotonic())
        if 4 <= (at_s := time.monotonic() - first[0]) < 6:
            time.sleep(6 - at_s)  # the whole server stops, as in a long garbage collection
        return web.json_response({"reply": (await request.json())["message"]})

    stages = [{"name": "even", "rate": 100, "duration": "10s", "arrivals": "constant"}]
    summary = run(tmp_path, profile_for(serve(handle), stages)).summary
    assert summary["tasks"]["succeeded"] == summary["tasks"]["scheduled"] == 1000
    assert 950 <= summary["latency_ms"]["p90"] <= 1400
    assert 1850 <= summary["latency_ms"]["p99"] <= 2300


@pytest.mark.slow
def test_stages_follow_each_other_and_users_never_exceed_their_number(serve, tmp_path):
    busy, most = 0, Counter()

    async def handle(request):
        nonlocal busy
        busy += 1
        most[busy] += 1
        await asyncio.sleep(0.15)
        busy -= 1
        return web.json_response({"reply": (await request.json())["message"]})

    stages = [
        {"name": "alone", "role": "baseline", "users": 2, "tasks": 5},
        {"name": "up", "role": "warmup", "users": {"from": 0, "to": 4}, "duration": "1s"},
        {"name": "held", "users": 4, "duration": "1s"},
    ]
    ran = run(tmp_path, profile_for(serve(handle), stages))
    alone, up, held = ran.summary["stages"]
    assert (max(most), most.total(), alone["tasks"]["scheduled"]) == (4, len(ran.tasks), 5)
    assert (up["end_s"], ran.summary["tasks"]) == (held["start_s"], held["tasks"])
    assert (ran.summary["verdict"], ran.code, "closed model" in ran.output) == ("none", 0, True)


@pytest.mark.slow
def test_tasks_are_drawn_by_weight_and_the_excess_is_dropped(serve, tmp_path):
    echo = Echo(delay_s=3)
    tasks = [ECHO_TASK | {"name": "often", "weight": 3}, ECHO_TASK | {"name": "seldom"}]
    stages = [{"name": "s", "rate": 1000, "tasks": 1000}]
    profile = profile_for(serve(echo.handle), stages, tasks=tasks, slo={"success": 0.001})
    ran = run(tmp_path, profile | {"generator": {"max_in_flight": 10, "max_lag": "5s"}})
    counts = ran.summary["tasks"]
    assert (counts["succeeded"], counts["dropped"], len(echo.ledger)) == (10, 990, 10)
    assert ran.summary["by_task"]["often"]["tasks"]["scheduled"] == pytest.approx(750, abs=45)
    assert (ran.code, "was not reached" in ran.summary["reasons"][0]) == (3, True)


def test_secrets_reach_the_target_and_nothing_else(serve, tmp_path):
    secret, typed, seen = "sk-Zx81/k+Qm3", "typed-in-key-99", []

    async def handle(request):
        seen.append((request.headers["authorization"], request.headers["x-api-key"]))
        said = f"\x1b[2J[bold]<script>bad key {secret} or {typed}"
        return web.json_response({"error" if len(seen) % 2 else "reply": said})

    profile = profile_for("${AGENT_URL}", [{"name": "s", "users": 1, "tasks": 4}])
    profile["target"]["headers"] = {"Authorization": "Bearer ${KEY}", "X-Api-Key": typed}
    # Values that the SLO happens to share must not be masked out of it.
    profile["target"] |= {"timeout": "${WAIT}", "body": {"who": "${ROLE}"}}
    profile["slo"] = {"p95": "5s", "tasks": {"echo": {"success": 0.9}}}
    url = serve(handle)
    # Nor is a proxy in the environment used: nothing listens on this one.
    proxies = dict.fromkeys(
        ["HTTP_PROXY", "http_proxy", "ALL_PROXY"], f"http://127.0.0.1:{free_port()}"
    )
    ran = run(
        tmp_path,
        profile,
        env={"KEY": secret, "AGENT_URL": url, "WAIT": "5s", "ROLE": "echo"} | proxies,
    )
    assert [each["value"]["rate"] for each in ran.summary["objectives"]] == [0.5, 0]
    assert seen == [(f"Bearer {secret}", typed)] * 4
    for text in [ran.output, *(path.read_text() for path in ran.folder.iterdir())]:
        assert not any(hidden in text for hidden in (secret, typed, url, "\x1b"))
    assert r"\x1b[2J[bold]<script>bad key ${KEY} or [hidden]" in ran.words
    assert (
        json.loads((ran.folder / "run.json").read_text())["profile"]["target"]["url"]
        == "${AGENT_URL}"
    )


@pytest.mark.slow
def test_an_unreachable_target_is_named_as_such(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/chat"
    ran = run(
        tmp_path, profile_for(url, [{"name": "s", "users": 2, "tasks": 6}], slo={"success": 0.9})
    )
    assert (ran.code, ran.summary["tasks"]["errored"]) == (1, 6)
    assert ran.summary["reasons"][0].startswith(
        f"The target at {url} is unreachable: connection refused"
    )


@pytest.mark.slow
def test_a_broken_check_voids_the_run_and_is_not_blamed_on_the_target(serve, tmp_path):
    (tmp_path / "checks.py").write_text("def fine(answer, values):\n    return undefined\n")
    task = {"name": "t", "turns": [{"say": "hi", "expect": [{"python": "checks.py:fine"}]}]}
    stages = [{"name": "s", "rate": 5, "duration": "60s"}]
    ran = run(
        tmp_path, profile_for(serve(Echo().handle), stages, tasks=[task], slo={"success": 0.9})
    )
    assert (ran.code, ran.summary["tasks"]["wrong"]) == (3, 0)
    assert "NameError: name 'undefined' is not defined (checks.py:2)" in ran.summary["reasons"][0]


WORKFLOWS = """
import time
from locust import task
from loadgen.swarm import AgentUser

class Mixed(AgentUser):
    @task
    def right(self):
        mark = self.mark()
        self.think(0.6)
        assert mark in self.say(mark).text

    @task
    def asserts(self):
        assert self.say("a").text == "b"

    @task
    def checks(self):
        self.check(self.say("a").text == "b", "it says b")

    @task
    def stuck(self):
        try:
            time.sleep(60)
        except Exception:
            pass
"""


@pytest.mark.slow
def test_workflows_in_python_have_the_same_outcomes(serve, tmp_path):
    (tmp_path / "flows.py").write_text(WORKFLOWS)
    profile = profile_for(
        serve(Echo().handle), [{"name": "s", "rate": 40, "tasks": 40}], deadline="0.5s"
    )
    ran = run(tmp_path, profile, "--locustfile", tmp_path / "flows.py")
    assert {(task["name"], task["outcome"]) for task in ran.tasks} == {
        ("right", "succeeded"), ("asserts", "wrong"), ("checks", "wrong"), ("stuck", "timed_out"),
    }  # fmt: skip
