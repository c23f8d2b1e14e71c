import asyncio
import json
import re
from contextlib import contextmanager

import pytest
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.targets.tools.mcp_toolbox import names_for
from tests.harness import free_port, serving
from tests.targets.bench import perform

REFUND = {"turns": [{"call": "refund", "args": {"order": 7}}]}
RETRY = {"retry": {"backoff": "1ms"}}


class Server:
    """An MCP server of both eras. `trouble` gives each method's first few replies."""

    def __init__(self, tools=("refund",), stateless=True, **trouble):
        self.tools, self.stateless, self.trouble = tools, stateless, trouble
        self.ledger = []

    def asked(self, method):
        return [(body, headers) for name, body, headers in self.ledger if name == method]

    async def handle(self, request):
        body = await request.json() if request.method == "POST" else {}
        method = body.get("method", request.method).rpartition("/")[2]
        self.ledger.append((method, body, request.headers))
        results = {
            "discover": {"supportedVersions": ["2026-07-28"]},
            "initialize": {"protocolVersion": "2025-06-18"},
            "list": {"tools": [{"name": name, "inputSchema": {}} for name in self.tools]},
            "call": {"content": [{"type": "text", "text": "refunded 100 euros"}]},
        }
        twist = self.trouble[method].pop(0) if self.trouble.get(method) else None
        if isinstance(twist, float):
            await asyncio.sleep(twist)
        if isinstance(twist, int):
            return web.Response(status=twist)
        if method == "discover" and not self.stateless:
            return web.json_response({"error": {"code": -32600}}, status=400)
        if method not in results:
            return web.Response(status=202)
        result = twist if isinstance(twist, dict) else results[method]
        headers = {"mcp-session-id": str(len(self.ledger))} if method == "initialize" else {}
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": result}
        return web.json_response(reply, headers=headers)


def direct(server, task=REFUND, target=None, **more):
    with serving(server.handle) as url:
        return perform({"kind": "mcp", "url": url} | (target or {}), task, **more)


def test_tasks_that_start_together_probe_and_list_once():
    server = Server(discover=[0.1])
    records, calls = direct(server, count=8, at_once=True)
    assert {record.outcome for record in records} == {"succeeded"}
    assert [len(server.asked(name)) for name in ("discover", "list", "call")] == [1, 1, 8]
    assert [(call.dependency, call.tool) for call in calls] == [("tools", "refund")] * 8
    body, headers = server.asked("call")[0]
    assert body["params"]["_meta"]["traceparent"] == headers["traceparent"]


@pytest.mark.parametrize("status", [503, 429, 401, 404])
def test_one_failed_probe_does_not_change_the_era(status):
    server = Server(discover=[status])
    records, _ = direct(server, count=2)
    assert records[1].outcome == "succeeded"
    assert not server.asked("initialize")


def test_each_task_has_a_session_and_deletes_it_even_after_its_deadline():
    server = Server(stateless=False, call=[5.0])
    records, _ = direct(server, count=2, deadline="700ms")
    assert [record.outcome for record in records] == ["timed_out", "succeeded"]
    used, deleted = ([h["mcp-session-id"] for _, h in server.asked(m)] for m in ("call", "DELETE"))
    assert used == deleted
    assert len(set(used)) == 2
    assert server.asked("call")[0][1]["mcp-protocol-version"] == "2025-06-18"


def test_a_delete_that_hangs_is_given_up_and_is_not_latency(monkeypatch):
    monkeypatch.setattr("loadgen.targets.tools.mcp_toolbox.CLOSE_S", 0.2)
    [first, second], _ = direct(Server(stateless=False, DELETE=[600.0]), count=2)
    assert first.outcome == "succeeded"
    assert second.scheduled_s - first.ended_s >= 0.19


def test_a_retry_is_the_same_call_under_a_new_id():
    server = Server(call=[503])
    faults = [{"dependency": "tools", "tool": "refund", "kind": "lost_reply", "step": 2}]
    [record], calls = direct(server, target=RETRY | {"writes": ["refund"]}, faults=faults)
    assert record.outcome == "succeeded"
    assert [call.committed for call in calls] == [None, True, True]
    assert len({(call.call, call.key) for call in calls}) == 1
    assert len({body["id"] for body, _ in server.asked("call")}) == 3


def test_is_error_may_have_committed_and_is_not_retried():
    server = Server(call=[{"isError": True, "content": []}])
    [record], [call] = direct(server, target=RETRY | {"writes": ["refund"]})
    assert (record.outcome, call.committed) == ("errored", None)


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ({"kind": "malformed"}, "errored"),
        ({"kind": "truncate", "clean": True}, "errored"),
        ({"kind": "partial"}, "wrong"),
        ({"kind": "inject_text"}, "wrong"),
        ({"kind": "corrupt"}, "wrong"),
    ],
)
def test_a_rewritten_result_fails_the_task_though_the_write_took_effect(fault, outcome):
    task = {"turns": [REFUND["turns"][0] | {"expect": [{"equals": "refunded 100 euros"}]}]}
    faults = [{"dependency": "tools"} | fault]
    records, calls = direct(Server(), task, {"writes": ["refund"]}, faults=faults, count=6)
    assert {record.outcome for record in records} == {outcome}
    assert {(call.fault, call.committed) for call in calls} == {(fault["kind"], True)}


def test_a_misspelt_write_is_no_silent_pass():
    [record], _ = direct(Server(), target={"writes": ["refnd"]})
    assert record.outcome == "errored"
    assert 'did you mean "refund"?' in record.detail


def test_a_server_that_is_down_fails_the_task_and_names_the_step():
    [record], _ = perform({"kind": "mcp", "url": f"http://127.0.0.1:{free_port()}"}, REFUND)
    assert (record.outcome, record.reason[:30]) == ("errored", "tools: server/discover failed,")


def behind_gateway(url):
    dependency = {"kind": "mcp", "listen": url.rpartition(":")[2], "upstream": "http://127.0.0.1:1"}
    return {"dependencies": {"orders": dependency}}


def test_calls_that_the_gateway_records_are_not_recorded_here():
    with serving(Server().handle) as url:
        [record], calls = perform({"kind": "mcp", "url": url}, REFUND, **behind_gateway(url))
    assert (record.outcome, calls) == ("succeeded", [])


def test_writes_are_seen_only_where_they_are_recorded():
    url = "http://127.0.0.1:9102"
    profile = {
        "target": {"kind": "mcp", "url": url, "writes": ["refund"]},
        "tasks": [{"name": "t"} | REFUND],
        "stages": [{"name": "s", "users": 1, "tasks": 1}],
    }
    assert load(Source("p.yaml", json.dumps(profile), ".")).profile.sees_writes
    with pytest.raises(BadInput, match='the gateway records calls to "refund"; give it `writes'):
        load(Source("p.yaml", json.dumps(profile | behind_gateway(url)), "."))


@contextmanager
def model_calling(*steps):
    """A model that calls these tools, step by step. Gives its target and its requests."""
    requests = []

    async def handle(request):
        requests.append(await request.json())
        names = steps[len(requests) - 1] if len(requests) <= len(steps) else ()
        calls = [{"id": n, "function": {"name": n, "arguments": "{}"}} for n in names]
        message = {"role": "assistant", "content": "done", "tool_calls": calls}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    with serving(handle) as url:
        yield {"kind": "openai", "url": url, "model": "m", "stream": False}, requests


def test_a_model_is_offered_the_tools_of_every_server():
    shop, bank = Server(["find", "orders.get"], False), Server(["find", "pay", "secret"])
    with (
        serving(shop.handle) as shop_url,
        serving(bank.handle) as bank_url,
        model_calling(["shop_find", "orders_get", "bank_find", "secret"]) as (target, requests),
    ):
        servers = {"shop": {"url": shop_url}, "bank": {"url": bank_url, "only": ["find", "pay"]}}
        task = {"turns": [{"say": "go"}, {"call": "orders.get"}]}
        [record], calls = perform(target | {"mcp": servers}, task)
    assert record.outcome == "succeeded"
    offered = [tool["function"]["name"] for tool in requests[0]["tools"]]
    assert offered == ["shop_find", "orders_get", "bank_find", "pay"]
    made = sorted((call.dependency, call.tool) for call in calls if call.tool)
    assert made == [("bank", "find"), ("shop", "find"), *[("shop", "orders.get")] * 2]
    assert (len(shop.asked("initialize")), len(shop.asked("DELETE"))) == (1, 1)
    assert len(bank.asked("call")) == 1


def test_a_forgotten_session_fails_one_call_and_the_next_has_a_new_one():
    server = Server(stateless=False, call=[404])
    with serving(server.handle) as url, model_calling(["refund"], ["refund"]) as (target, _):
        _, calls = perform(target | {"mcp": {"shop": {"url": url}}}, {"turns": [{"say": "go"}]})
    assert [call.error for call in calls if call.tool] == ["HTTP 404", None]
    assert len(server.asked("initialize")) == 2


def test_every_tool_gets_a_name_of_its_own_that_model_apis_accept():
    tools = ["a.b", "a/b", "a_b", "own", "s_own", "é", "x" * 70, "x" * 71]
    places = [("s", tool) for tool in tools] + [("t", "a.b")]
    names = names_for(places, ["own"])
    assert list(names.values()) == places
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    assert "own" not in names
    assert (names["a_b"], names["s_own"]) == (("s", "a_b"), ("s", "s_own"))


def test_a_version_that_is_no_header_value_is_the_servers_error():
    server = Server(stateless=False, initialize=[{"protocolVersion": "2025-06-18\r\nx-own: 1"}])
    [record], _ = direct(server)
    assert (record.outcome, "is not valid" in record.detail) == ("errored", True)
