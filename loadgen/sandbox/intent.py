"""Decides which of the offered tools a user's message asks for, and with what arguments."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from loadgen.sandbox.words import (
    READ,
    ids_in,
    is_question,
    names_in,
    numbers_in,
    sentences_in,
    words_in,
)
from loadgen.wire.core.readers import object_in
from loadgen.wire.llm.prompt import Function

_JOINT = re.compile(r"(?=\b(?:and|then)\b)")
_FORBIDS = re.compile(r"\b(do not|don.t|never)\b", re.I)
_EMPTY_VERBS = frozenset(words_in("issue process create make do request start return"))
_FREE_TEXT = frozenset(words_in("query question text message prompt reason expression body note"))

_words_of_tool = lru_cache(maxsize=1024)(words_in)  # the same tools come with every request


class IntendedCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def calls_for(
    message: str, earlier: str, tools: Sequence[Function], insist: bool
) -> list[IntendedCall]:
    """Return the tool calls that a message asks for.

    `earlier` is what was said before. With `insist` there is a call even if none fits.
    """
    calls: dict[bytes, IntendedCall] = {}
    for tool, clause in _asked(message, tools):
        before, _, after = message.partition(clause)
        # "It" is the id mentioned last, and one in this message is nearer than any before it.
        context = f"{earlier}\n{after}\n{before}"
        ids = ids_in(clause)
        step = sum(_takes_id(*field) for field in _required(tool)) or len(ids) or 1
        for at in range(0, len(ids) or 1, step):
            arguments = _arguments(tool, ids[at : at + step], clause, context)
            if None not in arguments.values():
                call = IntendedCall(tool.name, arguments)
                calls[msgspec.json.encode(call)] = call
    if insist and not calls:
        arguments = _arguments(tools[0], ids_in(message), message, earlier)
        guessed = {name: message if value is None else value for name, value in arguments.items()}
        return [IntendedCall(tools[0].name, guessed)]
    return list(calls.values())


def _asked(message: str, tools: Sequence[Function]) -> Iterator[tuple[Function, str]]:
    """Yield each tool that is asked for, with its clause.

    A clause asks for one tool at most. One that asks for none continues the clause before.
    """
    for sentence in sentences_in(message):
        tool, clause = None, ""
        for part in _JOINT.split(sentence):
            if _FORBIDS.search(part):
                break
            words, question = set(words_in(part)), is_question(part)
            fits = [_fit(each, words, question) for each in tools]
            if max(fits):
                if tool:
                    yield tool, clause
                tool, clause = tools[fits.index(max(fits))], ""
            clause += part
        if tool:
            yield tool, clause


def _fit(tool: Function, words: set[str], question: bool) -> int:
    """Score a tool: 0 if it is not asked for, and otherwise more for more words in common."""
    name, description = _words_of_tool(tool.name), _words_of_tool(tool.description or "")
    fields = set(_words_of_tool(" ".join(field for field, _ in _required(tool))))
    shared = 2 * len(words & set(name)) + len(words & {*description, *fields})
    verbs = [word for word in name if word not in fields and word not in _EMPTY_VERBS]
    actions = {*(verbs or name)[:1], *description[:1]} - _EMPTY_VERBS
    if READ in actions or READ in name:
        # "The status of my refund" names a write, yet asks only to read.
        return shared + 100 if READ in words else shared * question
    return shared + 10 if words & actions else 0


def _required(tool: Function) -> list[tuple[str, dict[str, Any]]]:
    schema = tool.parameters or {}
    names, properties = schema.get("required"), object_in(schema.get("properties"))
    if not isinstance(names, list):
        return []
    return [(name, object_in(properties.get(name))) for name in names if isinstance(name, str)]


def _kind(schema: dict[str, Any]) -> Any:
    if schema.get("enum") and isinstance(schema["enum"], list):
        return "enum"
    kind = schema.get("type") or "string"
    return kind[0] if isinstance(kind, list) else kind


def _takes_id(name: str, schema: dict[str, Any]) -> bool:
    return _kind(schema) == "string" and _FREE_TEXT.isdisjoint(_words_of_tool(name))


def _arguments(tool: Function, ids: list[str], clause: str, context: str) -> dict[str, Any]:
    """Fill in a tool's required arguments, with None where the conversation has no value."""
    strings = iter([*ids, *names_in(clause), *reversed(ids_in(context))])
    numbers = iter([*numbers_in(clause), *reversed(numbers_in(context))])
    arguments: dict[str, Any] = {}
    for name, schema in _required(tool):
        match _kind(schema):
            case "enum":
                named = (each for each in schema["enum"] if str(each).lower() in clause.lower())
                arguments[name] = next(named, schema["enum"][0])
            case "integer" | "number" as kind:
                number = next(numbers, None)
                whole = number and (kind == "integer" or "." not in number)
                arguments[name] = number and (int(float(number)) if whole else float(number))
            case "boolean":
                arguments[name] = True
            case "array":
                arguments[name] = ids or ids_in(context)[-1:]
            case "object":
                arguments[name] = {}
            case _ if _takes_id(name, schema):
                arguments[name] = next(strings, None) or next(numbers, None)
            case _:
                arguments[name] = clause.strip()
    return arguments
