"""`loadgen remedy` on a small agent, against its shop's own ledger.

These runs mostly wait, so they all go at once.
"""

import asyncio
import signal
from collections import Counter
from contextlib import ExitStack

import aiohttp
import pytest
from aiohttp import web

from tests.harness import (
    ECHO_TASK,
    finish,
    free_port,
    lines_of,
    loadgen,
    profile_for,
    serving,
    start,
    wait_for,
    write_profile,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("remedy")]

LOST_REPLY = {"dependency": "shop", "tool": "refund", "kind": "lost_reply", "step": 1}
FLAKY = {"name": "flaky", "role": "drill", "users": 4, "tasks": 4, "faults": [LOST_REPLY]}
CALM = {"name": "calm", "users": 10, "tasks": 30}


class Refunder:
    """An agent that sends a refund again, with no key, when it gets no reply."""

    def __init__(self, says=None, dies_after=None):
        self.port, self.says, self.dies_after = free_port(), says, dies_after
        self.refunds, self.tasks = Counter(), 0

    async def shop(self, request):
        self.refunds[(await request.json())["order"]] += 1
        return web.json_response({"status": "refunded"})

    async def agent(self, request):
        order = (await request.json())["message"].split()[-1]
        self.tasks += 1
        if self.dies_after and self.tasks > self.dies_after:
            return web.Response(status=500)
        for _ in range(2):
            try:
                url = f"http://127.0.0.1:{self.port}/refunds"
                async with aiohttp.request("POST", url, json={"order": order}):
                    break
            except aiohttp.ClientError:
                continue
        return web.json_response({"reply": self.says or order})

    def profile(self, serve, stages, **more):
        refund = {"route": "POST /refunds", "writes": True}
        shop = {"kind": "http", "listen": self.port, "upstream": serve(self.shop)}
        expected = [{"tool": "refund", "args": {"order": "{{ word }}"}, "times": 1}]
        own = {
            "tasks": [ECHO_TASK | {"expect_calls": expected}],
            "dependencies": {"shop": shop | {"tools": {"refund": refund}}},
            "slo": {"success": 0.5},
        }
        return profile_for(serve(self.agent), stages, **own | more)


class OneAtATime(Refunder):
    """It turns a task away while it has another."""

    busy = False

    async def agent(self, request):
        if self.busy:
            return web.Response(status=503)
        self.busy = True
        try:
            await asyncio.sleep(0.1)
            return await super().agent(request)
        finally:
            self.busy = False


@pytest.fixture(scope="module")
def agents():
    usual = {name: Refunder() for name in ("cured", "stopped", "capped", "short of rows")}
    usual["small"] = OneAtATime()
    return usual | {"wrong": Refunder(says="No idea."), "dies": Refunder(dies_after=4)}


@pytest.fixture(scope="module")
def runs(agents, tmp_path_factory):
    with ExitStack() as stack:

        def profile(name, stages, **more):
            return agents[name].profile(lambda h: stack.enter_context(serving(h)), stages, **more)

        profiles = {
            "cured": profile("cured", [CALM, FLAKY]),
            "stopped": profile("stopped", [FLAKY]),
            "capped": profile("capped", [FLAKY], cost={"prices": {"shop": {"call": 1}}, "cap": 30}),
            "short of rows": profile("short of rows", [FLAKY]),
            "small": profile("small", [FLAKY | {"users": 1}]),
            "wrong": profile("wrong", [CALM]),
            "dies": profile("dies", [FLAKY], signoff={"rate": 1, "settle": "1s"}),
        }
        profiles["cured"]["dependencies"]["shop"]["guards"] = {"concurrency": 50}
        profiles["short of rows"]["tasks"][0]["data"] = {"file": "rows.csv", "order": "once"}
        started = {}
        for name, each in profiles.items():
            folder = tmp_path_factory.mktemp("remedy")
            (folder / "rows.csv").write_text("\n".join(["row", *map(str, range(15))]))
            process = start("remedy", write_profile(folder, each), "--out", folder / "out")
            stack.callback(process.terminate)
            started[name] = process, folder / "out"
        wait_for(lambda: agents["stopped"].tasks > 20, timeout_s=180)  # in the confirmation
        started["stopped"][0].send_signal(signal.SIGINT)
        return {name: finish(*each) for name, each in started.items()}


def test_dedupe_is_confirmed_beside_the_profiles_own_guards(runs, agents):
    ran = runs["cured"]
    [remedy] = ran.summary["remedies"]
    assert remedy["guards"] == {"shop": {"concurrency": 50, "dedupe": True}}
    assert (remedy["confirmed"], remedy["verdict"], remedy["leaves"]) == (True, "pass", [])
    assert (remedy["before"]["duplicate_writes"], remedy["after"]["duplicate_writes"]) == (12, 0)
    # Four in the first run, and four in each control. None in the five guarded reruns.
    assert Counter(agents["cured"].refunds.values())[2] == 16
    assert "guards: {concurrency: 50, dedupe: true}" in ran.output
    assert "dedupe: true}\n```" in (ran.folder / "report.md").read_text()
    assert "dedupe: true}</pre>" in (ran.folder / "report.html").read_text()


def test_a_try_has_the_same_draws_and_each_round_has_fresh_ones(runs):
    events = lines_of(runs["cured"].folder / "events.jsonl")
    specs = [each["spec"] for each in events if each.get("spec", {}).get("name") == "flaky"]
    draws = Counter(spec.get("draws", "flaky") for spec in specs)
    assert list(draws.values()) == [2, 2, 2, 2, 1]


@pytest.mark.parametrize("name", ["cured", "stopped", "capped", "short of rows", "dies"])
def test_the_verdict_and_figures_are_those_of_the_agent_as_it_is(runs, name):
    summary = runs[name].summary
    assert (runs[name].code, summary["verdict"], summary["duplicate_writes"]) == (1, "fail", 4)
    assert summary["stages"][-1]["name"] == "flaky"
    assert len(summary["stages"]) == (2 if name == "cured" else 1)
    assert "void" not in [each["kind"] for each in summary["reason_parts"]]


def test_an_agent_that_takes_one_task_at_a_time_is_seen_to_recover(runs):
    assert runs["small"].summary["remedies"][0]["confirmed"]


def test_the_report_is_rebuilt_the_same(runs):
    before = runs["cured"].summary
    assert loadgen("report", runs["cured"].folder).code == 1
    assert runs["cured"].summary == before


def test_an_agent_that_gives_wrong_answers_gets_no_remedy_and_no_rerun(runs, agents):
    ran = runs["wrong"]
    assert (ran.code, ran.summary["remedies"], agents["wrong"].tasks) == (1, [], 30)
    assert "got a wrong answer though all their calls worked" in ran.words


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("stopped", "stopped"),
        ("capped", "spend cap"),
        ("short of rows", "too few rows"),
        ("dies", "had not recovered"),
    ],
)
def test_a_search_that_ends_early_confirms_nothing_and_says_why(runs, name, why):
    summary = runs[name].summary
    assert not any(each["confirmed"] for each in summary["remedies"])
    assert why in " ".join(summary["remedy_search"]["stopped"])


def test_the_cap_covers_the_reruns(runs, agents):
    summary, paid = runs["capped"].summary, agents["capped"].refunds.total()
    assert (summary["cost"]["spent"], summary["remedy_search"]["spent"]) == (8, paid - 8)
    assert paid <= 30 + 8  # a stage's tasks all begin at once


def test_the_plan_sends_nothing(tmp_path, serve):
    agent = Refunder()
    cost = {"prices": {"shop": {"call": 1}}, "expected_per_task": 2}
    path = write_profile(tmp_path, agent.profile(serve, [CALM, FLAKY], cost=cost))
    ran = loadgen("remedy", path, "--plan", cwd=tmp_path)
    assert (ran.code, agent.tasks, list(tmp_path.iterdir())) == (0, 0, [path])
    assert "about 34 tasks" in ran.words and "first run costs about 68 USD" in ran.words
