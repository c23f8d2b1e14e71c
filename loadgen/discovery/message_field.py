"""Finds where a request holds the user's message and the conversation's id."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus

from loadgen.wire.finder.fields import words_in

MESSAGE, HISTORY = "{{ message }}", "{{ history }}"
CONVERSATION, FRESH_UUID = "{{ task_id }}", "{{ conversation }}"

_MESSAGE_WORDS = (  # the likeliest first
    "message", "query", "question", "prompt", "input", "text", "content", "msg", "utterance", "q",
)  # fmt: skip
_NOT_THE_MESSAGE = {"system", "id", "type", "instructions", "mode", "model", "role", "format"}
_CONVERSATION = re.compile(r"(conversation|session|thread|chat)( id)?")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_Place = tuple[Any, str | int]  # a dictionary or list, and a key in it


def message_rank(name: str) -> int | None:
    """How likely a field of this name is to hold the message; 0 is the likeliest."""
    words = words_in(name)
    if _NOT_THE_MESSAGE.intersection(words):
        return None
    return min((_MESSAGE_WORDS.index(w) for w in words if w in _MESSAGE_WORDS), default=None)


def names_the_conversation(name: str) -> bool:
    return bool(_CONVERSATION.fullmatch(" ".join(words_in(name))))


def templated(given: Any, written: Any) -> Any:
    """`written`, the profile's spelling of the body `given`, with templates in it.

    None if it has no place for a message.
    """
    root, wrapped = {"": given}, {"": written}
    places = list(_places(root, wrapped))
    for value, (holder, key) in places:
        if names_the_conversation(str(key)) and isinstance(value, str) and value:
            holder[key] = FRESH_UUID if _UUID.fullmatch(value) else CONVERSATION
    texts = [(value, place) for value, place in places if isinstance(value, str)]
    named = [place for _, place in texts if message_rank(str(place[1])) is not None]
    said = [value for value, (_, key) in texts if message_rank(str(key)) is not None]
    for value, (holder, key) in places:
        if named and _is_history(key, value):  # copied along, beside the message
            ends_in_it = _is_chat(value) and value[-1].get("content") in said
            holder[key] = _chat(holder[key]) if ends_in_it else []
        elif _is_chat(value):
            holder[key] = _chat(holder[key])
            return wrapped[""] if holder[key] else None
        elif _is_history(key, value):
            holder[key] = []
    prose = [(len(value), place) for value, place in texts if " " in value.strip()]
    if named:
        holder, key = min(named, key=lambda place: message_rank(str(place[1])) or 0)
    elif prose:
        holder, key = max(prose, key=lambda each: each[0])[1]
    else:
        return None
    holder[key] = MESSAGE
    return wrapped[""]


def templated_url(url: str) -> str | None:
    """The URL with the message in its query. None if it has no place for one."""
    base, _, query = url.partition("?")
    written = {key: value for key, _, value in (pair.partition("=") for pair in query.split("&"))}
    fields = templated({key: unquote_plus(value) for key, value in written.items()}, written)
    return fields and f"{base}?{'&'.join(f'{key}={value}' for key, value in fields.items())}"


def without_conversation(body: Any) -> Any:
    """The body without the id that loadgen made up, for a server that makes its own."""
    if not isinstance(body, dict):
        return body
    return {
        key: without_conversation(value)
        for key, value in body.items()
        if value not in (CONVERSATION, FRESH_UUID)
    }


def _places(given: Any, written: Any) -> Iterator[tuple[Any, _Place]]:
    """Each value of `given`, with its place in `written`. It does not look inside a chat."""
    for key in given if isinstance(given, dict) else range(len(given)):
        yield given[key], (written, key)
        is_chat = _is_chat(given[key]) or _is_history(key, given[key])
        if isinstance(given[key], dict | list) and not is_chat:
            yield from _places(given[key], written[key])


def _is_history(key: str | int, value: Any) -> bool:
    return isinstance(value, list) and "history" in words_in(str(key))


def _is_chat(value: Any) -> bool:
    if not isinstance(value, list) or not value or not all(isinstance(m, dict) for m in value):
        return False
    return value[-1].get("role", value[-1].get("type")) in ("user", "human")


def _chat(messages: list[dict[str, Any]]) -> Any:
    """A list of messages, without the conversation that happened to be copied."""
    system, last = [m for m in messages if m.get("role") == "system"], messages[-1]
    if not system and last.keys() == {"role", "content"} and isinstance(last["content"], str):
        return HISTORY
    said = templated(last, last)
    return said and [*system, said]
