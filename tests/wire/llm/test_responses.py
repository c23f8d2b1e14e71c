"""Replies of the Responses API, as OpenAI and llama.cpp send them."""

import pytest

from loadgen.faults import completions
from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm import responses
from loadgen.wire.llm.responses import ResponsesReader
from tests.wire.reading import JSON, encoded, event, read, read_every_way

THOUGHT = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}
SAID = {"type": "message", "content": [{"type": "output_text", "text": "é\u2028!"}]}
CALL = {"type": "function_call", "id": "fc", "call_id": "c", "name": "f", "arguments": '{"a":1}'}
USAGE = {"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 6}}


def sent(kind, **fields):
    return b"event: response.%b\n" % kind.encode() + event({"type": f"response.{kind}", **fields})


def ended(status="completed", **fields):
    return sent(status, response={"status": status, **fields})


TEXT = sent("created") + sent("output_text.delta", delta="é\u2028")
TEXT += sent("output_text.delta", delta="!")


@pytest.mark.parametrize(
    "body",
    [
        TEXT + ended(output=[SAID]),
        TEXT + ended(),
        TEXT + ended() + b"data: [DONE]\n\n",
        TEXT + b": ping\n\n" + sent("new_kind", more=1) + ended(),
        TEXT + ended("incomplete", incomplete_details={"reason": "max_output_tokens"}),
        (TEXT + ended()).replace(b"\n", b"\r\n"),
        sent("refusal.delta", delta="é\u2028!") + ended(),
        event({"type": "response.completed", "response": {"output": [SAID]}}),
    ],
    ids=range(8),
)
def test_a_stream_with_no_indices_gives_its_text_and_a_turn_to_send_back(body):
    reply = read_every_way(ResponsesReader, body)
    assert (reply.error, reply.text, reply.usage) == (None, "é\u2028!", Usage())
    assert [item["type"] for item in responses.sent_back(reply.message)] == ["message"]


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (b"", "ended before response.completed"),
        (b"data: [DONE]\n\n", "ended before response.completed"),
        (sent("output_item.done", item=SAID), "ended before response.completed"),
        (ended()[:-9], "ended before response.completed"),
        (ended("failed", error={"code": "server_error", "message": "broke"}), "broke"),
        (ended("failed"), "its status is failed"),
        (sent("completed", response={"status": "cancelled"}), "its status is cancelled"),
        (ended("incomplete", incomplete_details={"reason": "content_filter"}), "content_filter"),
        (event({"type": "error", "message": "broke"}) + ended(), "broke"),
        (b"event: error\n" + event({"error": {"message": "broke"}}) + ended(), "broke"),
        (b"event: response.output_text.delta\ndata: {\n\n" + ended(), "an event is not"),
        (sent("output_item.added", item=CALL) + ended(), "in the middle of a tool call"),
    ],
    ids=range(12),
)
def test_a_failure_inside_a_200_stream_is_a_failure(ending, error):
    assert error in read_every_way(ResponsesReader, TEXT + ending).error


@pytest.mark.parametrize(
    "fields",
    [{"status": "failed"}, {"status": "queued"}, {"error": {"message": "no"}}, {"object": "list"}],
)
def test_a_failure_inside_a_whole_200_is_a_failure(fields):
    body = encoded({"object": "response", "output": [SAID]} | fields)
    assert read(ResponsesReader(), [body], JSON).error


@pytest.mark.parametrize("output", [[THOUGHT, CALL], []])
def test_reasoning_goes_back_unchanged_with_the_call_that_it_led_to(output):
    body = sent("output_item.done", item=THOUGHT) + sent("output_item.added", item=CALL)
    body += sent("output_item.done", item=CALL) + ended(output=output, usage=USAGE)
    reply = read_every_way(ResponsesReader, body)
    assert (reply.tool_calls, reply.usage) == ([ToolCall("c", "f", '{"a":1}')], Usage(9, 4, 6))
    assert responses.sent_back(reply.message) == [THOUGHT, CALL]


def test_reasoning_is_the_first_token_and_not_the_answer():
    deltas = [("output_text", ""), ("reasoning_summary_text", "hm"), ("output_text", "a")]
    reads = [sent(f"{kind}.delta", delta=delta) for kind, delta in deltas]
    reply = read(ResponsesReader(), [*reads, ended()])
    assert (reply.text, reply.first_token_s, reply.first_answer_s, reply.deltas) == ("a", 1, 2, 2)


ASIDE = {"type": "message", "id": "a", "phase": "commentary", "content": [{"text": "One moment."}]}


@pytest.mark.parametrize("announced", [ASIDE, {"type": "message", "id": "a"}])
def test_commentary_is_sent_back_and_is_not_the_answer(announced):
    aside = sent("output_item.added", item=announced)
    aside += sent("output_text.delta", delta="One moment.") + sent("output_item.done", item=ASIDE)
    reply = read(ResponsesReader(), [aside, TEXT, ended(output=[ASIDE, SAID])])
    assert (reply.text, responses.sent_back(reply.message)) == ("é\u2028!", [ASIDE, SAID])
    assert reply.first_answer_s == (1 if announced is ASIDE else 0)
    assert "is empty" in read(ResponsesReader(), [aside, ended()]).error


def test_a_fault_rewords_the_answer_and_leaves_the_commentary():
    whole = completions.read(ended(output=[ASIDE, SAID]), "text/event-stream")
    reply = read(ResponsesReader(), [whole.rewritten(whole.with_text("other"))])
    assert (reply.text, reply.message["output"][0]) == ("other", ASIDE)
