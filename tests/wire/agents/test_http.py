from functools import partial

import pytest

from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.reply import Progress, Usage
from tests.wire.reading import JSON, SSE, encoded, event, read, read_every_way

A, B = event({"t": "a"}), event({"t": "é"})


def reply_to(body, content_type=SSE, **paths):
    return read_every_way(partial(AgentReader, **paths), body, content_type)


@pytest.mark.parametrize(
    ("value", "text"), [("hi", "hi"), ("", ""), (0, "0"), (False, "false"), ({"a": 1}, '{"a":1}')]
)
def test_the_answer_is_picked_from_json(value, text):
    reply = reply_to(encoded({"r": [value], "error": None}), JSON, answer="r[0]")
    assert (reply.text, reply.error, reply.data["r"]) == (text, None, [value])
    assert reply.first_token_s is None


def test_a_path_that_finds_nothing_is_named_beside_the_body():
    error = reply_to(b'{"text": "hi"}', JSON, answer="reply").error
    assert '"reply"' in error
    assert '{"text": "hi"}' in error


@pytest.mark.parametrize("body", [b"hello", b":) hello", b"id: 7\n\nfound", b'{"a": 1}', b""])
def test_with_no_path_the_body_is_the_answer(body):
    reply = reply_to(body, "text/plain")
    assert (reply.text, reply.error) == (body.decode(), None)


@pytest.mark.parametrize(("content_type", "answer"), [("text/plain", "r"), (JSON, None)])
def test_invalid_json_is_an_error_where_json_is_due(content_type, answer):
    assert "not valid JSON" in reply_to(b'{"r": "h', content_type, answer=answer).error


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"error": {"message": "boom"}}, None),
        ({"error": True, "message": "boom"}, None),
        ({"state": "failed", "why": "boom"}, "state == 'failed'"),
    ],
)
def test_an_error_in_a_200_is_an_error(value, path):
    assert "boom" in reply_to(encoded(value), JSON, answer="t", error=path).error
    assert "boom" in reply_to(A + event(value) + B, answer="t", error=path).error


def test_an_error_event_is_an_error():
    assert "boom" in reply_to(A + b"event: error\ndata: boom\n\ndata: [DONE]\n\n").error


def test_a_path_that_cannot_work_is_an_error():
    assert "nope(t)" in reply_to(A, answer="t", error="nope(t)").error


def test_a_streams_pieces_are_joined_and_timed():
    events = [event({"step": 1}), event({"t": ""}), A, b"data: junk\n\n", B, event({"n": 2})]
    reply = read(AgentReader("join('', [t])"), events)
    assert (reply.first_token_s, reply.last_token_s, reply.deltas) == (2, 4, 2)
    reply = reply_to(b"".join(events), answer="t")
    assert (reply.text, reply.data, reply.error) == ("aé", {"n": 2}, None)


def test_with_no_path_raw_data_is_the_piece():
    body = b"event: ping\ndata: 1\n\ndata: a\n\ndata:  b\n\ndata: [DONE]\n\ndata: late\n\n"
    assert reply_to(body).text == "a b"


def test_a_stream_in_which_the_path_never_matched_is_an_error():
    assert '"reply"' in reply_to(A + B, answer="reply").error


@pytest.mark.parametrize(
    ("done", "last"),
    [
        ("final", event({"final": True})),
        ("event:end", b"event: end\ndata: {}\n\n"),
        ("event:end", b"event: end\n\n"),
        ("event: end", b"event: end\ndata: [DONE]\n\n"),
    ],
)
def test_a_stream_must_reach_its_done_mark(done, last):
    reader = AgentReader("t", done=done)
    reply = read(reader, [A, last, B])
    assert (reply.text, reply.error, reply.ended_s) == ("a", None, 1)
    assert reader.progress is Progress.DONE
    assert done in reply_to(A, answer="t", done=done).error
    assert done in reply_to(A + b"data: [DONE]\n\n", answer="t", done=done).error


@pytest.mark.parametrize("cut", [2, 9, -1])
def test_a_stream_that_ends_inside_an_event_is_an_error(cut):
    assert "middle of an event" in reply_to(A + B[:cut], answer="t").error


def test_the_last_token_counts_are_kept():
    paths = {"answer": "t", "input_tokens": "u.i", "output_tokens": "u.o"}
    body = event({"u": {"i": 5, "o": 1}}) + event({"u": {"o": 2}}) + A
    assert reply_to(body, **paths).usage == Usage(5, 2)
    assert reply_to(b'{"t": "a", "u": {"i": 5, "o": true}}', JSON, **paths).usage == Usage(5)
