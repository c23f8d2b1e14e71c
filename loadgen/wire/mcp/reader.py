"""Reads one JSON-RPC reply of an MCP server, whether it comes as JSON or as a stream."""

from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.core import jsonrpc
from loadgen.wire.core.readers import NOT_JSON, StreamReader, as_text, parse_json, shown
from loadgen.wire.core.reply import Progress


class McpReply(jsonrpc.RpcReply):
    """An MCP reply. `text` is a tool's text, and `data` its structuredContent or text as JSON."""

    result: dict[str, Any] | None = None  # as it came, also with isError


class McpReader(StreamReader):
    """Reads one reply. With `tool_call`, a result that is not shaped like a tool's is a failure."""

    _reply: McpReply

    def __init__(self, *, tool_call: bool = False) -> None:
        super().__init__()
        self._reply = McpReply()
        self._tool_call = tool_call

    def finish(self) -> McpReply:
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
        if value is NOT_JSON:
            self._fail(FailureKind.MALFORMED, "an event is not valid JSON", shown(data))
        elif self._read_messages(value):
            self.progress = Progress.DONE

    def _end_stream(self, unfinished: bytes | None) -> None:
        if self._reply.result is None:
            self._fail(FailureKind.ENDED_EARLY, "the stream ended before its result")
        else:
            self._reply.text = text_in(self._reply.result)

    def _read_messages(self, value: Any) -> bool:
        """Read JSON-RPC messages, and return whether the reply was among them."""
        for message in value if isinstance(value, list) else [value]:
            if not isinstance(message, dict) or "method" in message:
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
        elif kind != "complete":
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
