"""Good streams of MCP, A2A and AG-UI, for tests to damage."""

from loadgen.wire.agents.a2a import A2AReader
from loadgen.wire.agents.agui import AgUiReader
from loadgen.wire.mcp.reader import McpReader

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
