"""Reads an A2A agent's reply, in version 1.0 or 0.3, whole or as a stream."""

from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.core import jsonrpc
from loadgen.wire.core.readers import (
    NOT_JSON,
    StreamReader,
    as_text,
    object_in,
    objects_in,
    parse_json,
    shown,
)
from loadgen.wire.core.reply import Progress

INPUT_REQUIRED = "input_required"
_ANSWERED = ("completed", INPUT_REQUIRED)
_UNDER_WAY = ("submitted", "working")
_WRAPPERS = ("task", "message", "statusUpdate", "artifactUpdate")


class A2AReply(jsonrpc.RpcReply):
    """An A2A reply. `text` is the task's artifacts or last message; `data` its last data part."""

    task: str | None = None
    context: str | None = None
    state: str | None = None  # in lower case, as `input_required`
    pending: bool = False  # the task is still under way, and must be polled
    status_id: tuple[Any, ...] = ()  # tells one status from the next
    artifacts: dict[str, list[Any]] = {}  # the parts of each, those of earlier turns included


class A2AReader(StreamReader):
    """Reads the reply to one A2A request.

    `resumed` is the reply that interrupted this task; its text does not count as an answer again.
    With `waited`, the server was asked to hold its reply until the task had dealt with the message.
    """

    _reply: A2AReply

    def __init__(self, resumed: A2AReply | None = None, *, waited: bool = False) -> None:
        super().__init__()
        self._earlier = resumed or A2AReply()
        self._reply = A2AReply(task=self._earlier.task, context=self._earlier.context)
        self._waited = waited
        self._artifacts: dict[str, list[Any]] = {}
        self._last_word: list[Any] = []
        self._answered = False
        self._spoke = bool(self._earlier.artifacts)  # the agent has sent a part of any kind

    def _read_whole(self, body: bytes, value: Any) -> None:
        self._read_message(body, value, None)
        reply = self._reply
        reply.pending = not self._answered and reply.failure is None
        if reply.pending and not (reply.task and reply.state):
            self._fail(
                FailureKind.MALFORMED, "the reply holds neither a task nor a message", shown(body)
            )
        self._compose()

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        if data.strip():
            self._read_message(data, parse_json(data), at_s)

    def _end_stream(self, unfinished: bytes | None) -> None:
        if not self._answered:
            self._fail(
                FailureKind.ENDED_EARLY,
                "the stream ended before the task did",
                f"it was {self._reply.state}",
            )
        self._compose()

    def _read_message(self, raw: bytes, value: Any, at_s: float | None) -> None:
        if value is NOT_JSON:
            self._fail(FailureKind.MALFORMED, "the reply is not valid JSON", shown(raw))
        elif isinstance(value, dict) and (error := jsonrpc.error_in(value)):
            self._reply.code = jsonrpc.error_code(value)
            self._reply.refused = jsonrpc.is_refusal(self._reply.code)
            self._fail_with(error)
        elif isinstance(value, dict) and isinstance(result := value.get("result"), dict):
            wrapped = (result[key] for key in _WRAPPERS if isinstance(result.get(key), dict))
            self._read_result(next(wrapped, result), at_s)
        else:
            self._fail(FailureKind.MALFORMED, "the reply is not a JSON-RPC result", shown(raw))

    def _read_result(self, item: dict[str, Any], at_s: float | None) -> None:
        """Read one result by its fields, which both versions share, and not by its label."""
        reply = self._reply
        if isinstance(item.get("contextId"), str):
            reply.context = item["contextId"]
        if not _is_well_formed(item):
            self._fail(FailureKind.MALFORMED, "the result is not one of A2A", as_text(item))
        elif isinstance(item.get("artifact"), dict):
            self._read_artifact(item["artifact"], bool(item.get("append")), at_s)
        elif isinstance(item.get("status"), dict):
            whole_task = "taskId" not in item
            task = item.get("id" if whole_task else "taskId")
            reply.task = task if isinstance(task, str) else reply.task
            for artifact in objects_in(item.get("artifacts")):
                name, parts = _name_of(artifact), objects_in(artifact.get("parts"))
                if _text_in(parts) != _text_in(self._earlier.artifacts.get(name, [])):
                    self._read_artifact(artifact, False, at_s)
            self._spoke |= not all(map(_is_users, objects_in(item.get("history"))))
            self._read_status(item["status"], whole_task, at_s)
        elif "parts" in item and not _is_users(item):
            # Within a task's stream a message is only a remark: the status says when it is over.
            alone = reply.state is None
            self._hear(objects_in(item["parts"]), alone, at_s)
            if alone:
                self._end_with(objects_in(item["parts"]))

    def _read_artifact(self, artifact: dict[str, Any], append: bool, at_s: float | None) -> None:
        name, parts = _name_of(artifact), objects_in(artifact.get("parts"))
        self._hear(parts, True, at_s)
        if append:
            self._artifacts.setdefault(name, []).extend(parts)
        else:
            self._artifacts[name] = parts

    def _read_status(self, status: dict[str, Any], whole_task: bool, at_s: float | None) -> None:
        reply = self._reply
        state = str(status.get("state")).lower().removeprefix("task_state_").replace("-", "_")
        message = status["message"] if isinstance(status.get("message"), dict) else {}
        parts = [] if _is_users(message) else objects_in(message.get("parts"))
        reply.state = state
        reply.status_id = (state, status.get("timestamp"), message.get("messageId"))
        # A resumed task is first shown as it was left, with the question of the turn before.
        if whole_task and not self._waited and reply.status_id == self._earlier.status_id:
            return
        if state in _UNDER_WAY:
            self._hear(parts, False, at_s)
        elif state in _ANSWERED:
            self._hear(parts, True, at_s)
            self._end_with(parts)
        else:
            reply.refused = True
            self._fail(
                FailureKind.REPORTED,
                f"the task's state is {state}",
                _text_in(parts) or "no reason given",
            )

    def _hear(self, parts: list[Any], is_answer: bool, at_s: float | None) -> None:
        self._spoke |= not all(map(_is_blank, parts))
        if at_s is not None and (text := _text_in(parts)):
            self._count_delta(text if is_answer else None, at_s)

    def _end_with(self, parts: list[Any]) -> None:
        self._last_word, self._answered = parts, True
        self.progress = Progress.DONE
        if not self._spoke and self._reply.state != INPUT_REQUIRED:
            self._reply.refused = True
            self._fail(FailureKind.NO_ANSWER, "the reply is empty", "no message and no artifact")

    def _compose(self) -> None:
        reply = self._reply
        said = [parts for parts in self._artifacts.values() if _text_in(parts)]
        if not said or reply.state == INPUT_REQUIRED:
            said.append(self._last_word)
        reply.text = "\n".join(filter(None, map(_text_in, said)))
        values = [part["data"] for parts in said for part in parts if "data" in part]
        reply.data = values[-1] if values else None
        reply.artifacts = self._earlier.artifacts | self._artifacts


def _is_well_formed(item: dict[str, Any]) -> bool:
    """Whether a result is a task, a message or an update, and all of its parts can be read."""
    status, artifacts = item.get("status"), item.get("artifacts") or []
    if not (isinstance(status, dict) or item.get("artifact") or "parts" in item or "role" in item):
        return False
    if not isinstance(artifacts, list):
        return False
    holders = [item, item.get("artifact"), object_in(status).get("message"), *artifacts]
    return all(_has_readable_parts(holder) for holder in holders if holder)


def _has_readable_parts(holder: Any) -> bool:
    if not isinstance(holder, dict):
        return False
    parts = holder.get("parts") or []
    return objects_in(parts) == parts and all(isinstance(p.get("text") or "", str) for p in parts)


def _name_of(artifact: dict[str, Any]) -> str:
    return str(artifact.get("artifactId"))


def _is_blank(part: dict[str, Any]) -> bool:
    return isinstance(text := part.get("text"), str) and not text.strip()


def _is_users(message: dict[str, Any]) -> bool:
    return message.get("role") in ("user", "ROLE_USER")


def _text_in(parts: list[Any]) -> str:
    """Join the text parts. If there are none, return the data parts as JSON."""
    text = "".join(part["text"] for part in parts if isinstance(part.get("text"), str))
    return text or "\n".join(as_text(part["data"]) for part in parts if "data" in part)
