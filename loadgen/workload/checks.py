"""Tests of an answer. Each takes the subject, the check and the task's values."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jmespath
import msgspec

from loadgen.profile.models.calls import calls_in
from loadgen.profile.models.turns import Check, Save
from loadgen.profile.models.values import as_text
from loadgen.profile.templates import render, render_json, render_pattern
from loadgen.workload.calls import calls_match
from loadgen.workload.numbers import numbers_in

Values = Mapping[str, Any]
Functions = Mapping[str, Callable[..., Any]]

_FENCE = re.compile(r"\A\s*```\w*\s(.*)```\s*\Z", re.DOTALL)


@dataclass(frozen=True)
class Answer:
    """What the agent said in one turn."""

    text: str
    body: Any = None  # the whole JSON reply that the text came in, if any
    calls: list[tuple[str, str]] = field(default_factory=list)  # each name and arguments as JSON

    @property
    def data(self) -> Any:
        """The text as JSON if it is an object or array, even in a code fence; else the body."""
        fenced = _FENCE.match(self.text)
        parsed = _parse(fenced[1] if fenced else self.text)
        return parsed if isinstance(parsed, dict | list) else self.body


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None


def text_of(value: Any) -> str:
    plain = as_text(value)
    return plain if isinstance(plain, str) else msgspec.json.encode(value, enc_hook=float).decode()


def _fold(text: str, check: Check) -> str:
    return text.casefold() if check.ignore_case else text


def _contains(subject: Any, check: Check, values: Values) -> bool:
    wanted = render(check.contains or check.absent or "", values)
    if not wanted:
        raise ValueError("the text to look for is empty")
    return _fold(wanted, check) in _fold(text_of(subject), check)


def _equals(subject: Any, check: Check, values: Values) -> bool:
    wanted = render_json(check.equals, values)
    if isinstance(subject, str):
        if _fold(subject.strip(), check) == _fold(text_of(wanted).strip(), check):
            return True
        subject = subject if isinstance(wanted, str) else _parse(subject)
    elif isinstance(wanted, str):
        wanted = _parse(wanted)
    return _same(subject, wanted)


def _same(one: Any, other: Any) -> bool:
    """JSON equality, in which true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _regex(subject: Any, check: Check, values: Values) -> bool:
    pattern = render_pattern(check.regex or "", values)
    return bool(re.search(pattern, text_of(subject), re.IGNORECASE if check.ignore_case else 0))


def _number(subject: Any, check: Check, values: Values) -> bool:
    wanted = float(render(check.number or "", values))
    slack = check.tolerance + 1e-12 * abs(wanted)
    return any(abs(found - wanted) <= slack for found in numbers_in(text_of(subject)))


@cache
def _validator(schema: bytes) -> Any:
    import jsonschema  # slow to import, and most profiles have no schema
    import referencing

    document = msgspec.json.decode(schema)
    # An empty registry: a $ref to a URL is an error, never a download.
    return jsonschema.validators.validator_for(document)(document, registry=referencing.Registry())


def _schema(subject: Any, check: Check, values: Values) -> bool:
    schema = msgspec.json.encode(check.json_schema, enc_hook=float)
    return subject is not None and bool(_validator(schema).is_valid(subject))


_TESTS: dict[str, Callable[[Any, Check, Values], bool]] = {
    "contains": _contains,
    "absent": lambda subject, check, values: not _contains(subject, check, values),
    "equals": _equals,
    "regex": _regex,
    "number": _number,
    "json_schema": _schema,
}


def _pick(path: str, answer: Answer) -> Any:
    try:
        return jmespath.search(path, answer.data)
    except (jmespath.exceptions.JMESPathTypeError, TypeError):
        return None  # such as length() of a field that the answer lacks


def passes(check: Check, answer: Answer, values: Values, functions: Functions) -> bool:
    if check.calls is not None:
        made = [(name, _parse(args.strip() or "{}")) for name, args in answer.calls]
        return calls_match(made, calls_in(render_json(check.calls, values)))
    subject: Any = answer.data if check.json_schema is not None else answer.text
    if check.jmespath:
        subject = _pick(check.jmespath, answer)
        if subject is None or not check.tests:
            return subject is not False and subject not in (None, "", [], {})
    if not check.python:
        return _TESTS[check.tests[0]](subject, check, values)
    try:
        verdict = functions[check.python](subject, values)
    except (AssertionError, ValueError, LookupError):
        return False  # how a function meets an answer that is not as it should be
    # A coroutine, or (False, "why"), would count as true.
    if verdict is None or isinstance(verdict, Awaitable | Iterable):
        returned = "nothing" if verdict is None else f"a {type(verdict).__name__}"
        raise TypeError(f"{check.python} returned {returned}; return True or False")
    return bool(verdict)


def describe(check: Check, values: Values | None = None) -> str:
    """The check in words: as written, or filled in with a task's values."""
    words = [check.jmespath] if check.jmespath else []
    for test in check.tests:
        wanted = getattr(check, test)
        if test == "json_schema":
            words.append("fits the schema")
        else:
            words.append(f"{test} {text_of(render_json(wanted, values) if values else wanted)}")
    if check.tolerance:
        words.append(f"± {check.tolerance:g}")
    return " ".join(words)


def extract(save: Save, answer: Answer, values: Values) -> Any:
    """The value to save, or None where the answer does not hold it."""
    if save.jmespath:
        found = _pick(save.jmespath, answer)
    else:
        match = re.search(render_pattern(save.regex or "", values), answer.text)
        found = match and match[1 if match.re.groups else 0]
    return None if found == "" else found
