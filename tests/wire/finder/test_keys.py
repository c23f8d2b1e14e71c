"""The keys that are found must make the real reader give the answer that the reply holds."""

import json

import pytest

from loadgen.wire.agents.http import AgentReader
from loadgen.wire.finder.keys import SampleReply, find_keys

SAID, ANSWER = "Where is my order?", "It has shipped."
ID = "3f2b8c1e-7a44-4c0b-9d55-0a1b2c3d4e5f"
PIECES = ["It", " has", " shipped."]
SO_FAR = ["It", "It has", ANSWER]
USAGE = {"prompt_tokens": 7, "completion_tokens": 3}


def sse(*events):
    named = [each if isinstance(each, tuple) else (None, each) for each in events]
    text = "".join(
        (f"event: {name}\n" if name else "")
        + f"data: {data if data == '[DONE]' else json.dumps(data)}\n\n"
        for name, data in named
    )
    return text.encode(), "text/event-stream"


def lines(*events):
    return "".join(json.dumps(each) + "\n" for each in events).encode(), "application/json"


def whole(value):
    return json.dumps(value).encode(), "application/json"


def read(body, content_type, keys):
    reader = AgentReader(
        *(keys.get(key) for key in ("answer", "error", "done", "input_tokens", "output_tokens")),
        cumulative=keys.get("cumulative", False),
        sum_tokens=keys.get("tokens") == "sum",
    )
    reader.start(200, content_type)
    reader.feed(body, 1.0)
    return reader.finish()


def keys_of(body, content_type):
    return find_keys(SampleReply.of_body(body, content_type), SAID)


WHOLE = {
    "echo first": {"message": SAID, "id": ID, "bot says": ANSWER},
    "reworded echo": {"input": f"User: {SAID}", "output": ANSWER},
    "receipt": {"message": "Success", "data": {"text": ANSWER, "session_id": "a b c"}},
    "history": {
        "messages": [{"type": "human", "content": SAID}, {"type": "ai", "content": ANSWER}]
    },
    "reasoning": {"choices": [{"message": {"reasoning_content": "Let me see", "content": ANSWER}}]},
    "sources": {"sources": [{"text": "A long page about orders"}], "result": ANSWER},
    "list": [{"output": ANSWER}],
    "bare string": ANSWER,
}
STREAMS = {
    "openai": sse(
        *({"id": ID, "choices": [{"delta": {"content": piece}}]} for piece in PIECES), "[DONE]"
    ),
    "agno": sse(
        {"event": "RunStarted", "model": "a model"},
        {"event": "ToolCallCompleted", "content": "lookup() took 1 s"},
        *({"event": "RunContent", "content": piece} for piece in PIECES),
        {"event": "RunCompleted", "content": ANSWER},
    ),
    "thinks first": sse(
        *({"type": "reasoning", "delta": word} for word in ("Let", " me", " see", " now")),
        *({"type": "text", "delta": piece} for piece in PIECES),
        {"type": "finish"},
    ),
    "named, and whole again": sse(
        *(("token", {"text": piece}) for piece in PIECES), ("end", {"text": ANSWER})
    ),
    "cumulative": sse(*({"text": text, "is_final": text == ANSWER} for text in SO_FAR)),
    "quoted text": sse(*PIECES, "[DONE]"),
    "n8n": lines(
        {"type": "begin", "metadata": {"nodeName": "AI Agent"}},
        *({"type": "item", "content": p, "metadata": {"nodeName": "AI Agent"}} for p in PIECES),
        {"type": "end"},
    ),
    "ollama": lines(*({"response": p, "done": False} for p in PIECES), {"done": True}),
}


@pytest.mark.parametrize("name", WHOLE)
def test_the_answer_of_a_whole_reply(name):
    sample = whole(WHOLE[name])
    assert read(*sample, keys_of(*sample)).text == ANSWER


@pytest.mark.parametrize("name", STREAMS)
def test_the_answer_of_a_stream_and_its_end(name):
    body, content_type = STREAMS[name]
    keys = keys_of(body, content_type)
    reply = read(body, content_type, keys)
    assert (reply.text, reply.failure) == (ANSWER, None)
    assert reply.deltas >= len(PIECES)
    separator = b"\n\n" if "event-stream" in content_type else b"\n"
    cut = body.removesuffix(separator).rpartition(separator)[0] + separator
    assert read(cut, content_type, keys).failure.kind == "ended_early"


@pytest.mark.parametrize(
    "value",
    [
        {"reply": SAID},
        {"response": ID, "status": "all is well"},
        {"result": "job_8f3a", "message": "queued"},
        {"messages": [{"role": "user", "content": "Where is my order, please?"}]},
        {"error": {"message": "The model is down"}},
        {"token": "abcdef"},
    ],
)
def test_an_echo_an_id_or_an_error_is_no_answer(value):
    assert "answer" not in keys_of(*whole(value))


def test_token_counts_are_read_where_they_are_plain():
    for sample in (
        whole({"reply": ANSWER, "usage": USAGE}),
        sse({"text": "It has"}, {"text": " shipped."}, {"usage": USAGE}),
    ):
        usage = read(*sample, keys_of(*sample)).usage
        assert (usage.input, usage.output) == (7, 3)
    unclear = sse({"text": "It has", "usage": USAGE}, {"text": " shipped.", "usage": USAGE})
    assert "output_tokens" not in keys_of(*unclear)
