"""What holds for the reader of every protocol, whatever it is sent."""

import json

import msgspec
import pytest

from loadgen.wire.core import sse
from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm.apis import APIS
from tests.wire import stories
from tests.wire.fuzzing import damaged, deepest_values, pieces_of, rounds, warped
from tests.wire.llm import test_anthropic as anthropic
from tests.wire.llm import test_openai as chat
from tests.wire.reading import JSON, TIMES, read

READERS = stories.READERS | {name: api.reader for name, api in APIS.items()}
CALLS, USAGE = [ToolCall("a", "f", '{"x":1}')], Usage(5, 4, 2)
THOUGHT = {"type": "reasoning.text", "text": "hm", "index": 0, "signature": ""}
RARE = {
    "openai": chat.delta(reasoning_details=[THOUGHT, THOUGHT], content=[{"thinking": [{}]}]),
    "responses": b"",
    "anthropic": anthropic.begin(9, "compaction") + anthropic.delta(9, "compaction", content="c"),
}
every_protocol = pytest.mark.parametrize("protocol", READERS)


def story_of(protocol):
    """The events of a good stream, up to the first that may end it."""
    if protocol in stories.STORIES:
        return stories.STORIES[protocol][: 2 if protocol == "mcp" else None]
    server = APIS[protocol].server
    stream = server.stream("m", ["a", "é", "c", "d"], CALLS, USAGE)
    body = stream.opening + RARE[protocol] + b"".join(stream.tokens) + stream.closing
    events = [sse.object_of(each) for each in sse.events_in(body, "text/event-stream")]
    return events[: [server.ends(each) for each in events].index(True) + 1]


def framed(events):
    return b"".join(b"data: %b\n\n" % json.dumps(each).encode() for each in events)


def timeless(reply):
    return msgspec.json.encode(msgspec.structs.replace(reply, **TIMES))


@every_protocol
def test_no_damage_raises_and_every_split_reads_alike(protocol):
    story, new_reader = story_of(protocol), READERS[protocol]
    whole = story[-1]
    if protocol in APIS:
        whole = json.loads(APIS[protocol].server.completion("m", "a", CALLS, USAGE))
    for random in rounds(protocol, 150):
        events = [warped(each, random, random.choice([0, 0, 0.05])) for each in story]
        events.insert(random.randrange(len(events)), warped(random.choice(story), random))
        body = framed(events).replace(b"\n", random.choice([b"\n", b"\n", b"\r\n"]))
        body = damaged(body, random) if random.random() < 0.4 else body
        reply = read(new_reader(), [body])
        assert timeless(reply) == timeless(read(new_reader(), pieces_of(body, random)))
        body = damaged(json.dumps(warped(whole, random)).encode(), random)
        for each in (reply, read(new_reader(), [body], JSON)):
            assert isinstance(each.text, str) and timeless(each)
            if protocol in APIS and each.error is None:
                assert isinstance(APIS[protocol].client.sent_back(each.message), list)


@every_protocol
def test_no_cut_stream_is_a_success(protocol):
    body, new_reader = framed(story_of(protocol)), READERS[protocol]
    assert read(new_reader(), [body]).error is None
    lengths = [random.randrange(len(body)) for random in rounds(protocol, 100)]
    lengths += [at + 1 for at, byte in enumerate(body[:-1]) if byte in b"}\n"]
    assert all(read(new_reader(), [body[:length]]).error for length in lengths)


@every_protocol
@pytest.mark.parametrize("data", [b"{oops", b"[1]", b'"text"', b'{"error": "no", "n": NaN}'])
def test_no_event_that_cannot_be_read_is_dropped(protocol, data):
    story = story_of(protocol)
    for place in range(len(story)):
        reads = [framed(story[:place]), sse.encode(data), framed(story[place:])]
        assert read(READERS[protocol](), [b"".join(reads)]).error


def test_a_value_that_can_be_decoded_and_not_encoded_again_raises_nothing():
    body = framed(story_of("anthropic"))
    for nested in deepest_values():
        assert read(READERS["anthropic"](), [body.replace(b'"text_delta"', nested)]).error


@every_protocol
def test_nan_in_a_field_that_is_not_used_changes_nothing(protocol):
    story = story_of(protocol)
    scored = [each | {"logprob": float("-inf"), "note": "\ud83d"} for each in story]
    one, other = (read(READERS[protocol](), [framed(events)]) for events in (story, scored))
    assert timeless(one) == timeless(other)
