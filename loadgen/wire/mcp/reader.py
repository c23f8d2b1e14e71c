"""Reads one JSON-RPC reply of an MCP server, whether it comes as JSON or as a stream."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from loadgen.failures import FailureKind
from loadgen.wire.core import jsonrpc, sse
from loadgen.wire.core.readers import NOT_JSON, Json, StreamReader, as_text, parse_json, shown
from loadgen.wire.core.reply import Progress

_EVENT_ID = re.compile(rb"^id: ?(.*)$", re.MULTILINE)
_RETRY_MS = re.compile(rb"^retry: ?(\d{1,15})$", re.MULTILINE)


class ResumePoint(NamedTuple):
    """Where a stream can be taken up again, and how long its server asks the client to wait."""

    event_id: str
    wait_s: float | None


class McpReply(jsonrpc.RpcReply):
    """An MCP reply. `text` is a tool's text, and `data` its structuredContent or text as JSON."""

    result: dict[str, Any] | None = None  # as it came, also with isError
    resumable: bool = False  # the stream has no result yet, and its client may fetch the rest


class McpReader(StreamReader):
    """Reads one reply. With `tool_call`, a result that is not shaped like a tool's is a failure.

    `on_request` gets each request that the server makes of its client. It must not block.
    """

    _reply: McpReply

    def __init__(
        self, *, tool_call: bool = False, on_request: Callable[[Json], None] | None = None
    ) -> None:
        super().__init__()
        self._reply = McpReply()
        self._tool_call = tool_call
        self._on_request = on_request
        self._resumed_at: ResumePoint | None = None
        self._earlier_reads = 0  # on connections before this one

    @property
    def resume_point(self) -> ResumePoint | None:
        """Where to ask for the rest. None if the reply is over, or its events had no id."""
        if self._decoder is None or self.progress is Progress.DONE:
            return None
        lines = b"".join(self._received[self._earlier_reads :]).removeprefix(sse.BOM)
        whole = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n").rpartition(b"\n\n")[0]
        event_id, wait_s = self._resumed_at or ("", None)
        if ids := _EVENT_ID.findall(whole):
            event_id = ids[-1].decode(errors="replace")
        if waits_ms := _RETRY_MS.findall(whole):
            wait_s = int(waits_ms[-1]) / 1000
        return ResumePoint(event_id, wait_s) if event_id and event_id.isprintable() else None

    def resume(self) -> None:
        """Get ready for the rest of the stream, in which an event that was cut comes again."""
        self._resumed_at, self._earlier_reads = self.resume_point, len(self._received)
        self._decoder = sse.Decoder(keep_bare=True)

    def finish(self) -> McpReply:
        self._reply.resumable = self.resume_point is not None
        self._conclude()
        if self._status >= 300:
            self._reply.code = jsonrpc.error_code(self._reply.data)
        return self._reply

    def _read_whole(self, body: bytes, value: Any) -> None:
        self._reply.data = None
        if value is NOT_JSON:
            self._fail(FailureKind.MALFORMED, "the reply is not valid JSON", shown(body))
        elif not self._read_messages(value):
            self._fail(FailureKind.MALFORMED, "the reply is not a JSON-RPC result", shown(body))

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        if not data.strip():  # a resumable stream opens with an empty event
            return
        value = parse_json(data)
        messages = value if isinstance(value, list) else [value]
        if value is NOT_JSON:
            self._fail(FailureKind.MALFORMED, "an event is not valid JSON", shown(data))
        elif self._read_messages(value):
            self.progress = Progress.DONE
        elif name == "message" and not all(isinstance(m, dict) and "method" in m for m in messages):
            self._fail(FailureKind.MALFORMED, "an event is not a JSON-RPC message", shown(data))

    def _end_stream(self, unfinished: bytes | None) -> None:
        if self._reply.result is None:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before its result")
        else:
            self._reply.text = text_in(self._reply.result)

    def _read_messages(self, value: Any) -> bool:
        """Read JSON-RPC messages, and return whether the reply was among them."""
        for message in value if isinstance(value, list) else [value]:
            if not isinstance(message, dict):
                continue
            if "method" in message:
                if self._on_request and message.get("id") is not None:
                    self._on_request(message)
                continue
            if error := jsonrpc.error_in(message):
                self._reply.code = jsonrpc.error_code(message)
                self._reply.refused = jsonrpc.is_refusal(self._reply.code)
                self._fail_with(error)
                return True
            if isinstance(message.get("result"), dict):
                self._read_result(message["result"])
                return True
        return False

    def _read_result(self, result: dict[str, Any]) -> None:
        reply = self._reply
        reply.result, reply.text = result, text_in(result)
        reply.data = result.get("structuredContent")
        if reply.data is None and (value := parse_json(reply.text.encode())) is not NOT_JSON:
            reply.data = value
        kind = result.get("resultType") or "complete"
        reply.refused = bool(result.get("isError")) or kind == "input_required"
        if result.get("isError"):
            self._fail(FailureKind.TOOL_ERROR, None, reply.text or "(empty)")
        elif kind == "input_required" and (asked := result.get("inputRequests")):
            summary = "the server asks for input, which loadgen cannot give"
            self._fail(FailureKind.MALFORMED, summary, as_text(asked))
        elif kind != "complete":
            reply.paused = kind == "input_required" and isinstance(result.get("requestState"), str)
            self._fail(
                FailureKind.MALFORMED,
                "the result is not final",
                f"its resultType is {as_text(kind)}",
            )
        elif self._tool_call and not _is_tool_result(result):
            self._fail(FailureKind.MALFORMED, "the result has no content", as_text(result))


def text_in(result: dict[str, Any]) -> str:
    """Return the text of a tool's result, or else its structuredContent as JSON."""
    content = result.get("content")
    texts = [_text_of(block) for block in content] if isinstance(content, list) else []
    if not any(texts) and result.get("structuredContent") is not None:
        return as_text(result["structuredContent"])
    return "\n".join(text for text in texts if text)


def _text_of(block: Any) -> str | None:
    if not isinstance(block, dict):
        return None
    resource = block.get("resource")
    text = (resource if isinstance(resource, dict) else block).get("text", block.get("uri"))
    return None if text is None else as_text(text)


def _is_tool_result(result: dict[str, Any]) -> bool:
    return isinstance(result.get("content"), list) or result.get("structuredContent") is not None
