import pytest

from loadgen.wire.agents.agui import AgUiReader
from loadgen.wire.agents.agui_state import patched
from loadgen.wire.core.reply import Usage
from tests.wire.reading import JSON, event, read, read_every_way

ASKED = {"id": "u", "role": "user", "content": "hello"}


def new_reader():
    return AgUiReader([ASKED], {})


def told(kind, **fields):
    return event({"type": kind, **fields})


def called(call_id="c", content="ok"):
    return [
        told("TOOL_CALL_START", toolCallId=call_id, toolCallName="refund", parentMessageId="m"),
        told("TOOL_CALL_ARGS", toolCallId=call_id, delta='{"a":'),
        told("TOOL_CALL_CHUNK", delta="1}"),
        told("TOOL_CALL_RESULT", toolCallId=call_id, messageId="r", content=content),
    ]


END = told("RUN_FINISHED")
RUN = [
    told("RUN_STARTED"),
    told("TEXT_MESSAGE_START", messageId="m"),
    told("TEXT_MESSAGE_CONTENT", messageId="m", delta=""),
    *called(),
    told("TEXT_MESSAGE_CHUNK", messageId="n", delta="é"),
    told("TEXT_MESSAGE_CHUNK", delta="\u2028!"),
    told("RUN_FINISHED", usage=[{"inputTokens": 3, "outputTokens": 1}, {"inputTokens": 4}]),
]


def test_a_run_gives_its_text_usage_and_calls():
    reply = read_every_way(new_reader, b"".join(RUN))
    assert (reply.error, reply.text, reply.usage) == (None, "é\u2028!", Usage(7, None))
    reply = read(reader := new_reader(), RUN)
    assert (reply.first_token_s, reply.first_answer_s) == (3, 7)
    [call] = reader.thread.calls
    assert call.function == {"name": "refund", "arguments": '{"a":1}'}
    assert (call.started_s, call.ended_s, call.result, call.failure) == (5, 6, "ok", None)
    assert [each["role"] for each in reader.thread.messages[1:]] == [
        "assistant",
        "tool",
        "assistant",
    ]


def test_a_run_cut_anywhere_is_a_failure():
    body = b"".join(RUN)
    assert all(read(new_reader(), [body[:length]]).error for length in range(len(body)))
    assert read(new_reader(), [b"{}"], JSON).error


@pytest.mark.parametrize(
    ("events", "error"),
    [
        ([told("RUN_ERROR", message="down"), END], "the run failed: down"),
        ([told("RUN_FINISHED", outcome={"type": "cancelled"})], "the run's outcome is cancelled"),
        ([told("RUN_FINISHED", outcome="interrupt")], "the run's outcome is interrupt"),
        ([told("RUN_FINISHED", outcome={"pendingToolCallIds": ["c"]})], "the run left tool calls"),
        ([*called()[:-1], END], "the run left tool calls"),
        ([b"data: <html>\n\n", END], "the stream holds something that is no AG-UI event"),
    ],
)
def test_an_end_that_is_no_success_is_a_failure(events, error):
    assert read(new_reader(), [told("TEXT_MESSAGE_CHUNK", delta="fine"), *events]).error.startswith(
        error
    )


def test_an_id_used_again_is_another_call_and_a_failed_call_shows():
    read(reader := new_reader(), [*called(content='{"error": "busy"}'), *called(), END])
    assert [call.failure for call in reader.thread.calls] == ["tool_error", None]


def test_a_snapshot_reveals_only_what_is_new_in_this_run():
    def exchange(name):
        call = {"id": name, "function": {"name": name, "arguments": "{}"}}
        return [
            {"id": f"{name}1", "role": "assistant", "toolCalls": [call]},
            {"id": f"{name}2", "role": "tool", "toolCallId": name, "content": "ok"},
            {"id": f"{name}3", "role": "assistant", "content": name},
        ]

    before = [ASKED | {"id": "first"}, *exchange("old")]
    after = [*before, ASKED, *exchange("c"), *exchange("new")]
    snapshots = [told("MESSAGES_SNAPSHOT", messages=each) for each in (before, after, after)]
    reader = AgUiReader([*before, ASKED], {})
    reply = read(reader, [snapshots[0], *called()[:-1], *snapshots[1:], END])
    assert (reply.error, reply.text, reader.thread.messages) == (None, "c\nnew", after)
    assert [call.function["name"] for call in reader.thread.calls] == ["refund", "new"]


@pytest.mark.parametrize(
    ("step", "after"),
    [
        ({"op": "add", "path": "/a/1", "value": 9}, {"a": [1, 9, 2]}),
        ({"op": "add", "path": "/a/-", "value": 9}, {"a": [1, 2, 9]}),
        ({"op": "add", "path": "/~01~1", "value": 9}, {"a": [1, 2], "~1/": 9}),
        ({"op": "replace", "path": "", "value": 9}, 9),
        ({"op": "replace", "path": "/a/0", "value": 9}, {"a": [9, 2]}),
        ({"op": "remove", "path": "/a/0"}, {"a": [2]}),
        ({"op": "move", "from": "/a/0", "path": "/a/1"}, {"a": [2, 1]}),
        ({"op": "copy", "from": "/a/0", "path": "/b"}, {"a": [1, 2], "b": 1}),
        ({"op": "add", "path": "/a/3", "value": 9}, {"a": [1, 2]}),
        ({"op": "replace", "path": "/b", "value": 9}, {"a": [1, 2]}),
    ],
)
def test_state_is_patched_by_rfc_6902_and_the_old_one_is_kept(step, after):
    before = {"a": [1, 2]}
    assert patched(before, [step]) == after
    assert patched(before, [step, {"op": "test", "path": "/a", "value": 0}]) == {"a": [1, 2]}


@pytest.mark.parametrize("unfit", [[1], [{"op": []}], [{"op": "remove", "path": "/a/9"}]])
def test_deltas_spare_the_state_that_was_sent_and_one_that_does_not_fit_changes_nothing(unfit):
    sent, add = {"a": []}, {"op": "add", "path": "/a/-", "value": 1}
    partly_fit = [add, *unfit]
    deltas = [told("STATE_DELTA", delta=each) for each in (partly_fit, [add], partly_fit, [add])]
    reader = AgUiReader([ASKED], sent)
    reader.start(200, "text/event-stream")
    reader.feed(b"".join([*deltas, END]), 0.0)
    assert (reader.finish().data, sent) == ({"a": [1, 1]}, {"a": []})


def test_a_subagents_text_is_not_the_answer_and_its_failure_is_its_parents_to_handle():
    events = [
        told("TEXT_MESSAGE_CHUNK", messageId="s", subagentRunId="sub", delta="a draft"),
        told("TEXT_MESSAGE_CHUNK", messageId="p", delta="the "),
        told("TEXT_MESSAGE_CHUNK", subagentRunId="sub", delta=" of it"),
        told("TOOL_CALL_START", toolCallId="c", toolCallName="f", subagentRunId="sub"),
        told("SUBAGENT_ERROR", subagentRunId="sub", message="broke"),
        told("TEXT_MESSAGE_CHUNK", delta="answer"),
    ]
    reply = read(reader := new_reader(), [*events, END])
    assert (reply.error, reply.text, reply.first_answer_s) == (None, "the answer", 1)
    draft = {"id": "s", "role": "assistant", "content": "a draft of it", "subagentRunId": "sub"}
    assert reader.thread.messages[1] == draft
    snapshot = told("MESSAGES_SNAPSHOT", messages=[ASKED, draft])
    assert "is empty" in read(new_reader(), [events[0], snapshot, END]).error


@pytest.mark.parametrize(
    "odd",
    [
        told("TEXT_MESSAGE_CONTENT", messageId="m", content="lost"),
        told("TOOL_CALL_ARGS", toolCallId="unknown", delta="{}"),
        told("TOOL_CALL_START", tool_call_id="d", tool_call_name="f"),
        told("STATE_DELTA", delta="[]"),
        told("error", message="overloaded"),
    ],
)
def test_an_event_that_cannot_be_used_is_a_failure(odd):
    assert read(new_reader(), [*RUN[:-1], odd, END]).failure.kind in ("malformed", "reported")


def test_the_cache_is_counted_though_only_one_model_has_one():
    plain = {"inputTokens": 10, "outputTokens": 1}
    usage = [plain, plain | {"cachedInputTokens": 6, "cacheWriteInputTokens": 3}]
    reply = read(new_reader(), [*RUN[:-1], told("RUN_FINISHED", usage=usage)])
    assert reply.usage == Usage(20, 2, 6, 3)
