"""Finds the answer in a reply, with the keys that read it: `answer`, `done` and the rest."""

import re
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

from loadgen.wire.core import sse
from loadgen.wire.core.json_lines import LineDecoder
from loadgen.wire.core.readers import END_OF_STREAM, NOT_JSON, parse_json
from loadgen.wire.finder.fields import (
    Field,
    Path,
    answer_score,
    equals,
    fields_of,
    is_aside,
    jmespath_of,
    kind_of,
    words_in,
)

_END_WORDS = frozenset({
    "done", "end", "ended", "complete", "completed", "finish", "finished", "stop", "final", "last",
    "result", "close", "closed",
})  # fmt: skip
_TOKEN_KEYS = {
    "input_tokens": re.compile(r"(input|prompt) (tokens|token count|eval count)|tokens in(put)?"),
    "output_tokens": re.compile(
        r"(output|completion|candidates) (tokens|token count)|eval count|tokens out(put)?"
    ),
}


class Event(NamedTuple):
    name: str  # "message" where it has none
    data: bytes
    value: Any  # the JSON in `data`, or NOT_JSON


class SampleReply(NamedTuple):
    """A whole reply as one event, or the events of a stream."""

    events: list[Event]
    streamed: bool

    @classmethod
    def of_body(cls, body: bytes, content_type: str = "") -> "SampleReply":
        if (value := parse_json(body)) is not NOT_JSON:
            return cls([Event("message", body, value)], streamed=False)
        if "event-stream" in content_type or re.match(rb"\s*(data|event|id|retry)?:", body):
            found = sse.Decoder(keep_bare=True).feed(body + b"\n\n")
            return cls([Event(name, data, parse_json(data)) for name, data in found], streamed=True)
        lines = cls.of_messages([data for _, data in LineDecoder().feed(body + b"\n")])
        if lines.events and isinstance(lines.events[0].value, dict):
            return lines
        return cls([Event("message", body, NOT_JSON)], streamed=False)

    @classmethod
    def of_messages(cls, messages: list[bytes]) -> "SampleReply":
        return cls([Event("message", data, parse_json(data)) for data in messages], streamed=True)

    @property
    def has_json(self) -> bool:
        """Whether it holds JSON that wraps its text. A bare 42 is text as it stands."""
        return any(isinstance(event.value, dict | list | str) for event in self.events)


class _Source(NamedTuple):
    """Where pieces of text come from: a path, in one sort of event."""

    path: Path
    kind: tuple[str, str] | None


def find_keys(sample: SampleReply, said: str, expected: str | None = None) -> dict[str, Any]:
    """The keys of a `target` that read this reply to the message `said`.

    They lack `answer` if no field looks like one. `expected` is a word of the right answer.
    """
    keys = _answer_keys(sample, said, expected)
    if sample.streamed and (done := end_mark(sample.events)):
        keys["done"] = done
    return keys | _token_keys(sample)


def _answer_keys(sample: SampleReply, said: str, expected: str | None) -> dict[str, Any]:
    pieces: defaultdict[_Source, list[str]] = defaultdict(list)
    for event in sample.events:
        kind = kind_of(event.value) if sample.streamed else None
        if event.value is NOT_JSON or is_aside(event.name) or (kind and is_aside(kind[1])):
            continue
        for path, value in fields_of(event.value):
            if isinstance(value, str) and value:
                pieces[_Source(path, kind)].append(value)

    def score(source: _Source) -> float:
        texts = pieces[source]
        if len(texts) > 1 and len(set(texts)) == 1:  # a label on every event
            return 0
        text = texts[-1] if _is_cumulative(texts) else "".join(texts)
        found = answer_score(source.path, text, said, expected)
        if found and len(texts) > 1:  # pieces also give the time to first token
            return found + 2
        return found

    best = max(reversed(pieces), key=score, default=None)
    if best is None or not score(best):
        return {}
    answer = jmespath_of(best.path)
    if best.kind:  # other sorts of event may put a tool's output or an error at the same path
        answer = f"{equals(*best.kind)} && {answer} || `null`"
    return {"answer": answer} | ({"cumulative": True} if _is_cumulative(pieces[best]) else {})


def _is_cumulative(texts: list[str]) -> bool:
    """Whether the last text is the whole answer, and not just its last piece."""
    *earlier, last = texts
    if not earlier or len(last) <= len(earlier[0]):
        return False
    return last == "".join(earlier) or all(b.startswith(a) for a, b in pairwise(texts))


def end_mark(events: list[Event]) -> str | None:
    """A value for `done` that is true of the stream's last event and of no other."""
    closed = bool(events) and events[-1].data.strip() == END_OF_STREAM
    own = events[:-1] if closed else events
    if own and (mark := _mark_of(own[-1], own[:-1])):
        return mark
    return equals("@", END_OF_STREAM.decode()) if closed else None


def _mark_of(last: Event, earlier: list[Event]) -> str | None:
    kind = kind_of(last.value)
    if kind and _ends(kind[1]) and all(kind_of(each.value) != kind for each in earlier):
        return equals(*kind)
    for path, value in fields_of(last.value):
        flagged = value is True and len(path) == 1 and _ends(str(path[0]))
        if flagged and all(Field(path, True) not in fields_of(each.value) for each in earlier):
            return jmespath_of(path)
    if _ends(last.name) and all(each.name != last.name for each in earlier):
        return f"event:{last.name}"
    text = last.data.decode(errors="replace").strip()
    if last.value is NOT_JSON and earlier and re.fullmatch(r"(?i)[\[<_]+(done|end)[\]>_]+", text):
        return equals("@", text)
    return None


def _ends(name: str) -> bool:
    return bool(_END_WORDS.intersection(words_in(name)))


def _token_keys(sample: SampleReply) -> dict[str, Any]:
    """The paths of the token counts, unless it is unclear whether they add up or replace."""
    keys: dict[str, Any] = {}
    for key, pattern in _TOKEN_KEYS.items():
        paths = [
            field.path
            for event in sample.events
            for field in fields_of(event.value)
            if type(field.value) is int and pattern.fullmatch(" ".join(words_in(field.key)))
        ]
        if sample.streamed:
            paths = paths[-1:] if paths and paths.count(paths[-1]) == 1 else []
        if paths:
            keys[key] = jmespath_of(min(paths, key=len))
    if keys and sample.streamed:  # an agent that calls its model twice may send them twice
        keys["tokens"] = "sum"
    return keys
