"""`dedupe` keeps back no write that a task wants. Where it cannot know, the run does not pass."""

from collections import defaultdict
from contextlib import contextmanager, suppress

import aiohttp
import pytest
from aiohttp import web

from tests import harness
from tests.gateway.guards.ledger import dependencies_before

pytestmark = pytest.mark.slow
FIRST_LOST = {"dependency": "shop", "kind": "lost_reply", "step": 1}
LOCUSTFILE = """
from loadgen.swarm import AgentUser
from locust import task

class Customer(AgentUser):
    @task
    def twice(self):
        order = self.mark()
        self.say(f"{order} a")
        self.say(f"{order} a")
"""


@contextmanager
def profile_with(ledger, tasks, faults=()):
    """Told "ORDER a b", its agent sets the order's state to a and then b. It never retries."""
    shop = dependencies_before(ledger)["shop"] | {"guards": {"dedupe": True}, "ignore": ["part"]}
    shop["tools"] = {"notify": shop["tools"]["notify"]}

    async def agent(request):
        order, *words = (await request.json())["message"].split()
        url = f"http://127.0.0.1:{shop['listen']}/notes"
        for word in words:
            body = {"order": order, "part" if word.isdigit() else "state": word}
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("POST", url, json=body) as reply:
                    await reply.read()
        return web.json_response({"reply": "Done."})

    with harness.serving(agent) as url:
        stage = {"name": "s", "users": 2, "tasks": 20, "faults": list(faults)}
        more = {"dependencies": {"shop": shop}, "slo": {"success": 0.5}, "seed": 1}
        yield harness.profile_for(url, [stage], tasks=tasks, **more)


def saying(*turns, expect_calls=()):
    return {
        "name": " then ".join(turns),
        "marks": ["order"],
        "turns": [{"say": "{{ order }} " + words} for words in turns],
        "expect_calls": list(expect_calls),
    }


def histories(ledger):
    """The distinct sequences of writes that the orders had."""
    made = defaultdict(str)
    for commit in ledger.commits:
        made[commit["order"]] += commit.get("state") or commit["part"]
    return set(made.values())


def test_every_write_that_was_answered_and_may_be_wanted_is_sent(ledger, tmp_path):
    parts = [{"tool": "notify", "args": {"part": part}, "times": 1} for part in "12"]
    tasks = [saying("a a"), saying("a b a"), saying("1 2", expect_calls=parts)]
    with profile_with(ledger, tasks) as profile:
        ran = harness.run(tmp_path, profile)
    assert histories(ledger) == {"aa", "aba", "12"}, ran.output


@pytest.mark.parametrize("from_locustfile", [False, True])
def test_a_merge_of_a_later_turns_write_does_not_pass(ledger, tmp_path, from_locustfile):
    (tmp_path / "locustfile.py").write_text(LOCUSTFILE)
    options = ["--locustfile", tmp_path / "locustfile.py"] if from_locustfile else []
    with profile_with(ledger, [saying("a", "a")], [FIRST_LOST]) as profile:
        ran = harness.run(tmp_path, profile, *options)
    assert histories(ledger) == {"a"}
    assert ran.summary["verdict"].upper() == "INCONCLUSIVE", ran.output
    assert "`dedupe` kept back 20 calls to notify" in ran.words
