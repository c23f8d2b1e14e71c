"""What holds for the readers of all three servers, whatever they are sent."""

import msgspec
import pytest

from loadgen.failures import FailureKind
from loadgen.wire.core import sse
from loadgen.wire.core.reply import Usage
from tests.wire.fuzzing import damaged, pieces_of, rounds, warped
from tests.wire.reading import JSON, TIMES, read
from tests.wire.served import events
from tests.wire.served.events import ARGS, READERS, RUNS, framed

pytestmark = pytest.mark.parametrize("kind", READERS)

RARE = {
    "langgraph": [
        events.interrupt({"action": "cancel"}),
        ("metadata", {"attempt": 2}),
        ("error", {"error": "E", "message": "no"}),
        events.update(events.ai("c", [{"type": "text", "text": "x"}], "a", "b"), ["ai", "x"]),
    ],
    "adk": [
        events.adk(events.function_call("adk_request_confirmation", {"originalFunctionCall": {}})),
        events.adk({"text": "x", "thought": True}, errorCode="SAFETY", finishReason="SAFETY"),
    ],
    "ai-sdk": [
        events.ui("tool-approval-request", toolCallId="cancel", approvalId="p"),
        events.ui("tool-approval-response", approvalId="p", approved=False),
        events.ui("tool-input-error", toolCallId="x", toolName="x", input="{"),
        events.ui("data-row", id="d", data=[1], toolCallId="cancel", approval={"id": "p"}),
        events.ui("message-metadata", messageMetadata={"totalUsage": {"inputTokens": 1}}),
        events.ui("reset-step"),
    ],
}


def findings(kind, reads):
    """All that a reader gives, but for its times."""
    reader = READERS[kind]()
    reply = msgspec.structs.replace(read(reader, reads), **TIMES)
    calls = [*reader.ended_calls, *reader.open_calls.values()]
    calls = [call._replace(started_s=0, ended_s=0) for call in calls]
    return msgspec.json.encode([reply, calls, reader.asked()])


def test_the_answer_is_the_final_message_and_every_model_call_is_counted(kind):
    reader = READERS[kind]()
    reads = [b": heartbeat\n\n", *(framed([event]) for event in RUNS[kind])]
    reply = read(reader, reads)
    assert (reply.text, reply.usage, reply.error) == ("Donè.", Usage(20, 7), None)
    assert [(c.tool, c.args, c.failure) for c in reader.ended_calls] == [("cancel", ARGS, None)]
    first = [next(n for n, data in enumerate(reads) if text in data) for text in (b"Hm", b"Don")]
    assert [reply.first_token_s, reply.first_answer_s] == first


def test_no_cut_stream_is_a_success(kind):
    body = framed(RUNS[kind])
    # A carriage return alone ends a line too.
    for length in range(len(body.removesuffix(b"\r\n"))):
        assert read(READERS[kind](), [body[:length]]).error, length


def test_no_damage_raises_and_every_split_reads_alike(kind):
    def warp(event, random):
        chance = random.choice([0, 0, 0.1])
        if isinstance(event, tuple):
            return event[0], warped(event[1], random, chance)
        return warped(event, random, chance)

    for random in rounds(kind, 300):
        run = list(RUNS[kind])
        for _ in range(3):
            run.insert(random.randrange(len(run) + 1), random.choice(RARE[kind] + run))
        body = framed(warp(event, random) for event in run)
        body = damaged(body, random) if random.random() < 0.3 else body
        assert findings(kind, [body]) == findings(kind, pieces_of(body, random))


@pytest.mark.parametrize("data", [b"{oops", b"[1]", b'{"error": "no", "n": NaN}'])
def test_no_event_that_cannot_be_read_is_dropped(kind, data):
    run = RUNS[kind]
    for place in range(len(run) + 1):
        body = framed(run[:place]) + sse.encode(data) + framed(run[place:])
        assert read(READERS[kind](), [body]).error


def test_a_reply_that_is_no_stream_is_malformed(kind):
    reply = read(READERS[kind](), [b'{"text": "Done."}'], JSON)
    assert reply.failure.kind is FailureKind.MALFORMED


def test_a_run_that_says_and_does_nothing_has_no_answer(kind):
    run = {
        "langgraph": [events.METADATA, events.checkpoint(events.HUMAN, events.ai("a"))],
        "adk": [events.adk(finishReason="STOP")],
        "ai-sdk": [*events.step(*events.ui_text()), events.ui("finish")],
    }
    assert read(READERS[kind](), [framed(run[kind])]).failure.kind is FailureKind.NO_ANSWER
