"""A recorded reply, taken apart so that its values can be rewritten and its events kept.

A stream may split a value over several events. So the pieces of each streamed text are joined,
rewritten as one, and cut again in the same proportions.
"""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from loadgen.cassettes.format import DependencyKind, RecordedCall
from loadgen.cassettes.substitutions import DEEPEST, Rewrite, is_value, rewritten
from loadgen.wire.core.readers import parse_json

# The fields in which the model APIs, and most other streams, send a text piece by piece.
_STREAMED = {
    "content", "text", "delta", "arguments", "partial_json", "thinking", "reasoning",
    "reasoning_content", "refusal", "transcript", "token", "chunk", "response", "output", "answer",
}  # fmt: skip
# Events whose values for these fields differ are pieces of different texts.
_POSITIONS = ("type", "index", "output_index", "content_index", "summary_index")
# A protocol's own words, which a task's value may happen to equal.
_KEYWORDS = {
    "type",
    "role",
    "object",
    "finish_reason",
    "stop_reason",
    "status",
    "jsonrpc",
    "method",
}
_DATA = {"input", "structuredContent"}  # below these, all is the task's and none the protocol's
_DATA_LINE = re.compile(r"^data: ?([^\r\n]*)", re.MULTILINE)
# These stand in place of the name of a field.
RPC_ID, PROGRESS_TOKEN, _NO_FIELD = "<id>", "<progressToken>", ""
NAME = "<name>"  # of a model or a tool, which is never a task's value


@dataclass(eq=False)
class _Value:
    """One value of a reply, in the pieces that it came in."""

    name: str  # of its field
    in_json: bool
    pieces: list[Any] = field(default_factory=list)

    @property
    def whole(self) -> Any:
        return self.pieces[0] if len(self.pieces) == 1 else "".join(self.pieces)

    def encoded(self, whole: Any) -> list[bytes]:
        pieces = [whole] if len(self.pieces) == 1 else _cut_like(str(whole), self.pieces)
        if self.in_json:
            return [msgspec.json.encode(piece) for piece in pieces]
        return [piece.encode() for piece in pieces]


_Segment = bytes | tuple[_Value, int]  # fixed, or a piece of a value


class ReplyTemplate:
    """The parts of a reply: a stream's events, or one whole body."""

    def __init__(self, kind: DependencyKind, content_type: str, parts: Sequence[str]) -> None:
        self._kind = kind
        self._streamed = len(parts) > 1
        self._values: dict[Hashable, _Value] = {}
        self._parts: list[list[_Segment]] = []
        is_sse = _is_event_stream(content_type, parts[0] if parts else "")
        for part in parts:
            self._parts.append(_merged(self._event(part) if is_sse else self._body(part)))

    def values(self) -> Iterator[tuple[str, Any]]:
        """Each value that `fill` may change, whole, with the name of its field."""
        return ((value.name, value.whole) for value in self._values.values())

    def fill(self, rewrite: Rewrite, given: Mapping[str, Any] | None = None) -> list[bytes]:
        """The parts with their values rewritten.

        `given` is for replay. It has whole values by field name, and with it names are left alone.
        """
        encoded = {}
        for value in self._values.values():
            if given and value.name in given:
                whole = given[value.name]
            elif given is not None and value.name == NAME:
                whole = value.whole
            else:
                whole = rewritten(value.whole, rewrite)
            encoded[value] = value.encoded(whole)
        return [
            b"".join([s if isinstance(s, bytes) else encoded[s[0]][s[1]] for s in segments])
            for segments in self._parts
        ]

    def _event(self, event: str) -> Iterator[_Segment]:
        lines = list(_DATA_LINE.finditer(event))
        if len(lines) > 1 and _structure("\n".join(line[1] for line in lines)) is not None:
            yield self._plain(event[: lines[0].start(1)])
            yield from self._body(" ".join(line[1] for line in lines))
            yield self._plain(event[lines[-1].end() :])
            return
        done = 0
        for line in lines:
            yield self._plain(event[done : line.start(1)])
            if line[1] == "[DONE]":
                yield b"[DONE]"
            else:
                yield from self._body(line[1])
            done = line.end()
        yield self._plain(event[done:])

    def _plain(self, text: str) -> _Segment:
        """What stands around an event's data. Only a comment or an id can hold a value."""
        if re.fullmatch(r"(event: ?[\w.-]*|data: ?|\s)*", text):
            return text.encode()
        return self._single(_NO_FIELD, text, in_json=False)

    def _body(self, text: str) -> Iterator[_Segment]:
        structure = _structure(text)
        if structure is None:
            yield self._piece((), _NO_FIELD, text, in_json=False)
            return
        if self._kind == "mcp" and isinstance(structure, dict):
            yield from self._json(structure, _NO_FIELD, ("rpc",), False, 0)
        else:
            yield from self._json(structure, _NO_FIELD, (), self._kind == "http", 0)
        yield text[len(text.rstrip()) :].encode()  # as ends a line of JSON Lines

    def _json(
        self, value: Any, name: str, place: tuple[Hashable, ...], is_data: bool, depth: int
    ) -> Iterator[_Segment]:
        if isinstance(value, dict | list) and depth >= DEEPEST:
            yield b"null"
        elif isinstance(value, dict):
            yield from self._object(value, place, is_data, depth)
        elif isinstance(value, list):
            yield b"["
            for number, item in enumerate(value):
                if number:
                    yield b","
                is_indexed = isinstance(item, dict) and "index" in item
                own = place if is_indexed else (*place, number)
                yield from self._json(item, name, own, is_data, depth + 1)
            yield b"]"
        elif isinstance(value, str) and self._streamed and name in _STREAMED:
            yield self._piece(place, name, value, in_json=True)
        elif value is None or isinstance(value, bool):
            yield msgspec.json.encode(value)
        elif is_data or (isinstance(value, str) and name not in _KEYWORDS):
            is_name = not is_data and name in ("name", "model")
            yield self._single(NAME if is_name else name, value, in_json=True)
        else:
            yield msgspec.json.encode(value)

    def _object(
        self, fields: dict[str, Any], place: tuple[Hashable, ...], is_data: bool, depth: int
    ) -> Iterator[_Segment]:
        is_answer = place == ("rpc",) and "method" not in fields
        place = (*place, *(str(fields.get(key)) for key in _POSITIONS))
        yield b"{"
        for number, (key, item) in enumerate(fields.items()):
            if number:
                yield b","
            yield self._single(_NO_FIELD, key, True) if is_value(key) else msgspec.json.encode(key)
            yield b":"
            if key == "id" and is_answer:
                yield self._single(RPC_ID, item, in_json=True)
            elif key == "progressToken" and self._kind == "mcp" and not is_data:
                yield self._single(PROGRESS_TOKEN, item, in_json=True)
            elif key == "logprobs" and self._kind == "model":  # they spell the text once more
                yield b"[]" if isinstance(item, list) else b"null"
            else:
                yield from self._json(item, key, (*place, key), is_data or key in _DATA, depth + 1)
        yield b"}"

    def _single(self, name: str, value: Any, in_json: bool) -> _Segment:
        """A value that is whole. Equal ones are rewritten once, as each event repeats its id."""
        key = name, repr(value), in_json
        return self._values.setdefault(key, _Value(name, in_json, [value])), 0

    def _piece(self, place: Hashable, name: str, text: str, in_json: bool) -> _Segment:
        value = self._values.setdefault(("piece", place), _Value(name, in_json))
        value.pieces.append(text)
        return value, len(value.pieces) - 1


def template_of(call: RecordedCall, kind: DependencyKind) -> ReplyTemplate:
    """The template of a call's reply. That of a binary one has no parts."""
    parts = [] if call.binary else [text for _, text in call.parts]
    return ReplyTemplate(kind, call.headers.get("content-type", ""), parts)


def _is_event_stream(content_type: str, start: str) -> bool:
    return "event-stream" in content_type.lower() or start.startswith(("data:", "event:"))


def _structure(text: str) -> Any:
    value = parse_json(text.encode())
    return value if isinstance(value, dict | list) else None


def _merged(segments: Iterator[_Segment]) -> list[_Segment]:
    merged: list[_Segment] = []
    for segment in segments:
        if merged and isinstance(segment, bytes) and isinstance(last := merged[-1], bytes):
            merged[-1] = last + segment
        else:
            merged.append(segment)
    return merged


def _cut_like(text: str, pieces: list[str]) -> list[str]:
    ends = list(accumulate(map(len, pieces), initial=0))
    cuts = [-(-end * len(text) // max(ends[-1], 1)) for end in ends]
    return [text[start:end] for start, end in pairwise(cuts)]
