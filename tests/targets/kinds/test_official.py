"""Our clients against the official servers. What is expected comes from each server's ledger."""

import pytest

from tests.harness import PATIENT, free_port, run
from tests.targets.bench import perform
from tests.targets.kinds import official
from tests.targets.kinds.official import hosting, methods

pytestmark = pytest.mark.slow


def outcomes(records):
    return [(record.outcome, record.detail) for record in records]


def succeeded(count=1):
    return [("succeeded", None)] * count


def hosted(build):
    ledger = []
    with hosting(lambda url: build(url, ledger)) as (url, seen):
        yield url, seen, ledger


def emptied(server):
    server[1].clear()
    server[2].clear()
    return server


@pytest.fixture(scope="module", params=["sse", "json"])
def mcp_server(request):
    yield from hosted(lambda url, ledger: official.mcp_app(ledger, request.param == "json"))


@pytest.fixture(scope="module", params=["1.0", "0.3"])
def a2a_server(request):
    for server in hosted(lambda url, ledger: official.a2a_app(url, ledger, request.param)):
        yield *server, request.param


@pytest.fixture(scope="module")
def agui_server():
    yield from hosted(lambda url, ledger: official.agui_app(ledger))


REFUND = {
    "marks": ["order"],
    "turns": [
        {
            "call": "refund",
            "args": {"order": "{{ order }}"},
            "expect": [{"jmespath": "result[0].refunded", "equals": "{{ order }}"}],
        },
        {"call": "où", "args": {"city": "Zürich "}, "expect": [{"contains": "in Zürich"}]},
    ],
    "expect_calls": [{"tool": "refund", "args": {"order": "{{ order }}"}, "times": 1}],
}


@pytest.mark.parametrize("revision", ["auto", "handshake", "stateless"])
def test_mcp_tools_are_called_in_each_revision(mcp_server, revision):
    url, seen, ledger = emptied(mcp_server)
    target = {"kind": "mcp", "url": f"{url}/mcp", "revision": revision, "writes": ["refund"]}
    records, calls = perform(target, REFUND, count=3, at_once=True)
    assert outcomes(records) == succeeded(3)
    assert sum(call.committed is True for call in calls) == len(ledger) == 3
    asked = methods(seen)
    assert len(calls) == asked.count("tools/call") == 6
    assert (asked.count("server/discover"), asked.count("tools/list")) == (revision == "auto", 1)
    assert asked.count("initialize") == asked.count("DELETE") == 3 * (revision == "handshake")


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
@pytest.mark.parametrize(
    ("tool", "reason"),
    [
        ("crash", "the tool reported an error"),
        ("absent", "the tool reported an error"),
        ("protest", "JSON-RPC error -32603"),
    ],
)
def test_an_mcp_failure_inside_200_is_a_failure(mcp_server, revision, tool, reason):
    target = {"kind": "mcp", "url": f"{mcp_server[0]}/mcp", "revision": revision}
    [record], [call] = perform(target, {"turns": [{"call": tool}]})
    assert (record.outcome, call.status, call.error) == ("errored", 200, reason)


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_every_page_of_tools_is_read(revision):
    with hosting(lambda url: official.paged_mcp_app(["a", "b", "c"])) as (url, seen):
        target = {"kind": "mcp", "url": f"{url}/mcp", "revision": revision, "writes": ["c"]}
        records, _ = perform(target, {"turns": [{"call": "c", "expect": [{"equals": "c"}]}]})
    assert outcomes(records) == succeeded()
    assert methods(seen).count("tools/list") == 3


BOOKING = {
    "marks": ["order"],
    "turns": [
        {"say": "ask", "expect": [{"equals": "draft\nwhich order?"}]},
        {"say": "{{ order }}", "expect": [{"equals": "echo {{ order }}"}]},
        {"say": "direct", "expect": [{"equals": "directly"}]},
    ],
}
SENDS = {
    "1.0": {"auto": "SendStreamingMessage", "wait": "SendMessage", "poll": "GetTask"},
    "0.3": {"auto": "message/stream", "wait": "message/send", "poll": "tasks/get"},
}


@pytest.mark.parametrize("mode", ["auto", "wait", "poll"])
def test_an_a2a_conversation_keeps_its_context_and_resumes_its_task(a2a_server, mode):
    url, seen, ledger, version = emptied(a2a_server)
    target = {"kind": "a2a", "url": url, "mode": mode, "poll": "20ms"}
    records, _ = perform(target, BOOKING, count=2)
    assert outcomes(records) == succeeded(2)
    assert methods(seen).count("GET") == 1
    assert SENDS[version][mode] in methods(seen)
    assert (records[0].turns[0].ttft_ms is not None) == (mode == "auto")
    ask, answer, after, other, *_ = ledger
    assert ask["context"] == answer["context"] == after["context"] != other["context"]
    assert ask["task"] == answer["task"] != after["task"]


@pytest.mark.parametrize("mode", ["stream", "wait", "poll"])
@pytest.mark.parametrize(
    ("text", "reasons"),
    [
        ("fail", ["state is failed"]),
        ("reject", ["state is rejected"]),
        ("auth", ["state is auth_required"]),
        ("raise", ["state is failed", "JSON-RPC error", "error in the stream"]),
    ],
)
def test_an_a2a_failure_inside_200_is_a_failure(a2a_server, mode, text, reasons):
    target = {"kind": "a2a", "url": a2a_server[0], "mode": mode, "poll": "20ms"}
    [record], _ = perform(target, {"turns": [{"say": text}]})
    assert record.outcome == "errored"
    assert any(reason in record.reason for reason in reasons), record.reason


SUPPORT = {
    "marks": ["order"],
    "turns": [
        {
            "say": "refund {{ order }}",
            "expect": [{"jmespath": "refunded", "equals": "{{ order }}"}],
        },
        {"say": "again", "expect": [{"equals": "heard: refund {{ order }} / again"}]},
    ],
    "expect_calls": REFUND["expect_calls"],
}


def test_an_agui_thread_carries_its_history_and_state(agui_server):
    url, seen, ledger = emptied(agui_server)
    target = {"kind": "ag-ui", "url": url, "writes": ["refund"], "body": {"state": {"a": 1}}}
    [record], [call] = perform(target, SUPPORT)
    assert outcomes([record]) == succeeded()
    assert all(turn.ttft_ms for turn in record.turns)
    assert (call.tool, call.committed, call.args) == ("refund", True, record.expected[0].args)
    first, second = (entry["body"] for entry in seen)
    assert first["threadId"] == second["threadId"]
    assert second["state"] == {"a": 1, "refunded": ledger[0]}
    assert "tool" in [message["role"] for message in second["messages"]]


@pytest.mark.parametrize(
    ("text", "outcome", "reason", "errors"),
    [
        ("crash", "errored", "the run failed", []),
        ("approve 7", "errored", "the run's outcome is interrupt", ["stream ended early"]),
        ("flaky 7", "succeeded", None, ["the tool reported an error"]),
    ],
)
def test_an_agui_failure_inside_200_is_a_failure(agui_server, text, outcome, reason, errors):
    [record], calls = perform({"kind": "ag-ui", "url": agui_server[0]}, {"turns": [{"say": text}]})
    assert (record.outcome, record.reason) == (outcome, reason)
    assert [call.error for call in calls] == errors


def loaded(folder, target, task, faults=(), **more):
    stage = {"name": "s", "users": 4, "tasks": 12, "faults": faults}
    profile = {"target": target, "tasks": [{"name": "t"} | task], "stages": [stage]}
    return run(folder, profile | {"generator": PATIENT} | more).summary


def test_a_run_counts_the_duplicate_writes_that_an_mcp_server_saw(tmp_path):
    ledger = []
    with hosting(lambda url: official.mcp_app(ledger, False)) as (url, seen):
        target = {"kind": "mcp", "url": f"{url}/mcp", "revision": "handshake", "writes": ["refund"]}
        fault = {"dependency": "tools", "tool": "refund", "kind": "lost_reply", "step": 1}
        target["retry"] = {"backoff": "1ms"}
        summary = loaded(tmp_path, target, REFUND, [fault | {"probability": 0.5}])
    duplicates = len(ledger) - len(set(ledger))
    assert 0 < summary["duplicate_writes"] == duplicates < 12
    assert summary["tasks"]["succeeded"] == 12 - duplicates
    assert (tmp_path / "out/calls.jsonl").read_text().count('"committed":true') == len(ledger)
    assert summary["dependencies"]["tools"]["attempts"] == methods(seen).count("tools/call")
    assert (methods(seen).count("tools/list"), methods(seen).count("DELETE")) == (1, 12)


def test_a_run_through_the_gateway_counts_each_mcp_call_once(tmp_path):
    ledger, listen = [], f"127.0.0.1:{free_port()}"
    with hosting(lambda url: official.mcp_app(ledger, False)) as (url, seen):
        tools = {"refund": {"writes": True}}
        orders = {"kind": "mcp", "listen": listen, "upstream": url, "tools": tools}
        target = {"kind": "mcp", "url": f"http://{listen}/mcp"}
        summary = loaded(tmp_path, target, REFUND, dependencies={"orders": orders})
    assert summary["tasks"]["succeeded"] == len(ledger) == 12
    attempts = {name: each["attempts"] for name, each in summary["dependencies"].items()}
    assert attempts == {"orders": methods(seen).count("tools/call")}


def test_a_run_loads_an_a2a_agent(tmp_path):
    ledger = []
    with hosting(lambda url: official.a2a_app(url, ledger, "1.0")) as (url, seen):
        summary = loaded(tmp_path, {"kind": "a2a", "url": url}, BOOKING)
    assert summary["tasks"]["succeeded"] == len(ledger) / 3 == 12
    assert summary["ttft_ms"]["p50"] > 0
    assert methods(seen).count("GET") == 1


def test_a_run_loads_an_agui_agent(tmp_path, agui_server):
    url, _, ledger = emptied(agui_server)
    summary = loaded(tmp_path, {"kind": "ag-ui", "url": url, "writes": ["refund"]}, SUPPORT)
    assert summary["tasks"]["succeeded"] == summary["dependencies"]["tools"]["calls"] == 12
    assert len(ledger) == 12
