import pytest
from aiohttp import web

from loadgen.errors import BadInput
from tests.harness import Echo, serving
from tests.targets.bench import perform

HELLO = {"turns": [{"say": "hello", "expect": [{"equals": "done"}]}]}


class Agent:
    """Its task takes each of `states` in turn, and stays in the last."""

    def __init__(self, *states, named="/rpc", card_failures=0):
        self.states, self.named, self.card_failures = list(states), named, card_failures
        self.ledger = []

    async def handle(self, request):
        self.ledger.append((request.path_qs, request.headers.get("authorization")))
        if request.method == "GET":
            self.card_failures -= 1
            card = {"url": self.named, "protocolVersion": "0.3.0"}
            return web.json_response(card, status=200 if self.card_failures < 0 else 503)
        state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        status = {"state": state, "message": {"parts": [{"text": "done"}]}}
        return web.json_response({"result": {"id": "t", "status": status}})


def talk(agent, target=None, task=HELLO, path="", **more):
    with serving(agent.handle) as url:
        usual = {"kind": "a2a", "url": url + path, "poll": "5ms"}
        return perform(usual | (target or {}), task, **more)


def test_a_card_cannot_send_load_or_credentials_to_another_origin():
    elsewhere = Echo()
    with serving(elsewhere.handle) as other:
        agent = Agent("completed", named=f"{other}/rpc")
        [record], _ = talk(agent, {"headers": {"Authorization": "Bearer k"}}, path="/bot/?v=1")
    assert (record.outcome, elsewhere.ledger) == ("succeeded", [])
    paths = ["/bot/.well-known/agent-card.json?v=1", "/rpc?v=1"]
    assert agent.ledger == [(path, "Bearer k") for path in paths]


def test_a_card_that_failed_is_asked_for_again():
    records, _ = talk(Agent("completed", card_failures=1), count=2)
    assert [record.reason for record in records] == ["no agent card, HTTP 503", None]


def test_polls_are_neither_retries_nor_loops_and_a_failed_task_is_not_polled_again():
    agent = Agent("submitted", "working", "working", "failed")
    [record], calls = talk(agent, {"mode": "poll", "retry": {"backoff": "1ms"}})
    assert (record.outcome, record.reason) == ("errored", "the task's state is failed")
    assert [call.polls for call in calls] == [False, True, True, True]
    assert len({call.call for call in calls}) == 4


def test_a_task_that_never_ends_times_out():
    [record], _ = talk(Agent("working"), deadline="200ms")
    assert record.outcome == "timed_out"


def test_calls_cannot_be_expected_of_an_agent_that_shows_none():
    with pytest.raises(BadInput, match="cannot see this agent's calls"):
        talk(Agent("completed"), task=HELLO | {"expect_calls": [{"tool": "refund", "times": 0}]})


def test_a_card_whose_url_has_no_scheme_is_the_agents_error():
    [record], _ = talk(Agent("completed", named="localhost:9999/rpc"))
    assert (record.outcome, record.reason[:21]) == ("errored", "the agent card has no")
