"""A model's reply is an answer only if its ending says so, streamed or whole."""

import pytest

from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm.apis import APIS
from tests.wire.llm import test_openai as chat
from tests.wire.llm import test_responses as responses
from tests.wire.reading import JSON, encoded, read

CALL = [ToolCall("a", "refund", "{}")]
USAGE = Usage(5, 4, 2)
AT_LIMIT = {"openai": "length", "responses": "max_output_tokens", "anthropic": "max_tokens"}


def replies(kind, reason, text="half", calls=()):
    """The reply read both ways. Its server's word for the token limit gives way to `reason`."""
    api, old, new = APIS[kind], encoded(AT_LIMIT[kind]), encoded(reason)
    stream = api.server.stream("m", [text], calls, USAGE, "length").joined()
    whole = api.server.completion("m", text, calls, USAGE, "length")
    assert old in stream and old in whole
    return [
        read(api.reader(), [stream.replace(old, new)]),
        read(api.reader(), [whole.replace(old, new)], JSON),
    ]


BAD = {
    "openai": "abort content_filter insufficient_system_resource error repetition SAFETY new",
    "responses": "content_filter max_messages reasoning_deadline_exceeded new",
    "anthropic": "refusal schema_enforcement_failed model_context_window_exceeded server_timeout",
}


@pytest.mark.parametrize("calls", [[], CALL], ids=["text", "call"])
@pytest.mark.parametrize("kind", APIS)
def test_any_other_ending_fails_with_its_reason_and_keeps_the_usage(kind, calls):
    for reason in BAD[kind].split():
        for reply in replies(kind, reason, calls=calls):
            assert reply.failure[:2] == ("no_answer", f'the reply ended with "{reason}"')
            assert reply.usage == USAGE


@pytest.mark.parametrize(
    ("kind", "reasons"),
    [
        ("openai", "stop STOP eos eos_token stop_sequence end_turn COMPLETE length MAX_TOKENS"),
        ("responses", "max_output_tokens"),
        ("anthropic", "end_turn stop_sequence max_tokens"),
    ],
)
def test_good_endings_give_an_answer(kind, reasons):
    for reason in reasons.split():
        assert [(r.error, r.text) for r in replies(kind, reason)] == [(None, "half")] * 2


@pytest.mark.parametrize(
    ("kind", "reason", "runs"),
    [
        ("openai", "tool_calls", True),
        ("openai", "stop", True),
        ("openai", "length", False),
        ("responses", "max_output_tokens", False),
        ("anthropic", "tool_use", True),
        ("anthropic", "end_turn", False),
        ("anthropic", "max_tokens", False),
    ],
)
def test_tool_calls_stand_only_if_the_ending_says_so(kind, reason, runs):
    for reply in replies(kind, reason, calls=CALL):
        assert reply.error is None if runs else "its tool calls were not run" in reply.error


@pytest.mark.parametrize(("kind", "reason"), [("openai", "tool_calls"), ("anthropic", "tool_use")])
def test_a_tool_call_that_is_announced_and_lost_is_a_failure(kind, reason):
    assert all("has no tool call" in reply.error for reply in replies(kind, reason))


@pytest.mark.parametrize("kind", APIS)
def test_no_text_and_no_call_is_a_failure(kind):
    api = APIS[kind]
    for text in ("", "\n\n"):
        streamed = read(api.reader(), [api.server.stream("m", [text], [], USAGE).joined()])
        whole = read(api.reader(), [api.server.completion("m", text, [], USAGE)], JSON)
        assert streamed.failure.summary == whole.failure.summary == "the reply is empty"
    assert all("before any answer" in r.error for r in replies(kind, AT_LIMIT[kind], ""))


@pytest.mark.parametrize("reasons", [("abort", "stop"), ("stop", "abort"), ("length", "abort")])
def test_a_second_finish_reason_hides_no_bad_one(reasons):
    body = [chat.HI, *map(chat.delta, reasons), chat.DONE]
    assert '"abort"' in read(APIS["openai"].reader(), body).error


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("openai", chat.delta(function_call={"name": "f"}) + chat.delta("function_call")),
        ("openai", chat.delta(audio={"data": "AAAA"}) + chat.STOP),
        ("openai", chat.delta(images=[{"type": "image_url"}]) + chat.STOP),
        ("responses", responses.ended(output=[{"type": "computer_call"}])),
    ],
    ids=range(4),
)
def test_output_that_loadgen_does_not_read_is_not_an_empty_reply(kind, body):
    assert read(APIS[kind].reader(), [body]).error is None


@pytest.mark.parametrize("item", ["web_search_call", "mcp_list_tools", "code_interpreter_call"])
def test_the_providers_own_steps_are_no_answer(item):
    body = responses.ended(output=[{"type": "reasoning"}, {"type": item}])
    assert "the reply is empty" in read(APIS["responses"].reader(), [body]).error


def test_output_that_loadgen_does_not_read_is_no_answer_if_the_limit_cuts_it():
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    bodies = {
        "openai": chat.delta(function_call={"name": "f"}) + chat.delta("length"),
        "responses": responses.ended(output=[{"type": "custom_tool_call"}], **cut),
    }
    for kind, body in bodies.items():
        assert "the token limit came" in read(APIS[kind].reader(), [body]).error
