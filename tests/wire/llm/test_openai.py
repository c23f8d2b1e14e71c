import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.wire.core.reply import Progress, ToolCall, Usage
from loadgen.wire.llm.openai import ChatReader
from tests.wire.reading import JSON, SSE, encoded, event, read, read_every_way

DONE = b"data: [DONE]\n\n"


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def call(id=None, name=None, arguments=None, **fields):
    return delta(
        tool_calls=[{"id": id, "function": {"name": name, "arguments": arguments}, **fields}]
    )


def usage(prompt, completion):
    return event({"usage": {"prompt_tokens": prompt, "completion_tokens": completion}})


def stream(*events):
    return read_every_way(ChatReader, b"".join(events))


HI, STOP = delta(content="hi"), delta("stop")


def test_a_role_or_a_chunk_without_choices_is_not_a_token():
    opening = [delta(role="assistant", content=None), delta(content=""), event({"choices": []})]
    events = [*opening, event({"choices": None}), event({}), HI, HI, STOP, DONE]
    reply = read(ChatReader(), events)
    assert (reply.first_token_s, reply.last_token_s, reply.ended_s, reply.deltas) == (5, 6, 8, 2)
    assert stream(*events).message == {"role": "assistant", "content": "hihi"}


@pytest.mark.parametrize(
    "thought",
    [{"reasoning": "hm"}, {"reasoning_content": "hm"}, {"content": [{"thinking": "hm"}]}],
)
def test_reasoning_ends_ttft_and_the_answer_is_timed_apart(thought):
    events = [delta(role="assistant"), delta(**thought), HI, DONE]
    reply = read(ChatReader(), events)
    assert (reply.first_token_s, reply.first_answer_s) == (1, 2)
    assert stream(*events).text == "hi"


def test_a_tool_call_ends_ttft():
    reply = read(ChatReader(), [delta(tool_calls=[]), call("a", "f", "{}"), DONE])
    assert (reply.first_token_s, reply.first_answer_s) == (1, None)


@pytest.mark.parametrize("newline", [b"\n", b"\r", b"\r\n"])
@pytest.mark.parametrize("content_type", [SSE, "", "text/plain", "application/octet-stream"])
def test_framing_does_not_change_the_reply(newline, content_type):
    text = "é\u2028🙂\x85"
    pings = b": hello\n\nevent: ping\ndata: ping\n\ndata:\n\n"
    body = pings + delta(content=text).replace(b"data: ", b"data:") + pings + HI + DONE
    reply = read_every_way(ChatReader, body.replace(b"\n", newline), content_type)
    assert (reply.text, reply.error, reply.deltas) == (text + "hi", None, 2)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([HI, STOP], Usage()),
        ([usage(7, 1), HI, STOP], Usage(7, 1)),
        ([HI, usage(7, 1), HI, usage(7, 2), STOP, usage(7, 2)], Usage(7, 2)),
        ([HI, usage(7, 2), event({"usage": None}), usage(None, None)], Usage(7, 2)),
        ([HI, usage(-1, "many")], Usage()),
        ([HI, event({"usage": {"prompt_tokens_details": {"cached_tokens": 4}}})], Usage(cached=4)),
    ],
)
def test_the_last_usage_is_kept_and_none_is_invented(events, expected):
    assert stream(*events, DONE).usage == expected


@pytest.mark.parametrize(
    "failure",
    [
        event({"error": {"message": "overloaded"}}),
        event({"error": "overloaded"}),
        event({"object": "error", "message": "overloaded"}),
        event({"choices": [{"finish_reason": "error", "error": {"message": "overloaded"}}]}),
        b"event: error\ndata: overloaded\n\n",
        STOP + event({"error": {"message": "overloaded"}}),
    ],
)
def test_an_error_inside_a_200_is_an_error_though_done_follows(failure):
    assert stream(HI, failure, DONE).error == "error in the stream: overloaded"


@pytest.mark.parametrize("ending", [STOP, DONE, b"data: [DONE]", STOP + b'data: {"usa'])
def test_either_a_finish_reason_or_done_completes_a_stream(ending):
    assert stream(HI, ending).error is None


@pytest.mark.parametrize(
    "body", [b"", HI, HI + delta(""), HI + STOP[:-5], DONE, HI + b"data: {oops\n\n" + DONE]
)
def test_a_stream_that_is_incomplete_or_garbled_is_an_error(body):
    assert stream(body).error


def test_a_stream_of_another_api_is_not_an_empty_answer():
    legacy = event({"choices": [{"text": "hi", "finish_reason": "stop"}]})
    assert "not a chat completion" in stream(legacy, DONE).error


def test_progress_follows_the_stream_and_later_pings_do_not_lengthen_it():
    reader = ChatReader()
    reader.start(200, SSE)
    seen = []
    for at_s, data in enumerate([HI, STOP, b": ping\n\n"]):
        reader.feed(data, at_s)
        seen.append(reader.progress)
    assert seen == [Progress.OPEN, Progress.FINISHED, Progress.FINISHED]
    assert reader.finish().ended_s == 1


def test_only_the_first_choice_is_read():
    other = event({"choices": [{"index": 1, "delta": {"content": "no"}, "finish_reason": "stop"}]})
    assert stream(HI, other, DONE).text == "hi"


@pytest.mark.parametrize("index", [{}, {"index": 0}, {"index": None}])
def test_a_new_id_starts_a_new_call(index):
    reply = stream(
        call("a", "f", '{"x"', **index),
        call(None, None, ":1}", **index),
        call("b", "g", "", **index),
        call("b", "g", "{}", **index),
        call("a", "f", '{"x":1}', **index),
        DONE,
    )
    first = ToolCall("a", "f", '{"x":1}')
    assert reply.tool_calls == [first, ToolCall("b", "g", "{}"), first]


def test_interleaved_calls_are_told_apart_by_index_though_they_share_an_id():
    openings = call("a", "f", "{", index=0) + call("a", "g", "[", index=1)
    reply = stream(openings, call(arguments="}", index=0), call(arguments="]", index=1), DONE)
    assert reply.tool_calls == [ToolCall("a", "f", "{}"), ToolCall("a", "g", "[]")]


def test_a_repeated_name_starts_a_call_only_if_arguments_follow():
    assert len(stream(call("a", "f", "{}"), call("a", "f", ""), DONE).tool_calls) == 1
    calls = stream(call("", "f", "{}"), call("", "f", "{}"), DONE).tool_calls
    assert len({each.id for each in calls}) == 2


def test_provider_fields_on_a_call_are_sent_back_unchanged():
    extra = {"extra_content": {"google": {"thought_signature": "sig"}}}
    sent = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, **extra}
    expected = {"role": "assistant", "content": None, "tool_calls": [sent]}
    streamed = stream(call("a", "f", "{", index=0, **extra), call(arguments="}", index=0), DONE)
    whole = read(ChatReader(), [encoded({"choices": [{"message": expected}]})], JSON)
    assert streamed.message == whole.message == expected


@pytest.mark.parametrize("content_type", [JSON, "", "text/plain"])
def test_a_whole_reply_has_no_token_times(content_type):
    body = {"choices": [{"message": {"content": "hi", "tool_calls": None}}], "usage": None}
    reply = read_every_way(ChatReader, encoded(body), content_type)
    assert (reply.text, reply.error, reply.data) == ("hi", None, body)
    assert (reply.first_token_s, reply.first_answer_s, reply.last_token_s) == (None, None, None)


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"{}", b'{"choices": [{"text": "x"}]}'])
def test_a_200_that_is_not_a_completion_is_an_error(body):
    assert "not a chat completion" in read(ChatReader(), [body], JSON).error


@pytest.mark.parametrize("content_type", [JSON, SSE])
def test_an_error_body_in_a_200_shows_its_message(content_type):
    assert "quota" in read(ChatReader(), [b'{"error": {"message": "quota"}}'], content_type).error


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error": {"message": "busy"}}', "busy"),
        (b'{"detail": "busy"}', "busy"),
        (b'{"error": "Service Unavailable", "message": "busy"}', "busy"),
        (b"busy\n", "busy"),
        (b"", "Service Unavailable"),
        (b"x" * 3000, "x" * 3000),
    ],
    ids=range(6),
)
def test_a_failing_status_gives_the_servers_message(body, message):
    assert read(ChatReader(), [body], SSE, 503).error == f"HTTP 503: {message}"


KEYS = st.sampled_from(["id", "index", "function", "name", "arguments", "text", "message", "error"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "a", "{}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(VALUES, st.binary(max_size=20))
def test_no_reply_makes_the_reader_raise(value, junk):
    for fields in ({"content": value}, {"tool_calls": [value, value]}, {"reasoning": value}):
        read(ChatReader(), [delta(**fields), event({"usage": value}), junk, DONE])
        read(ChatReader(), [encoded({"choices": [{"message": fields}]})], JSON)
    read(ChatReader(), [event({"error": value})])
    read(ChatReader(), [b'data: {"error": "%b"}\n\n' % junk], "")


@pytest.mark.parametrize(
    "odd",
    [
        {"choices": [{"delta": {"content": "x"}, "finish_reason": "error"}]},
        {"choices": [{"delta": {"content": "x"}, "index": 1}]},
        {"choices": [{"delta": {"content": "x"}}, {"delta": {"content": "y"}}]},
        {"choices": [{"delta": {"content": "x", "tool_calls": [{"function": {"name": "f"}}]}}]},
        {"choices": [{"delta": {"content": "x"}}], "usage": {"completion_tokens": 9}},
        {"choices": [{"delta": {"content": "x"}}], "error": "overloaded"},
        {"choices": [{"delta": {"content": "x"}}], "object": "error"},
        {"choices": [{"delta": {"content": "x"}, "error": "overloaded"}]},
        {"choices": [{"delta": {"content": ""}}]},
        {"choices": [{"delta": {"content": 5}}]},
    ],
)
@pytest.mark.parametrize("name", [b"", b"event: error\n", b"event: ping\n"])
def test_an_odd_chunk_among_tokens_is_read_as_it_would_be_alone(odd, name):
    token = event({"choices": [{"delta": {"content": "a"}}]})
    body = token * 3 + name + event(odd) + token * 2 + b"data: [DONE]\n\n"
    assert read_every_way(ChatReader, body).text.startswith("aaa")  # each split gives the same


def test_reasoning_details_go_back_as_whole_signed_blocks():
    def detail(**fields):
        return delta(content="x", reasoning_details=[{"index": 0, "format": "f"} | fields])

    sealed = [{"type": "reasoning.encrypted", "data": data} for data in "ab"]
    reply = stream(
        HI,
        detail(type="reasoning.text", text="Let", signature=None),
        detail(type="reasoning.text", text=" me"),
        detail(type="reasoning.text", signature="sig"),
        detail(type="reasoning.text", text="Next"),
        *(detail(**each) for each in sealed),
        DONE,
    )
    signed = {"type": "reasoning.text", "text": "Let me", "signature": "sig"}
    blocks = [signed, {"type": "reasoning.text", "text": "Next"}, *sealed]
    assert reply.message["reasoning_details"] == [{"index": 0, "format": "f"} | b for b in blocks]


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "hm"},
        {"extra_content": {"google": {"thought_signature": "sig"}}},
        {"thinking_blocks": [{"type": "thinking", "thinking": "hm", "signature": "sig"}]},
        {"content": [{"type": "thinking", "thinking": [{}]}, {"type": "text", "text": "hi"}]},
    ],
)
def test_a_providers_reasoning_goes_back_unchanged(fields):
    message = {"role": "assistant", "content": "hi"} | fields
    whole = read(ChatReader(), [encoded({"choices": [{"message": message}]})], JSON)
    assert whole.message == stream(delta(**message), DONE).message == message


@pytest.mark.parametrize(
    ("odd", "error"),
    [
        (event({"detail": "overloaded"}), "error in the stream: overloaded"),
        (event({"code": 503, "message": "overloaded"}), "error in the stream: overloaded"),
        (b"event: chunk\ndata: {oops\n\n", "an event is not a chat completion chunk: {oops"),
        (b"event: progress\n" + event({"message": "searching"}), None),
    ],
)
def test_an_event_that_is_no_chunk_is_passed_over_only_if_it_is_harmless(odd, error):
    assert stream(HI, odd, DONE).error == error
