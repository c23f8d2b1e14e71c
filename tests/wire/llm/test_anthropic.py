"""Replies of the Messages API."""

import pytest

from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm import anthropic
from loadgen.wire.llm.anthropic import MessagesReader
from tests.wire.reading import JSON, encoded, event, read, read_every_way


def sent(kind, **fields):
    return b"event: %b\n" % kind.encode() + event({"type": kind, **fields})


def begin(index, kind, **fields):
    return sent("content_block_start", index=index, content_block={"type": kind, **fields})


def delta(index, kind, **fields):
    return sent("content_block_delta", index=index, delta={"type": f"{kind}_delta", **fields})


COUNTS = {"input_tokens": 3, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
START = sent("message_start", message={"usage": COUNTS | {"output_tokens": 1}})
TEXT = START + begin(0, "text", text="") + sent("ping") + delta(0, "text", text="é\u2028")
REASON = sent("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 7})
STOP = sent("message_stop")


@pytest.mark.parametrize(
    ("ending", "usage"),
    [
        (REASON + STOP, Usage(123, 7, 20, 100)),
        (REASON, Usage(123, 7, 20, 100)),
        (sent("message_delta", usage={"output_tokens": 5}) + REASON + STOP, Usage(123, 7, 20, 100)),
        (REASON + sent("message_delta", usage={"input_tokens": 4}) + STOP, Usage(124, 7, 20, 100)),
        (
            REASON + sent("message_delta", usage={"input_tokens": None}) + STOP,
            Usage(123, 7, 20, 100),
        ),
    ],
    ids=range(5),
)
def test_input_includes_the_cache_and_counts_are_running_totals(ending, usage):
    reply = read_every_way(MessagesReader, TEXT + ending)
    assert (reply.error, reply.text, reply.usage) == (None, "é\u2028", usage)


def test_the_count_at_the_start_is_not_taken_for_the_output():
    assert read(MessagesReader(), [TEXT]).usage == Usage(123, None, 20, 100)


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (b"", "neither a stop reason nor message_stop"),
        (sent("content_block_stop", index=0), "neither a stop reason nor message_stop"),
        (b"data: [DONE]\n\n", "neither a stop reason nor message_stop"),
        (sent("error", error={"message": "Overloaded"}) + REASON + STOP, "Overloaded"),
        (REASON + event({"type": "error", "error": {"message": "Overloaded"}}), "Overloaded"),
        (b"event: content_block_delta\ndata: {\n\n" + STOP, "an event is not"),
        (delta(1, "text", text="lost") + STOP, "before its block began"),
        (TEXT + STOP, "a second message"),
    ],
    ids=range(8),
)
def test_a_failure_inside_a_200_stream_is_a_failure(ending, error):
    assert error in read_every_way(MessagesReader, TEXT + ending).error


@pytest.mark.parametrize("value", [{"type": "error", "error": {"message": "no"}}, {"content": []}])
def test_a_failure_inside_a_whole_200_is_a_failure(value):
    assert read(MessagesReader(), [encoded(value)], JSON).error


def test_thoughts_and_signatures_go_back_unchanged():
    reads = [
        START + begin(0, "thinking", thinking="", signature=""),
        delta(0, "thinking", thinking="h") + delta(0, "thinking", thinking="m"),
        delta(0, "signature", signature="sig") + begin(1, "redacted_thinking", data="x"),
        begin(2, "text", text="") + begin(3, "tool_use", id="a", name="f", input={}),
        delta(3, "input_json", partial_json='{"n"') + delta(3, "input_json", partial_json=": 1}"),
        begin(4, "tool_use", id="b", name="g", input={}) + delta(4, "input_json", partial_json=""),
        REASON.replace(b"end_turn", b"tool_use") + STOP,
    ]
    timed = read(MessagesReader(), reads)
    assert timed.error is None
    assert (timed.first_token_s, timed.first_answer_s) == (1, None)
    reply = read_every_way(MessagesReader, b"".join(reads))
    assert reply.tool_calls == [ToolCall("a", "f", '{"n": 1}'), ToolCall("b", "g", "{}")]
    assert anthropic.sent_back(reply.message)[0]["content"] == [
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}},
        {"type": "tool_use", "id": "b", "name": "g", "input": {}},
    ]


def test_arguments_cut_short_reach_the_tool_as_invalid_and_go_back_as_an_object():
    call = begin(0, "tool_use", id="a", name="f", input={})
    reply = read(MessagesReader(), [START, call, delta(0, "input_json", partial_json='{"n'), STOP])
    assert (reply.tool_calls[0].arguments, reply.message["content"][0]["input"]) == ('{"n', {})


def test_an_empty_turn_is_not_sent_back():
    assert anthropic.sent_back(read(MessagesReader(), [START, STOP]).message) == []


def test_every_kind_of_block_goes_back_as_the_sdk_builds_it():
    blocks = [
        begin(0, "compaction", content=None),
        delta(0, "compaction", content="so far", encrypted_content="sealed"),
        begin(1, "tool_use", id="a", name="f", input={}),
        sent("content_block_stop", index=1, incomplete=True),
        begin(1, "new_kind", note=""),
        delta(1, "new_kind", note="a") + delta(1, "new_kind", note="b"),
        begin(2, "text", text="") + delta(2, "citations", citation={"n": 1}),
        delta(2, "text", text="hi"),
    ]
    reply = read(MessagesReader(), [START, *blocks, REASON, STOP])
    assert (reply.error, reply.tool_calls) == (None, [])
    assert reply.message["content"] == [
        {"type": "compaction", "content": "so far", "encrypted_content": "sealed"},
        {"type": "new_kind", "note": "ab"},
        {"type": "text", "text": "hi", "citations": [{"n": 1}]},
    ]


def test_content_may_come_with_the_start_of_the_message():
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    start = sent("message_start", message={"content": [call], "stop_reason": "tool_use"})
    reply = read(MessagesReader(), [start, STOP])
    assert (reply.error, reply.tool_calls) == (None, [ToolCall("a", "f", "{}")])
