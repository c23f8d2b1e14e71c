"""One reply in each protocol, with events of the size and shape that the real servers send."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from loadgen.wire.core.reply import Stream, Usage
from loadgen.wire.llm import openai_server

# The first byte of a WebSocket frame.
TEXT_FRAME, CLOSE_FRAME, PING_FRAME, PONG_FRAME = 0x81, 0x88, 0x89, 0x8A

_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
_UUID = "01a2c0ce-288e-72ea-9490-60b72a6c558c"
_STATUS = json.dumps({"status": "success", "kwargs": "x" * 1400}).encode()
SESSION_REPLY = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
    % (len(_STATUS), _STATUS)
)


def is_session_path(path: bytes) -> bool:
    """Whether a request opens or deletes a session, or asks for a run's status."""
    return path.startswith((b"/threads", b"/apps")) and not path.endswith(b"/stream")


def handshake(key: bytes) -> bytes:
    """The reply that opens a WebSocket."""
    accept = base64.b64encode(hashlib.sha1(key + _WEBSOCKET_GUID).digest())
    return (
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept
    )


def frame(kind: int, payload: bytes) -> bytes:
    """Every payload here is under 126 bytes, so its length takes one byte."""
    return bytes([kind, len(payload)]) + payload


def frames_in(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The kind and payload of a client's frames, which are short enough to come in one read."""
    while data:
        end, mask = 6 + (data[1] & 0x7F), data[2:6]
        yield data[0], bytes(byte ^ mask[n % 4] for n, byte in enumerate(data[6:end]))
        data = data[end:]


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _events(*values: Any) -> bytes:
    return b"".join(b"data: %b\n\n" % _json(value) for value in values)


def _named(name: str, value: Any) -> bytes:
    return b"event: %b\r\ndata: %b\r\n\r\n" % (name.encode(), _json(value))


def _openai(words: list[str]) -> Stream:
    return openai_server.stream("m", words, [], Usage(10, len(words)))


def _ai_sdk(words: list[str]) -> Stream:
    usage = {"usage": {"inputTokens": 10, "outputTokens": len(words)}}
    ending = {"type": "text-end", "id": "0"}, {"type": "finish-step"}
    return Stream(
        _events({"type": "start"}, {"type": "start-step"}, {"type": "text-start", "id": "0"}),
        [_events({"type": "text-delta", "id": "0", "delta": word}) for word in words],
        _events(*ending, {"type": "finish", "messageMetadata": usage}) + b"data: [DONE]\n\n",
    )


def _websocket(words: list[str]) -> Stream:
    """The AI SDK's events, each as a message."""

    def frames(events: bytes) -> bytes:
        messages = [each.removeprefix(b"data: ") for each in events.split(b"\n\n") if b"{" in each]
        return b"".join(frame(TEXT_FRAME, each) for each in messages)

    stream = _ai_sdk(words)
    return Stream(frames(stream.opening), list(map(frames, stream.tokens)), frames(stream.closing))


def _adk(words: list[str]) -> Stream:
    def event(text: str, **more: Any) -> bytes:
        deltas = ["stateDelta", "artifactDelta", "requestedAuthConfigs"]
        about = {"id": _UUID, "invocationId": _UUID, "author": "shop", "timestamp": 1798531079.15}
        content = {"content": {"parts": [{"text": text}], "role": "model"}}
        return _events(content | about | {"actions": {name: {} for name in deltas}} | more)

    usage = {"promptTokenCount": 10, "candidatesTokenCount": len(words)}
    whole = event("".join(words), partial=False, finishReason="STOP", usageMetadata=usage)
    return Stream(b": open\n\n", [event(word, partial=True) for word in words], whole)


def _langgraph(words: list[str]) -> Stream:
    """Its message has no id, since every turn gets these same bytes."""
    about = {f"langgraph_field_{number}": _UUID for number in range(15)}
    message: dict[str, Any] = {"additional_kwargs": {}, "response_metadata": {}, "name": None}
    message |= {"tool_calls": [], "invalid_tool_calls": [], "usage_metadata": None, "id": ""}
    chunk = message | {"type": "AIMessageChunk", "tool_call_chunks": [], "chunk_position": None}
    usage = {"usage_metadata": {"input_tokens": 10, "output_tokens": len(words)}}
    state = {"messages": [message | usage | {"type": "ai", "content": "".join(words)}]}
    return Stream(
        _named("metadata", {"run_id": _UUID, "attempt": 1})
        + 2 * _named("checkpoints", {"config": about, "values": {}, "next": ["agent"]}),
        [_named("messages", [chunk | {"content": word}, about]) for word in words],
        _named("messages", [chunk | usage | {"content": ""}, about])
        + _named("updates", {"agent": state})
        + _named("checkpoints", {"config": about, "values": state, "next": []}),
    )


STREAMS: dict[str, Callable[[list[str]], Stream]] = {
    "openai": _openai,
    "http": _ai_sdk,  # the smallest events
    "ai-sdk": _ai_sdk,
    "websocket": _websocket,
    "adk": _adk,
    "langgraph": _langgraph,
}
