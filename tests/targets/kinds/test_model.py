import asyncio
import json
import time
from itertools import pairwise
from random import Random

import pytest
from aiohttp import web

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.intervals import wilson
from tests.analysis.builders import build_run
from tests.targets.bench import perform

ASK = {"marks": ["order"], "turns": [{"say": "{{ order }}"}]}


def completion(content=None, *calls):
    tool_calls = [
        {
            "id": f"c{n}",
            "type": "function",
            "extra": {"signature": n},
            "function": {"name": name, "arguments": args},
        }
        for n, (name, args) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content} | (
        {"tool_calls": tool_calls} if calls else {}
    )
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return web.json_response(
        {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
    )


class Model:
    """Makes the calls that `plan(order)` gives, then repeats their results."""

    def __init__(self, plan, for_ever=False):
        self.plan, self.for_ever, self.requests = plan, for_ever, []

    async def handle(self, request):
        assert request.path == "/v1/chat/completions"
        self.requests.append(body := await request.json())
        results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
        if results and not self.for_ever:
            return completion(" ".join(results))
        return completion(None, *self.plan(body["messages"][0]["content"]))


def model(url, **more):
    return {"kind": "openai", "url": f"{url}/v1", "model": "m", "stream": False} | more


def lookup(order):
    return [("lookup", json.dumps({"order": order}))]


def test_tool_calls_run_at_once_and_their_results_go_back_in_order(serve):
    both, requests = asyncio.Barrier(2), []

    async def tool(request):
        requests.append((request.method, request.raw_path, await request.text()))
        await both.wait()  # one after the other, they would never get past this
        return web.Response(text=request.method)

    url = serve(tool)
    agent = Model(lambda _: [("get", '{"id": "../a b", "n": 1}'), ("put", '{"id": 7, "to": [1]}')])
    tools = {"get": {"http": f"GET {url}/x/{{id}}"}, "put": {"http": f"PUT {url}/x/{{id}}"}}
    task = {"turns": [{"say": "go", "expect": [{"equals": "GET PUT"}]}]}
    [record], calls = perform(model(serve(agent.handle), tools=tools), task, deadline="10s")
    assert (record.outcome, len(calls)) == ("succeeded", 4)
    assert sorted(requests) == [("GET", "/x/%2E%2E%2Fa%20b?n=1", ""), ("PUT", "/x/7", '{"to":[1]}')]
    _, assistant, *results = agent.requests[1]["messages"]
    assert [call["extra"] for call in assistant["tool_calls"]] == [
        {"signature": 0},
        {"signature": 1},
    ]
    assert [result["tool_call_id"] for result in results] == ["c0", "c1"]


@pytest.mark.parametrize(
    ("limits", "tool", "model_calls"),
    [
        ({"max_steps": 4}, {}, 4),
        ({"token_budget": 250}, {}, 3),
        ({}, {}, 11),
        ({}, {"polls": True}, 20),
    ],
)
def test_a_model_that_never_finishes_has_looped(serve, limits, tool, model_calls):
    agent = Model(lookup, for_ever=True)
    [record], _ = perform(
        model(serve(agent.handle), tools={"lookup": {"stub": {}} | tool}, **limits), ASK
    )
    assert (record.outcome, len(agent.requests)) == ("looped", model_calls)


def test_a_call_that_cannot_be_made_is_told_to_the_model_and_counted_as_failed(serve):
    agent = Model(lambda _: [("nosuch", "{}"), ("lookup", "{oops"), ("lookup", "{}")])
    tools = {"lookup": {"http": "GET http://127.0.0.1:1/{order}"}}
    _, calls = perform(model(serve(agent.handle), tools=tools), ASK)
    assert sorted(call.error for call in calls if not call.model) == ["bad arguments"] * 2 + [
        "no such tool"
    ]
    assert "'order' is missing" in agent.requests[1]["messages"][-1]["content"]


class Failing:
    def __init__(self, status=503, share=1.0, **headers):
        self.status, self.share, self.headers = status, share, headers
        self.random, self.times = Random(1), []

    async def handle(self, request):
        self.times.append(time.monotonic())
        if self.random.random() < self.share:
            return web.json_response({"error": "no"}, status=self.status, headers=self.headers)
        return completion("fine")


@pytest.mark.parametrize(
    ("status", "retry", "attempts"),
    [
        (503, None, 1),
        (503, {"attempts": 4, "backoff": 0}, 4),
        (400, {"attempts": 4}, 1),
        (200, {"backoff": 0}, 3),
    ],
)
def test_nothing_is_retried_unless_the_profile_says_so(serve, status, retry, attempts):
    server = Failing(status)
    [record], calls = perform(
        model(serve(server.handle), **({"retry": retry} if retry else {})), ASK
    )
    assert (record.outcome, len(server.times), len(calls)) == ("errored", attempts, attempts)
    assert {call.call for call in calls} == {1}


@pytest.mark.parametrize(
    ("headers", "least_s"), [({}, [0.05, 0.1, 0.2]), ({"retry-after-ms": "150"}, [0.15, 0.15, 0.2])]
)
def test_waits_double_and_respect_retry_after(serve, headers, least_s):
    server = Failing(429, **headers)
    perform(
        model(serve(server.handle), retry={"attempts": 4, "backoff": "50ms", "jitter": False}), ASK
    )
    assert all(
        b - a >= wait_s for (a, b), wait_s in zip(pairwise(server.times), least_s, strict=True)
    )


def test_a_retry_budget_holds_retries_to_its_ratio(serve):
    server = Failing()
    perform(
        model(serve(server.handle), retry={"attempts": 9, "backoff": 0, "budget": 0.1}), ASK, 101
    )
    assert len(server.times) == 101 + 10 + 10  # first attempts, the reserve, and a tenth of 100


def test_waiting_to_retry_ends_at_the_deadline(serve):
    server = Failing(429, **{"retry-after": "3600"})
    [record], _ = perform(model(serve(server.handle), retry={}), ASK, deadline="0.3s")
    assert (record.outcome, len(server.times)) == ("timed_out", 1)


@pytest.mark.slow
def test_ten_steps_of_three_attempts_failing_with_a_fifth_succeed_as_theory_says():
    tools = {"step": {"stub": {"error_rate": 0.2}}}
    target = model("http://127.0.0.1:1", tools=tools, retry={"attempts": 3, "backoff": 0})
    records, calls = perform(target, {"turns": [{"call": "step", "repeat": 10}]}, count=1000)
    low, high = wilson(sum(record.outcome == "succeeded" for record in records) / 1000, 1000)
    assert low < 0.92282 < high
    assert len(calls) / len({(c.task, c.call) for c in calls}) == pytest.approx(1.24, abs=0.02)


@pytest.mark.parametrize(
    ("idempotent", "outcome", "duplicates"), [(False, "wrong", 1), (True, "succeeded", 0)]
)
def test_a_lost_reply_to_a_write_doubles_it_unless_it_has_a_key(
    serve, idempotent, outcome, duplicates
):
    keys = []

    async def refund(request):
        keys.append(request.headers.get("idempotency-key"))
        return web.json_response({"ok": True})

    tools = {"lookup": {"http": f"POST {serve(refund)}/", "writes": True, "idempotent": idempotent}}
    target = model(serve(Model(lookup).handle), tools=tools, retry={"backoff": 0})
    task = ASK | {
        "expect_calls": [{"tool": "lookup", "args": {"order": "{{ order }}"}, "times": 1}]
    }
    outcomes = Evidence(
        build_run(
            *perform(
                target, task, faults=[{"dependency": "tools", "kind": "lost_reply", "step": 1}]
            )
        )
    ).outcomes
    assert (len(keys), len(set(keys)), keys[0] is not None) == (2, 1, idempotent)
    assert (outcomes.tasks["outcome"][0], outcomes.duplicate_writes) == (outcome, duplicates)


@pytest.mark.parametrize(
    ("fault", "reaches_tool", "error"),
    [
        ({"kind": "latency", "delay": "10ms"}, 1, None),
        ({"kind": "timeout"}, 0, "caller gave up"),
        ({"kind": "status", "status": 429}, 0, "HTTP 429"),
        ({"kind": "reset"}, 0, "the connection broke"),
        ({"kind": "lost_reply"}, 1, "the connection broke"),
        ({"kind": "truncate"}, 1, "the connection broke"),
        ({"kind": "stall"}, 1, "caller gave up"),
        ({"kind": "malformed"}, 1, "malformed reply"),
        ({"kind": "partial"}, 1, None),
        ({"kind": "schema_drift"}, 1, None),
        ({"kind": "corrupt"}, 1, None),
        ({"kind": "inject_text"}, 1, None),
    ],
)
def test_faults_apply_to_the_built_in_loop(serve, fault, reaches_tool, error):
    seen, truth = [], {"status": "on its way", "total": 12.5}

    async def tool(request):
        seen.append(request.path)
        return web.json_response(truth)

    target = model(
        "http://127.0.0.1:1", tools={"lookup": {"http": f"GET {serve(tool)}/"}}, timeout="0.5s"
    )
    task = {"turns": [{"call": "lookup", "expect": [{"equals": truth}]}]}
    [record], [call] = perform(target, task, faults=[{"dependency": "tools"} | fault])
    outcome = "errored" if error else "succeeded" if fault["kind"] == "latency" else "wrong"
    assert (len(seen), call.fault, call.error, record.outcome) == (
        reaches_tool,
        fault["kind"],
        error,
        outcome,
    )
