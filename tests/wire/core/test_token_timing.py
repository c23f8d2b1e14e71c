"""Tokens made 10 ms apart read as 10 ms in every protocol, or as nothing where that is unsure."""

from types import SimpleNamespace

import pytest

from loadgen.gateway.proxy import response_tap
from loadgen.wire.agents.agui import AgUiReader
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.reply import Usage
from loadgen.wire.core.token_timing import joined_reads
from loadgen.wire.llm import anthropic_server, openai_server, responses_server
from loadgen.wire.llm.anthropic import MessagesReader
from loadgen.wire.llm.openai import ChatReader
from loadgen.wire.llm.responses import ResponsesReader
from tests.wire.reading import SSE
from tests.wire.served import events as served

TEN = pytest.approx(10, rel=0.001)
WORD = "word "
TEXT = WORD * 20


def timed_reads(script):
    """Each item is a wait in milliseconds, an event, or a list of events in one read."""
    now_s = 100.0
    for item in script:
        if isinstance(item, int | float):
            now_s += item / 1000
        elif isinstance(item, bytes):
            yield item, now_s
        else:
            yield served.framed(item if isinstance(item, list) else [item]), now_s


def token_ms(reader, *script):
    reader.start(200, SSE)
    for data, at_s in timed_reads(script):
        reader.feed(data, at_s)
    reply = reader.finish()
    assert reply.failure is None
    return reply.token_ms


def joined(reader, script):
    """The reply when reads are joined, as the generator joins them."""
    reader.start(200, SSE)
    reads = timed_reads(script)
    while not reader.can_wait:
        reader.feed(*next(reads))
    for data, at_s in joined_reads(*map(list, zip(*reads, strict=True))):
        reader.feed(data, at_s)
    return reader.finish()


@pytest.fixture(params=["each read", "generator", "gateway"])
def seen_ms(request, monkeypatch):
    """Times a script in each of the ways in which a model's stream reaches its reader."""

    def tapped(reader, *script):
        clock = SimpleNamespace(monotonic=lambda: 99.0)
        monkeypatch.setattr(response_tap, "time", clock)
        tap = response_tap.ResponseTap(200, SSE, lambda: reader)
        for data, at_s in timed_reads(script):
            clock.monotonic = lambda at_s=at_s: at_s
            tap.feed(data)
        return tap.completion.token_ms

    ways = {"each read": token_ms, "gateway": tapped}
    return ways.get(request.param, lambda reader, *script: joined(reader, script).token_ms)


def paced(event, sizes=(1,) * 20):
    """Chunks of these many tokens, each sent when its last token is made."""
    return [item for size in sizes for item in (10 * size, event(WORD * size))]


def chat(text, key="content"):
    return {"choices": [{"delta": {key: text}}]}


def chat_end(tokens, **more):
    usage = {"prompt_tokens": 5, "completion_tokens": tokens} | more
    return [30, {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}]


@pytest.mark.parametrize("sizes", [[1] * 20, [4] * 5, [10, 10], [1, 9, 3, 7], [8, 1, 1, 10]])
def test_tokens_that_share_a_delta_or_a_read(sizes):
    assert token_ms(ChatReader(), *paced(chat, sizes), *chat_end(20)) == TEN
    apart = paced(lambda text: [chat(WORD)] * text.count(WORD), sizes)
    assert token_ms(ChatReader(), *apart, *chat_end(20)) == TEN


@pytest.mark.parametrize(
    ("reader", "server"),
    [
        (ChatReader, openai_server),
        (MessagesReader, anthropic_server),
        (ResponsesReader, responses_server),
    ],
)
def test_each_model_api_with_an_ending_that_comes_late(reader, server, seen_ms):
    stream = server.stream("m", [WORD * 2] * 10, [], Usage(5, 20))
    tokens = [item for token in stream.tokens for item in (20, token)]
    events = [event + b"\n\n" for event in stream.closing.split(b"\n\n")[:-1]]
    closing = [item for event in [b": ping\n\n"] * 5 + events for item in (40, event)]
    assert seen_ms(reader(), stream.opening, 500, *tokens, *closing) == TEN


def test_tokens_that_a_buffer_lets_go_are_no_pace(seen_ms):
    burst = [item for _ in range(100) for item in (0.2, chat(WORD))]
    assert seen_ms(ChatReader(), 1000, *burst, *chat_end(100)) is None
    assert seen_ms(ChatReader(), 1000, *burst, *paced(chat), *chat_end(120)) == TEN


def test_a_burst_that_follows_the_first_token_in_one_read():
    script = [chat(WORD), 3, [chat(WORD)] * 99, *paced(chat), *chat_end(120)]
    assert joined(ChatReader(), script).token_ms == TEN


def test_a_late_last_event_does_not_lengthen_an_agents_stream():
    reply = joined(AgentReader("text"), [*paced(said), 90, {"saved": 1}, 90, {"end": 1}])
    assert reply.last_token_s - reply.first_token_s == pytest.approx(0.19)


def test_a_models_own_stall_counts():
    assert token_ms(ChatReader(), *paced(chat), 390, *paced(chat), *chat_end(40)) == 20


def test_reasoning_counts_only_where_it_was_streamed():
    reasoned = {"completion_tokens_details": {"reasoning_tokens": 20}}
    thought = paced(lambda text: chat(text, "reasoning"))
    summary = [chat("I see.", "reasoning"), 900]
    for before in ([], thought, summary):
        assert token_ms(ChatReader(), *before, *paced(chat), *chat_end(40, **reasoned)) == TEN
    assert token_ms(ChatReader(), *paced(chat), *chat_end(20, total_tokens=525)) == TEN


@pytest.mark.parametrize(
    "script",
    [
        [*paced(chat), served.DONE],
        [*paced(chat), *chat_end(0)],
        [*paced(chat), *chat_end(900)],
        [chat(TEXT), *chat_end(20)],
        [[chat(WORD)] * 20, *chat_end(20)],
    ],
    ids=["no usage", "zero", "more than it holds", "one delta", "buffered"],
)
def test_a_models_stream_that_shows_no_pace(script):
    assert token_ms(ChatReader(), *script) is None


def said(text):
    return {"text": text}


@pytest.mark.parametrize(
    ("summed", "script", "expected"),
    [
        (False, [*paced(said), {"used": 20}], TEN),
        (False, [*paced(said, [4] * 5), {"used": 20}], TEN),
        (False, [*paced(said), 200, *paced(said), {"used": 40}], None),
        (False, [*paced(said, [4] * 5), 900, *paced(said, [4] * 5), {"used": 40}], None),
        (False, [*paced(said), {"used": 30}], None),
        (False, [*paced(said), *paced(said), {"used": 20}], None),
        (True, [*paced(said), {"used": 35}, 900, *paced(said), {"used": 20}], TEN),
        (True, [*paced(said), {"used": 7}, {"used": 20}], None),
    ],
)
def test_an_agents_tool_pauses_and_unseen_calls_give_no_wrong_figure(summed, script, expected):
    reader = AgentReader("text", output_tokens="used", sum_tokens=summed)
    assert token_ms(reader, *script) == expected


def test_a_cumulative_stream():
    script = [item for n in range(4, 21, 4) for item in (40, said(WORD * n))]
    reader = AgentReader("text", output_tokens="used", cumulative=True)
    assert token_ms(reader, *script, {"used": 20}) == TEN


def test_langgraph_and_adk_time_the_last_model_call_by_its_own_count():
    answer = served.ai("b", TEXT, **served.used(20))
    script = [*served.RUNS["langgraph"][:7], 900, *paced(lambda text: served.chunk("b", text))]
    ending = [served.chunk("b", **served.used(20)), served.checkpoint(served.HUMAN, answer)]
    assert token_ms(served.LangGraphReader(), *script, *ending) == TEN
    script = [*served.RUNS["adk"][:4], 900, *paced(lambda text: served.adk(text, partial=True))]
    assert token_ms(served.AdkReader(), *script, served.adk(TEXT, output=20)) == TEN


@pytest.mark.parametrize("used_a_tool", [False, True])
def test_a_total_for_the_run_times_only_a_run_without_tools(used_a_tool):
    expected = None if used_a_tool else TEN
    tool = served.step(served.ui_call("cancel"), served.ui_result("cancel")) if used_a_tool else []
    text = paced(lambda text: served.ui("text-delta", id="t", delta=text))
    end = served.ui("finish", messageMetadata={"usage": {"inputTokens": 5, "outputTokens": 20}})
    assert token_ms(served.ui_reader(), *tool, *served.step(*text), end, served.DONE) == expected

    if used_a_tool:
        tool = [
            served.ui("TOOL_CALL_START", toolCallId="c", toolCallName="t"),
            served.ui("TOOL_CALL_RESULT", toolCallId="c", messageId="r", content="ok"),
        ]
    text = paced(lambda text: served.ui("TEXT_MESSAGE_CONTENT", messageId="m", delta=text))
    end = served.ui("RUN_FINISHED", usage=[{"inputTokens": 5, "outputTokens": 20}])
    assert (
        token_ms(AgUiReader([{"id": "u", "role": "user", "content": "Hi"}], {}), *tool, *text, end)
        == expected
    )
