"""What one AG-UI run adds to its thread: messages, and the tool calls that they reveal."""

from dataclasses import dataclass
from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import as_text, objects_in, parse_json

ThreadMessage = dict[str, Any]


@dataclass
class Revealed:
    """A call that the agent made by itself."""

    function: dict[str, str]  # name and arguments, as they are in the thread's message
    started_s: float
    ended_s: float | None = None
    result: str | None = None
    failure: FailureKind | None = None
    subagent: str = ""  # the run of the subagent that made it, if one did


class Thread:
    """A thread's messages. It starts from those that were sent, of which the last is the user's."""

    def __init__(self, sent: list[ThreadMessage]) -> None:
        self.messages = list(sent)
        self.calls: list[Revealed] = []
        self._asked = sent[-1]
        self._first_new = len(sent)
        self._by_id: dict[str, ThreadMessage] = {}
        self._calls_by_id: dict[str, Revealed] = {}
        self._entities: dict[str, dict[str, Any]] = {}  # the tool calls within messages

    @property
    def answer(self) -> str:
        """All that the agent said to its user in this run, and nothing that its subagents said."""
        texts = (
            text_in(m.get("content")) for m in self.messages[self._first_new :] if is_answer(m)
        )
        return "\n".join(filter(None, texts))

    def message(self, identity: str, role: str, subagent: str = "") -> ThreadMessage:
        if identity not in self._by_id:
            self._by_id[identity] = {"id": identity, "role": role, "content": ""}
            if subagent:
                self._by_id[identity]["subagentRunId"] = subagent
            self.messages.append(self._by_id[identity])
        return self._by_id[identity]

    def has_call(self, call_id: str) -> bool:
        return call_id in self._calls_by_id

    def is_open(self, call_id: str) -> bool:
        return call_id in self._calls_by_id and self._calls_by_id[call_id].result is None

    def start_call(
        self, call_id: str, name: str, parent: str | None, at_s: float, subagent: str = ""
    ) -> None:
        """Start a tool call. A repeated id restarts its call, or is a new one after a result."""
        if self.is_open(call_id):
            self._calls_by_id[call_id].function["arguments"] = ""
            return
        function = {"name": name, "arguments": ""}
        entity = self._entities[call_id] = {"id": call_id, "type": "function", "function": function}
        holder = self.message(parent or f"{call_id}-{len(self.calls)}", "assistant", subagent)
        holder["toolCalls"] = [*objects_in(holder.get("toolCalls")), entity]
        self._reveal(call_id, function, at_s, subagent)

    def add_arguments(self, call_id: str, delta: str, at_s: float) -> None:
        if self.is_open(call_id):
            call = self._calls_by_id[call_id]
            call.function["arguments"] += delta
            call.started_s = at_s  # the tool cannot run before its arguments are whole

    def add_result(self, identity: str, call_id: str, content: Any, at_s: float) -> None:
        if self.is_open(call_id):
            subagent = self._calls_by_id[call_id].subagent
            message = self.message(identity, "tool", subagent)
            if message.get("role") != "tool" or "toolCallId" in message:  # its id was used before
                message = self.message(f"{identity}-{len(self.messages)}", "tool", subagent)
            message |= {"toolCallId": call_id, "content": content}
            self._note_result(message, at_s)

    def set_encrypted_value(self, identity: str, value: str, of_call: bool, at_s: float) -> None:
        """Keep a provider's opaque value, which must go back with its message or call."""
        entity = (self._entities if of_call else self._by_id).get(identity)
        if entity is not None:
            entity["encryptedValue"] = value
            self._note_result(entity, at_s)

    def replace(self, snapshot: Any, at_s: float) -> None:
        """Take the server's own view, unless it is from before the user's message."""
        messages, asked = objects_in(snapshot), self._asked
        users = [place for place, each in enumerate(messages) if each.get("role") == "user"]
        places = [place for place in users if messages[place].get("id") == asked["id"]]
        if not places and len(users) >= sum(each.get("role") == "user" for each in self.messages):
            places = users  # the server has given it an id of its own
        if not places:
            return
        self.messages, self._first_new = messages, places[-1] + 1
        self._by_id = {str(each.get("id")): each for each in messages[self._first_new :]}
        for message in messages[self._first_new :]:
            for call in objects_in(message.get("toolCalls")):
                function, call_id = call.get("function"), str(call.get("id"))
                if isinstance(function, dict) and call_id not in self._calls_by_id:
                    whole = {key: as_text(function.get(key, "")) for key in ("name", "arguments")}
                    self._reveal(call_id, whole, at_s, as_text(message.get("subagentRunId") or ""))
            self._note_result(message, at_s)

    def _reveal(self, call_id: str, function: dict[str, str], at_s: float, subagent: str) -> None:
        self._calls_by_id[call_id] = Revealed(function, at_s, subagent=subagent)
        self.calls.append(self._calls_by_id[call_id])

    def _note_result(self, message: ThreadMessage, at_s: float) -> None:
        if call := self._calls_by_id.get(str(message.get("toolCallId"))):
            if call.result is None:
                call.result, call.ended_s = text_in(message.get("content")), at_s
            if _reports_failure(message):
                call.failure = FailureKind.TOOL_ERROR


def is_answer(message: ThreadMessage) -> bool:
    return message.get("role") == "assistant" and not message.get("subagentRunId")


def text_in(content: Any) -> str:
    if isinstance(content, list):
        return "".join(as_text(part.get("text", "")) for part in objects_in(content))
    return "" if content is None else as_text(content)


def _reports_failure(message: ThreadMessage) -> bool:
    """Whether a tool's result is a failure. AG-UI has no field for it, so frameworks differ."""
    text = text_in(message.get("content"))
    if message.get("error") or text.startswith("Error:"):
        return True
    value = parse_json(text.encode())
    if isinstance(value, dict) and (value.get("error") or value.get("isError")):
        return True
    sealed = parse_json(as_text(message.get("encryptedValue")).encode())
    note = sealed.get("pydantic_ai") if isinstance(sealed, dict) else None
    return isinstance(note, dict) and note.get("outcome", "success") != "success"
