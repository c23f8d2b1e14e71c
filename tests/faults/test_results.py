"""What content faults make of an MCP tool's result."""

import json

import pytest
from hypothesis import given

from loadgen.wire.mcp.reader import McpReader
from tests.faults.test_rewrites import EDITS, JSON, ORDER, SSE, altered, seeded, seeds, values
from tests.wire.reading import encoded, event, read

NOTICE = event({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}})
both_ways = pytest.mark.parametrize("content_type", [JSON, SSE])


def result(*texts, **fields):
    content = [{"type": "text", "text": text} for text in texts]
    return {"content": content, "resultType": "complete", **fields}


def body(content_type, result, number=7):
    message = {"jsonrpc": "2.0", "id": number, "result": result}
    return encoded(message) if content_type == JSON else NOTICE + event(message) + b": ping\n\n"


def message_in(body):
    return json.loads(body.removeprefix(NOTICE).removeprefix(b"data: ").split(b"\n")[0])


def wrapped(value, *texts):
    return result(*texts, structuredContent={"result": value})


@both_ways
@pytest.mark.parametrize(
    ("kind", "good", "expected"),
    [
        ("corrupt", result("It is 42"), result("It is 41")),
        ("corrupt", wrapped("It is 42", "It is 42"), wrapped("It is 41", "It is 41")),
        ("corrupt", wrapped(1, "1"), wrapped(2, "2")),
        ("corrupt", wrapped('{"n": 1}', '{"n": 1}'), wrapped('{"n":2}', '{"n":2}')),
        ("corrupt", wrapped(1, '{"result": 1}'), wrapped(2, '{"result":2}')),
        ("partial", wrapped(["a", "b"], "a", "b"), wrapped(["a"], "a")),
    ],
)
def test_an_edit_alters_what_the_tool_said_and_nothing_else(content_type, kind, good, expected):
    changed = altered(kind, body(content_type, good), content_type)
    assert message_in(changed) == {"jsonrpc": "2.0", "id": 7, "result": expected}


@pytest.mark.parametrize("kind", EDITS)
@seeded
@given(values, seeds)
def test_text_and_structured_content_still_agree(kind, value, seed):
    good = ORDER | {"more": value}
    sent = body(JSON, result(json.dumps(good), structuredContent=good))
    changed = message_in(altered(kind, sent, seed=seed))["result"]
    assert json.loads(changed["content"][0]["text"]) == changed["structuredContent"] != good


@both_ways
def test_a_stale_result_comes_under_the_new_id_and_only_if_it_differs(content_type):
    new = body(content_type, result("new"))
    old, same = ((body(SSE, result(text), number=1), SSE) for text in ("old", "new"))
    changed = message_in(altered("stale", new, content_type, earlier=old))
    assert (changed["id"], changed["result"]) == (7, result("old"))
    assert altered("stale", new, content_type, earlier=same) is None


@both_ways
@pytest.mark.parametrize("kind", ["truncate", "malformed"])
def test_a_broken_reply_never_holds_the_result(content_type, kind):
    broken = altered(kind, body(content_type, result("x")), content_type)
    assert read(McpReader(), [broken], content_type).error
