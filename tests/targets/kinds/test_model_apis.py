"""The built-in loop speaks each model API."""

import anyio
import pytest
from aiohttp import web

from loadgen.records import Outcome
from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm.apis import APIS
from tests.sandbox.rig import sandbox
from tests.targets.bench import perform

ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TASK = {
    "marks": ["order"],
    "turns": [
        {"say": "Look up {{ order }}.", "expect": [{"contains": "{{ order }} shipped"}]},
        {"say": "Which order was that?", "expect": [{"contains": "{{ order }}"}]},
    ],
}
HELLO = {"turns": [{"say": "hi"}]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def target(kind, url, **more):
    lookup = {"parameters": ORDER, "stub": {"reply": "{{ order }} shipped"}}
    base = url if kind == "anthropic" else f"{url}/v1"
    return {"kind": kind, "url": base, "model": "m", "tools": {"lookup": lookup}} | more


@pytest.mark.anyio
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("kind", APIS)
async def test_a_tool_loop_succeeds_against_the_sandbox_unless_its_reply_is_cut(kind, stream):
    cut = [{"dependency": "model", "kind": "truncate", "clean": True, "step": 2}]
    async with sandbox() as (at, _):
        model = target(kind, at.model, stream=stream, system="Be brief.")
        [task], calls = await anyio.to_thread.run_sync(perform, model, TASK)
        [hit], _ = await anyio.to_thread.run_sync(perform, model, TASK, 1, cut)
    assert task.outcome == Outcome.SUCCEEDED
    assert [call.tool for call in calls][:3] == [None, "lookup", None]
    assert all(call.input_tokens and call.output_tokens for call in calls if call.model)
    assert hit.outcome == (Outcome.ERRORED if stream else Outcome.WRONG)


@pytest.mark.parametrize("kind", APIS)
def test_an_error_inside_a_200_fails_the_task(serve, kind):
    async def handle(request):
        stream = APIS[kind].server.stream("m", ["fine"], [], None)
        error = b"data: %b\n\n" % APIS[kind].server.error(529, "Overloaded")
        body = stream.opening + stream.tokens[0] + error + stream.closing
        return web.Response(body=body, content_type="text/event-stream")

    [task], [call] = perform(target(kind, serve(handle)), HELLO)
    assert (task.outcome, call.status, call.failure) == (Outcome.ERRORED, 200, "reported")


def test_anthropic_gets_its_key_a_limit_and_all_results_in_one_turn(serve):
    seen = []

    async def handle(request):
        seen.append((request.path, request.headers, await request.json()))
        calls = [ToolCall("a", "lookup", '{"order": "7"}'), ToolCall("b", "absent", "{}")]
        body = APIS["anthropic"].server.completion(
            "m", "", calls if len(seen) == 1 else [], Usage()
        )
        return web.Response(body=body, content_type="application/json")

    perform(target("anthropic", serve(handle), api_key="key", system="Be brief."), HELLO)
    path, headers, body = seen[1]
    assert (path, body["max_tokens"], body["system"]) == ("/v1/messages", 4096, "Be brief.")
    assert (headers["x-api-key"], headers["authorization"]) == ("key", "Bearer key")
    assert "anthropic-version" in headers
    assert [turn["role"] for turn in body["messages"]] == ["user", "assistant", "user"]
    results = body["messages"][2]["content"]
    assert [(r["tool_use_id"], r["is_error"]) for r in results] == [("a", False), ("b", True)]


@pytest.mark.parametrize(
    ("reasons", "outcome"),
    [
        (["pause_turn", "compaction", "end_turn"], "succeeded"),
        (["pause_turn"] * 3, "looped"),
        (["refusal"], "errored"),
    ],
)
def test_a_pause_is_continued_and_a_refused_call_is_not_run(serve, reasons, outcome):
    sent, turns = [], []

    async def handle(request):
        sent[:] = (await request.json())["messages"][1:]
        reason = reasons[len(turns)]
        content = [{"type": "text", "text": reason}]
        if reason == "refusal":
            content.append({"type": "tool_use", "id": "a", "name": "lookup", "input": {}})
        turns.append({"role": "assistant", "content": content})
        return web.json_response(turns[-1] | {"type": "message", "stop_reason": reason})

    task = {"turns": [{"say": "hi", "expect": [{"equals": "end_turn"}]}]}
    [record], calls = perform(target("anthropic", serve(handle), max_steps=3), task)
    assert (record.outcome, sent) == (outcome, turns[:-1])
    assert [call.tool for call in calls] == [None] * len(reasons)


@pytest.mark.parametrize(
    ("status", "advice", "attempts"), [(503, "false", 1), (400, "true", 3), (400, "maybe", 1)]
)
def test_a_server_may_say_whether_to_retry(serve, status, advice, attempts):
    async def handle(request):
        return web.Response(status=status, headers={"x-should-retry": advice})

    _, calls = perform(target("openai", serve(handle), retry={"backoff": "1ms"}), HELLO)
    assert len(calls) == attempts


def test_azure_gets_its_version_and_a_key_that_stays_secret(serve, monkeypatch):
    seen = []

    async def handle(request):
        seen.append(
            (request.path_qs, request.headers["api-key"], "authorization" in request.headers)
        )
        return web.Response(status=401, text=f"{request.headers['api-key']} is wrong")

    monkeypatch.setenv("AZURE_KEY", "0123456789abcdef")
    url = f"{serve(handle)}/openai/deployments/d?api-version=1"
    azure = {"kind": "openai", "url": url, "model": "d", "headers": {"api-key": "${AZURE_KEY}"}}
    [record], _ = perform(azure, HELLO)
    path = "/openai/deployments/d/chat/completions?api-version=1"
    assert seen == [(path, "0123456789abcdef", False)]
    assert "is wrong" in record.detail and "0123456789abcdef" not in record.detail
