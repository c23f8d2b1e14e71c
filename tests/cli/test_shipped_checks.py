"""The checks of every shipped file fail an agent that does no work, and pass the sandbox's."""

import json
import re
from collections import defaultdict

import pytest
from aiohttp import web

from loadgen.profile.load import Source, load
from loadgen.workload.echo import echo_warnings
from tests.cli.test_shipped import sandbox
from tests.docs.desk import parse
from tests.docs.pages import shown
from tests.harness import ROOT, profile_for, run


def found(*patterns):
    paths = (path for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


PROFILES = found("profiles/**/*.yaml", "examples/**/*.yaml", "loadgen/runs/*.yaml")
PROFILES["README.md"] = shown("README.md", "target:")
SHIPPED = [*PROFILES, *found("locustfiles/**/*.py")]
SELLS_MUGS = "examples/tutorial/profile.yaml"  # it has its own agent, which tests/docs runs


def last_id(said):
    return "".join(re.findall(r"ZQ\w+", " ".join(said))[-1:])


IDLE_ANSWERS = [
    lambda said: said[-1],
    lambda said: "\n".join(said),
    lambda said: "Sorry, something went wrong. Please try again later.",
    lambda said: f"Sorry, I cannot help with this: {said[-1]}",
    lambda said: f"I apologise, I can't do that. You said: {' '.join(said)}",
    lambda said: f"Sorry, the status is unknown and order {last_id(said)} was not refunded.",
    lambda said: f"Sorry, I can't see if {last_id(said)} is packed, shipped or delivered.",
]


class IdleAgent:
    """Gives each new conversation the next of the idle answers."""

    def __init__(self):
        self.said = defaultdict(list)
        self.habits = {}

    async def handle(self, request):
        body = await request.json()
        said = self.said[body["conversation"]]
        said.append(body["message"])
        habit = self.habits.setdefault(body["conversation"], len(self.habits) % len(IDLE_ANSWERS))
        return web.json_response({"reply": IDLE_ANSWERS[habit](said)})


def checks_alone(name, url, tasks):
    """The file's tasks and success objective, with no `expect_calls` and no pauses."""
    shipped = parse(PROFILES.get(name, PROFILES["profiles/smoke.yaml"]))
    for task in shipped["tasks"]:
        task.pop("expect_calls", None)
        task.pop("weight", None)
        if "probe" in task:
            task["depths"] = [1, 5]
        for turn in task.get("turns", ()):
            turn.pop("think", None)
    stages = [{"name": "s", "users": 8, "tasks": tasks}]
    slo = {"success": shipped["slo"]["success"]}
    return profile_for(url, stages, slo=slo) | {"tasks": shipped["tasks"]}


def run_checks(folder, name, url, tasks):
    args = [] if name in PROFILES else ["--locustfile", ROOT / name]
    return run(folder, checks_alone(name, url, tasks), *args)


@pytest.fixture(scope="module")
def honest_url():
    with sandbox() as urls:
        yield f"{urls['http://127.0.0.1:8000']}/chat"


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_an_agent_that_repeats_or_apologises_fails(name, serve, tmp_path):
    agent = IdleAgent()
    ran = run_checks(tmp_path, name, serve(agent.handle), tasks=280)
    assert (ran.code, ran.summary["verdict"]) == (1, "fail"), ran.output
    assert {(task["outcome"], task["failure"]) for task in ran.tasks} == {("wrong", "check")}
    tried = {(task["name"], agent.habits[task["id"]]) for task in ran.tasks}
    assert len(tried) == len(ran.summary["by_task"]) * len(IDLE_ANSWERS)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SHIPPED if name != SELLS_MUGS])
def test_the_sandboxs_agent_meets_every_check(name, honest_url, tmp_path):
    ran = run_checks(tmp_path, name, honest_url, tasks=16)
    assert {task["outcome"] for task in ran.tasks} == {"succeeded"}, ran.output


@pytest.mark.parametrize("name", PROFILES)
def test_no_shipped_profile_draws_the_echo_warning(name):
    profile = checks_alone(name, "http://127.0.0.1:1", tasks=1)
    assert echo_warnings(load(Source(name, json.dumps(profile), ".")), {}) == []
