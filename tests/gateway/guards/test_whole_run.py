"""`dedupe` in a real run, where the gateway has to work out which task each write is for."""

from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from tests import harness
from tests.gateway.guards.ledger import dependencies_before

pytestmark = pytest.mark.slow
LOCUSTFILE = """
from loadgen.swarm import AgentUser
from locust import task

class Customer(AgentUser):
    @task
    def thrice(self):
        self.say(f"thrice {self.mark()}")
"""


def asking(name, times):
    return {
        "name": name,
        "marks": ["order"],
        "turns": [{"say": name + " {{ order }}"}],
        "expect_calls": [{"tool": "refund", "times": times}],
    }


@pytest.fixture
def profile(ledger):
    """Its agent sends every refund three times."""
    shop = dependencies_before(ledger)["shop"] | {"guards": {"dedupe": True}}
    shop["tools"] = {"refund": shop["tools"]["refund"]}

    async def agent(request):
        order = (await request.json())["message"]
        async with aiohttp.ClientSession(f"http://127.0.0.1:{shop['listen']}") as session:
            for _ in range(3):
                async with session.post("/refunds", json={"order": order}) as reply:
                    await reply.read()
        return web.json_response({"reply": "Done."})

    with harness.serving(agent) as url:
        stage = {"name": "s", "users": 2, "tasks": 24, "trials": 2, "draws": "other"}
        tasks = [asking("once", 1) | {"weight": 2}, asking("twice", 2)]
        yield harness.profile_for(url, [stage], tasks=tasks, dependencies={"shop": shop}, seed=5)


def commits_by_name(ledger):
    made = Counter(commit["order"] for commit in ledger.commits)
    return {(order.split()[0], count) for order, count in made.items()}


def test_each_task_is_held_to_its_own_count(profile, ledger, tmp_path):
    ran = harness.run(tmp_path, profile)
    assert commits_by_name(ledger) == {("once", 1), ("twice", 2)}, ran.output
    assert sum(call.get("committed", False) for call in ran.calls) == len(ledger.commits)


def test_a_locustfiles_task_is_not_held_to_the_profiles(profile, ledger, tmp_path):
    (tmp_path / "locustfile.py").write_text(LOCUSTFILE)
    ran = harness.run(tmp_path, profile, "--locustfile", tmp_path / "locustfile.py")
    assert commits_by_name(ledger) == {("thrice", 3)}, ran.output
