"""Whatever JSON stands in the fields of MCP, A2A and AG-UI, a reader gives a reply."""

from random import Random

import pytest

from loadgen.wire.agents.a2a import A2AReader
from loadgen.wire.agents.a2a_client import read_card
from loadgen.wire.agents.agui import AgUiReader
from loadgen.wire.mcp.reader import McpReader
from tests.wire.reading import JSON, encoded, event, read

PARTS = [{"text": "é"}, {"data": {"n": 1}}]
ARTIFACT = {"artifactId": "a", "parts": PARTS}
STATUS = {"state": "working", "message": {"messageId": "m", "role": "agent", "parts": PARTS}}
CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
THREAD = [
    {"id": "u", "role": "user"},
    {"id": "m", "role": "assistant", "content": [{"text": "x"}], "toolCalls": [CALL]},
    {"id": "r", "role": "tool", "toolCallId": "c", "content": "ok", "error": "no"},
]
PATCH = [{"op": "add", "path": "/a", "value": [1]}, {"op": "move", "from": "/a/0", "path": "/b"}]
STORIES = {
    "mcp": [
        {"method": "notifications/message"},
        {"result": {"content": [*PARTS, {"resource": {"uri": "u"}}], "resultType": "complete"}},
        {"error": {"code": -1, "message": "no"}},
    ],
    "a2a": [
        {"result": {"task": {"id": "t", "status": STATUS, "artifacts": [ARTIFACT]}}},
        {"result": {"taskId": "t", "artifact": ARTIFACT, "append": True}},
        {"result": {"message": {"parts": PARTS, "contextId": "c"}}},
        {"result": {"taskId": "t", "status": STATUS | {"state": "completed"}}},
    ],
    "agui": [
        {"type": "MESSAGES_SNAPSHOT", "messages": THREAD},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "role": "assistant", "delta": "x"},
        {"type": "REASONING_MESSAGE_CHUNK", "messageId": "m", "delta": "x"},
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f", "parentMessageId": "m"},
        {"type": "TOOL_CALL_RESULT", "toolCallId": "c", "messageId": "r", "content": "ok"},
        {"type": "REASONING_ENCRYPTED_VALUE", "entityId": "r", "encryptedValue": "{}"},
        {"type": "STATE_DELTA", "delta": PATCH},
        {"type": "RUN_FINISHED", "outcome": {"type": "success"}, "usage": [{"inputTokens": 1}]},
    ],
}
READERS = {"mcp": McpReader, "a2a": A2AReader, "agui": lambda: AgUiReader(THREAD[:1], {})}


def warped(value, random):
    if random.random() < 0.06:
        return random.choice([None, True, 0, -1.5, "", "m", [], [None], [[]], {}, {"text": {}}])
    if isinstance(value, dict):
        return {k: warped(v, random) for k, v in value.items() if random.random() > 0.03}
    return [warped(item, random) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("protocol", STORIES)
def test_odd_fields_never_raise_and_read_alike_however_they_are_split(protocol):
    random, story, new_reader = Random(protocol), STORIES[protocol], READERS[protocol]
    for _ in range(1000):
        messages = [warped(each, random) for each in [*random.choices(story, k=3), *story]]
        body = b"".join(map(event, messages))
        cut = random.randrange(len(body))
        one, two = read(new_reader(), [body]), read(new_reader(), [body[:cut], body[cut:]])
        assert (one.text, one.error, one.data) == (two.text, two.error, two.data)
        assert isinstance(read(new_reader(), [encoded(messages[0])], JSON).text, str)


def test_an_odd_card_is_read_or_refused():
    random = Random(0)
    interface = {"url": "u", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {"supportedInterfaces": [interface], "url": "u", "capabilities": {"streaming": True}}
    for _ in range(1000):
        found = read_card(warped(card, random))
        assert found is None or isinstance(found.url, str)
