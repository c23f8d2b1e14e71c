"""The fields of a JSON reply, and how likely each is to hold the answer."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from loadgen.profile.secrets import looks_like_a_token, names_a_secret

Path = tuple[str | int, ...]

_MAX_DEPTH = 12
_ANSWER_KEYS = (  # the likeliest first
    "answer", "reply", "response", "output", "completion", "result", "delta", "text", "content",
    "token", "chunk", "message", "msg", "data",
)  # fmt: skip
_LABEL_KEYS = frozenset({
    "id", "ids", "uuid", "at", "time", "timestamp", "date", "created", "model", "provider",
    "status", "state", "type", "kind", "role", "event", "object", "reason", "url", "version",
    "name", "author", "session", "conversation", "thread", "fingerprint", "format", "mode",
})  # fmt: skip
# Nothing below one of these is the answer.
_ASIDES = frozenset({
    "input", "inputs", "prompt", "question", "request", "echo", "user", "human", "system",
    "reasoning", "thinking", "thought", "thoughts", "metadata", "meta", "debug", "error", "errors",
    "sources", "citations", "documents", "references", "tool", "tools", "usage", "warning",
})  # fmt: skip
_NOT_THE_AGENT = re.compile(r"(?i)^(user|human|system)|tool|reason|think|thought|error")
_ASIDE_EVENT = re.compile(r"(?i)status|progress|^log|debug|ping|heartbeat|typing|^ack")
_RECEIPT = re.compile(r"(?i)\W*(ok|success(ful)?|done|accepted|queued|pending|started)\W*")
_KIND_KEYS = ("type", "event", "kind", "object")
_FIRST_IS_BEST = ("choices", "candidates")


class Field(NamedTuple):
    path: Path
    value: Any

    @property
    def key(self) -> str:
        return next((part for part in reversed(self.path) if isinstance(part, str)), "")


def words_in(name: str) -> list[str]:
    """The words of a name such as `chatInput` or `session_id`, in lower case."""
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def fields_of(value: Any, path: Path = ()) -> Iterator[Field]:
    """Each plain value, except in a part that is marked as the user's, a tool's or reasoning."""
    if len(path) > _MAX_DEPTH:
        return
    if isinstance(value, dict):
        marks = [value.get(key) for key in ("role", "author", "sender", *_KIND_KEYS)]
        if value.get("thought") is True or any(
            isinstance(mark, str) and _NOT_THE_AGENT.search(mark) for mark in marks
        ):
            return
        for key, item in value.items():
            yield from fields_of(item, (*path, key))
    elif isinstance(value, list) and value:
        # A list of messages grows with the conversation, and the answer is its last.
        place = 0 if path and path[-1] in _FIRST_IS_BEST else -1
        yield from fields_of(value[place], (*path, place))
    elif not isinstance(value, list):
        yield Field(path, value)


def kind_of(event: Any) -> tuple[str, str] | None:
    """The key and the value that say what sort of event this is."""
    for key in _KIND_KEYS:
        if isinstance(event, dict) and isinstance(event.get(key), str):
            return key, event[key]
    return None


def is_aside(event_name: str) -> bool:
    return bool(_NOT_THE_AGENT.search(event_name) or _ASIDE_EVENT.search(event_name))


def answer_score(path: Path, text: str, said: str, expected: str | None) -> float:
    """How likely this text is to be the answer. 0 for an echo, an id or a label."""
    names = [words_in(part) for part in path if isinstance(part, str)]
    last, text = names[-1] if names else [], text.strip()
    if not text or text == said.strip() or _RECEIPT.fullmatch(text) or looks_like_a_token(text):
        return 0
    if (last and last[-1] in _LABEL_KEYS) or any(_ASIDES.intersection(name) for name in names):
        return 0
    is_right = bool(expected and re.search(rf"\b{re.escape(expected)}\b", text))
    is_prose = " " in text or not text.isascii()
    if not is_prose and names_a_secret("_".join(last)) and not is_right:
        return 0
    rank = min((_ANSWER_KEYS.index(word) for word in last if word in _ANSWER_KEYS), default=None)
    is_code = not is_prose and bool(re.search(r"[A-Za-z]", text) and re.search(r"\d", text))
    if not is_right and (is_code or (rank is None and not is_prose)):
        return 0
    named = 0 if rank is None else 3 - rank / len(_ANSWER_KEYS)
    quotes_the_user = said.strip() in text
    return 1 + named + 4 * is_right + is_prose - 0.9 * quotes_the_user


def jmespath_of(path: Path) -> str:
    text = ""
    for part in path:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += "." + (
                part if re.fullmatch(r"[A-Za-z_]\w*", part, re.ASCII) else json.dumps(part)
            )
    return text.removeprefix(".") or "@"


def equals(key: str, value: str) -> str:
    """JMESPath that is true where the key has this value."""
    if re.fullmatch(r"[\w .:/\[\]-]*", value, re.ASCII):
        return f"{key} == '{value}'"
    return f"{key} == `{json.dumps(value).replace('`', chr(92) + '`')}`"
