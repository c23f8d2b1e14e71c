from functools import partial

import pytest

from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.reply import Progress, Usage
from tests.wire.reading import JSON, SSE, encoded, event, read, read_every_way

A, B = event({"t": "a"}), event({"t": "é"})


def reply_to(body, content_type=SSE, **paths):
    return read_every_way(partial(AgentReader, **paths), body, content_type)


@pytest.mark.parametrize(
    ("value", "text"), [("hi", "hi"), (0, "0"), (False, "false"), ({"a": 1}, '{"a":1}')]
)
def test_the_answer_is_picked_from_json(value, text):
    reply = reply_to(encoded({"r": [value], "error": None}), JSON, answer="r[0]")
    assert (reply.text, reply.error, reply.data["r"]) == (text, None, [value])
    assert reply.first_token_s is None


def test_a_path_that_finds_nothing_is_named_beside_the_body():
    error = reply_to(b'{"text": "hi"}', JSON, answer="reply").error
    assert '"reply"' in error
    assert '{"text": "hi"}' in error


@pytest.mark.parametrize("body", [b"hello", b":) hello", b"id: 7\n\nfound", b'{"a": 1}\n{"a": 2}'])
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
    assert reply_to(body, sum_tokens=True, **paths).usage == Usage(5, 3)


def lines(*values):
    return b"".join(encoded(value) + b"\n" for value in values)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (encoded({"t": ""}), JSON),
        (b"", "text/plain"),
        (event({"t": ""}) + event({"t": " "}), SSE),
        (lines({"t": ""}, {"t": ""}), JSON),
    ],
)
def test_an_empty_answer_is_an_error(body, content_type):
    assert "answer is empty" in reply_to(body, content_type, answer="t" if body else None).error


@pytest.mark.parametrize(
    "answer", ["e == 'say' && t", "(e == 'say' && t) || (e == 'sing' && t)", "e == 'say' && @ | t"]
)
def test_a_filter_that_fails_finds_nothing(answer):
    events = [event({"e": "step", "t": "no"}), event({"e": "say", "t": "Hi"}), event({"e": "end"})]
    reply = read(AgentReader(answer), events)
    assert (reply.text, reply.first_token_s) == ("Hi", 1)
    assert "finds nothing" in reply_to(encoded({"e": "step", "t": "no"}), JSON, answer=answer).error


@pytest.mark.parametrize(
    ("frame", "content_type"), [(encoded, JSON), (event, SSE), (lines, "application/x-ndjson")]
)
def test_the_paths_mean_the_same_in_every_framing(frame, content_type):
    paths = {"answer": "t", "done": "end", "save": {"id": "id", "none": "end == `false` && id"}}
    good = reply_to(frame({"t": "a", "id": 0, "end": True}), content_type, **paths)
    assert (good.text, good.error, good.saved) == ("a", None, {"id": 0})
    assert '"end"' in reply_to(frame({"t": "a", "end": False}), content_type, **paths).error


def test_a_value_is_saved_from_any_event():
    body = event({"id": "first"}) + event({"id": "last", "t": "a"}) + event({"id": ""})
    assert reply_to(body, answer="t", save={"id": "id"}).saved == {"id": "last"}


@pytest.mark.parametrize(
    "data", [b'{"t": "b', b"{'t': 'b'}", b'{"t": "\xff"}', b"Internal Server Error", b"[ERROR]"]
)
def test_an_event_that_cannot_be_read_is_an_error(data):
    assert "not valid JSON" in reply_to(A + b"data: %b\n\n" % data + B, answer="t").error
    assert "not valid JSON" in reply_to(lines({"t": "a"}) + data + b"\n", JSON, answer="t").error


def test_text_in_an_event_of_another_name_is_not_the_answer():
    assert reply_to(b"event: status\ndata: Let me think\n\n" + A, answer="t").text == "a"


def test_an_error_beside_nan_is_an_error():
    assert "boom" in reply_to(A + b'data: {"error": "boom", "p": NaN}\n\n', answer="t").error


def test_an_emoji_that_is_cut_between_events_is_joined():
    body = b'data: {"t": "a\\ud83d"}\n\ndata: {"t": "\\ude00b\\ud83d"}\n\n'
    assert reply_to(body, answer="t").text == "a😀b\ufffd"


def test_plain_text_can_mark_a_stream_done():
    assert reply_to(b"data: a\n\ndata: <END>\n\n", done="@ == '<END>'").text == "a"
    assert "ended before" in reply_to(A + b"data: ping\n\n", answer="t", done="!t").error


def test_a_cumulative_stream_keeps_its_last_text():
    events = [event({"t": text}) for text in ("", "He", "He", "Hi there", "")]
    reply = read(AgentReader("t", cumulative=True), events)
    assert (reply.text, reply.deltas, reply.first_token_s, reply.last_token_s) == (
        "Hi there",
        2,
        1,
        3,
    )


@pytest.mark.parametrize("content_type", [JSON, "application/x-ndjson", "text/plain", "", SSE])
def test_json_lines_are_a_stream_whatever_their_label(content_type):
    reads = [
        b"\n",
        lines({"t": "a"}),
        b"\r\n",
        lines({"t": "\u2028"}),
        encoded({"t": "c", "end": 1}),
    ]
    reply = read(AgentReader("t", done="end"), reads, content_type)
    assert (reply.first_token_s, reply.last_token_s, reply.ended_s) == (1, 4, 4)
    reply = reply_to(b"".join(reads), content_type, answer="t", done="end")
    assert (reply.text, reply.error) == ("a\u2028c", None)
    cut = b"".join(reads)[:-1]
    assert "middle of an event" in reply_to(cut, content_type, answer="t").error


@pytest.mark.parametrize("content_type", [JSON, "application/x-ndjson"])
@pytest.mark.parametrize("body", [b'{\n  "t": "a",\n  "l": [\n{}\n]\n}\n', b'\n\n{"t":\n"a"}\n\n'])
def test_one_document_on_several_lines_stays_whole(body, content_type):
    reply = reply_to(body, content_type, answer="t")
    assert (reply.text, reply.error, reply.first_token_s) == ("a", None, None)


def test_one_line_of_json_is_no_stream():
    assert reply_to(lines({"t": "a"}) + b" \n", JSON, answer="t").first_token_s is None


END, COUNTED = event({"end": True}), {"answer": "t", "done": "end", "output_tokens": "n"}


@pytest.mark.parametrize(
    ("body", "sum_tokens", "count"),
    [
        (A + END + B + event({"n": 4}), False, 4),
        (A + event({"n": 3}) + END + event({"n": 4}) + event({"n": 1}), True, 8),
        (A + END + b'data: {"n": 4', False, None),
    ],
)
def test_counts_that_follow_done_are_read_and_nothing_else_is(body, sum_tokens, count):
    reply = reply_to(body, sum_tokens=sum_tokens, **COUNTED)
    assert (reply.text, reply.error, reply.usage.output) == ("a", None, count)


def test_late_counts_are_no_part_of_the_latency():
    reply = read(AgentReader(**COUNTED), [A, END, event({"n": 4})])
    assert (reply.ended_s, reply.usage.output) == (1, 4)


@pytest.mark.parametrize("word", [b"aborted", b"[FAILED]", b"cancelled", b"timed_out", b"timeout"])
def test_a_lone_word_of_failure_is_not_passed_over(word):
    assert word.decode() in reply_to(A + b"data: %b\n\n" % word, answer="t").error


def test_a_filter_that_matches_nothing_is_no_piece_of_the_answer():
    thinking = event({"parts": [{"thought": "hm"}]})
    assert "finds nothing" in reply_to(thinking * 2, answer="parts[].text").error
    reply = read(AgentReader("parts[].text"), [thinking, event({"parts": [{"text": "a"}]})])
    assert (reply.text, reply.first_token_s) == ('["a"]', 1)


def test_a_status_that_needs_no_body_excuses_no_empty_answer():
    assert read(AgentReader(), [b""], "", 202).error is None
    assert "empty" in read(AgentReader("t"), [b'{"t": ""}'], JSON, 202).error


def test_a_tool_call_can_stand_for_the_answer():
    read_json = partial(reply_to, content_type=JSON, answer="reply || tool_calls[0].name")
    assert read_json(encoded({"reply": "", "tool_calls": [{"name": "f"}]})).text == "f"
    assert "finds nothing" in read_json(encoded({"reply": "", "tool_calls": []})).error
