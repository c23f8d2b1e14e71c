"""Digests that tell whether two writes are the same write, however each was spelt.

{"order": "A1", "amount": 5,      "reason": "it broke",  "nonce": "x"}
{"Order": "a1", "amount": "5.00", "reason": "it broke",  "nonce": "y"}   same intent
{"order": "A1", "amount": 5,      "reason": "damaged"}                        same subject
"""

import re
from collections.abc import Collection
from typing import Any

from loadgen.recording.digests import folded
from loadgen.workload.marks import MARK_SHAPE, Marks

_PER_ATTEMPT = re.compile(
    r"(x|client)?(req|request|trace|span|correlation|call|toolcall)(id|uuid)|traceparent|nonce"
    r"|idempotency(key|token)|timestamp|ts|(sent|requested)at|attempts?|retry|retries|retrycount"
)
_FREE_TEXT = re.compile(r"reason|notes?|comment|message|text|description|memo|body|summary|content")
_FREE_TEXT_WORDS = 4
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d{1,30})?")
# A UUID or long hex id, a date with a time, or a Unix time in seconds or finer.
_GENERATED = re.compile(
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?=\d*[a-f])[\da-f]{16}"
    r"|\d{4}-\d\d-\d\d[t ]\d\d:\d\d|^[12]\d{9}(\d{3}){0,3}(\.\d+)?$"
)
_MARK = re.compile(MARK_SHAPE)
_DEEPEST = 32


def is_per_attempt(name: str) -> bool:
    """Whether a field with this name usually gets a new value in each attempt."""
    return bool(_PER_ATTEMPT.fullmatch(folded(name)))


def is_free_text(name: str) -> bool:
    """Whether a field with this name usually holds prose, which a model may reword."""
    return bool(_FREE_TEXT.fullmatch(folded(name)))


def leaves(value: Any, path: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], Any]]:
    """Each plain value within a JSON value, with the names and list places that lead to it."""
    if isinstance(value, dict | list) and len(path) < _DEEPEST:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [leaf for name, item in items for leaf in leaves(item, (*path, str(name)))]
    return [(path, value)]


def marks_in(text: str) -> list[str]:
    """Whatever looks like a mark, in capitals and in sorted order."""
    return sorted({mark.upper() for mark in _MARK.findall(text)})


def route_digest(marks: Marks, place: str, args: dict[str, Any]) -> str:
    """Equal for requests that go to one place and hold the same marks, as a retry does."""
    if not place.startswith("GET "):  # as in PUT /jobs/{id}, with a new id for each attempt
        place = without_generated_ids(place)
    held = marks_in(str(args)) if args else []
    return marks.digest(" ".join([place, *held]).encode(errors="replace"))


def intent_digest(marks: Marks, payload: Any, ignore: Collection[str]) -> str:
    """Equal for requests that differ only in spelling, request ids and timestamps."""
    return _digest(marks, [each for each in _fields(payload, ignore) if not _is_fresh(*each)])


def subject_digest(marks: Marks, payload: Any, ignore: Collection[str]) -> str | None:
    """Equal also for requests that differ in free text, generated ids or the order of a list.

    None if nothing else is left, since all such requests would look alike.
    """
    kept = []
    for path, text in _lasting_fields(payload, ignore):
        names = tuple(name for name in path if not name.isdigit())
        is_free = len(text.split()) >= _FREE_TEXT_WORDS or any(
            map(_FREE_TEXT.fullmatch, names[-1:])
        )
        if is_free or _GENERATED.search(text):
            kept += [(names, mark) for mark in marks_in(text)]
        else:
            kept.append((names, text))
    return _digest(marks, kept) if kept else None


def result_digest(marks: Marks, reply: Any, ignore: Collection[str]) -> str:
    """Equal for a reply and its replay, which may have a flag such as `"replayed": true`."""
    fields = _lasting_fields(reply, ignore)
    return _digest(marks, [field for field in fields if field[1] not in ("true", "false")])


def respelt(args: dict[str, Any]) -> dict[str, str]:
    """The texts among these arguments that change when case and spacing are evened out."""
    texts = {name: value for name, value in args.items() if isinstance(value, str)}
    return {name: even for name, text in texts.items() if (even := _one_spelling(text)) != text}


def without_generated_ids(path: str) -> str:
    return _GENERATED.sub("", path)


def _is_fresh(names: tuple[str, ...], text: str) -> bool:
    """Whether a field is surely new in each attempt. `request_id: 17` may be what to approve."""
    named = [name for name in names if is_per_attempt(name)]
    return bool(named) and (not named[-1].endswith("id") or bool(_GENERATED.search(text)))


def _lasting_fields(value: Any, ignore: Collection[str]) -> list[tuple[tuple[str, ...], str]]:
    return [each for each in _fields(value, ignore) if not any(map(is_per_attempt, each[0]))]


def _fields(value: Any, ignore: Collection[str]) -> list[tuple[tuple[str, ...], str]]:
    ignored = {folded(name) for name in ignore}
    found = []
    for path, leaf in leaves(value):
        names = tuple(map(folded, path))
        if leaf is not None and not ignored.intersection(names):
            found.append((names, _one_spelling(leaf)))
    return found


def _one_spelling(value: Any) -> str:
    text = " ".join(str(value).casefold().split())
    if _NUMBER.fullmatch(text) and "." in text:
        return text.rstrip("0").rstrip(".")
    return text


def _digest(marks: Marks, fields: list[tuple[tuple[str, ...], str]]) -> str:
    return marks.digest(ascii(sorted(fields)).encode())
