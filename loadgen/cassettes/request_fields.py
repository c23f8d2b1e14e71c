"""Reads a request into the texts that matching compares, less what is new at each attempt."""

import re
from collections.abc import Collection, Hashable, Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from loadgen.cassettes.format import DependencyKind
from loadgen.cassettes.lexer import Lexed, TokenKind, lex
from loadgen.cassettes.substitutions import DEEPEST, is_value, nested_json
from loadgen.profile.secrets import is_credential
from loadgen.recording.digests import folded, pairs_in
from loadgen.recording.write_digests import is_free_text, is_per_attempt
from loadgen.wire.core.readers import object_in


class FieldRole(Enum):
    """What a text is to its request, which decides how far it may differ from the recorded one."""

    MODEL = auto()  # its name, in which a date or an id says which model it is
    SETTING = auto()  # the tools, the temperature, a path
    PROMPT = auto()  # prose for a model
    ARGUMENT = auto()
    RESULT = auto()  # of a tool, shown to a model
    HISTORY = auto()  # what the model said earlier


class RequestField(NamedTuple):
    part: FieldRole
    lexed: Lexed

    @property
    def is_masked(self) -> bool:
        return any(token.kind is TokenKind.SECRET for token in self.lexed.tokens)

    @property
    def gist(self) -> Hashable:
        """Equal for texts that differ only in their marks, ids and times."""
        return self.lexed.wording, _numbers(self)


class RequestFields(NamedTuple):
    # The method, and each field's place. If it is equal, fields can be compared one by one.
    layout: tuple[str, tuple[str, ...]]
    fields: list[RequestField]

    @property
    def wording(self) -> Hashable:
        """Equal for requests that differ only in their values."""
        return self.layout, tuple(field.lexed.wording for field in self.fields)

    @property
    def numbers(self) -> Hashable:
        return tuple(map(_numbers, self.fields))

    def is_free_text(self, number: int) -> bool:
        """Whether that field is prose by its name, as `reason` is."""
        return is_free_text(self.layout[1][number].rpartition(".")[2].replace(" ", ""))

    def differences(self, other: "RequestFields") -> list[str]:
        """The places in which a request of the same layout differs: in wording, or else at all."""
        pairs = list(zip(self.layout[1], self.fields, other.fields, strict=True))
        places = [place for place, a, b in pairs if a.part is FieldRole.MODEL and _is_other(a, b)]
        places = places or [place for place, a, b in pairs if a.lexed.wording != b.lexed.wording]
        places = places or [place for place, a, b in pairs if _numbers(a) != _numbers(b)]
        places = places or [place for place, a, b in pairs if a.lexed.text != b.lexed.text]
        return [re.sub("[ \0]", "", p).lstrip(".?") if p != "/" else "its path" for p in places]


def _is_other(live: RequestField, recorded: RequestField) -> bool:
    return live.lexed.text != recorded.lexed.text and not recorded.is_masked


def _numbers(field: RequestField) -> tuple[str, ...]:
    values = (field.lexed.tokens[place] for place in field.lexed.values)
    return tuple(token.key for token in values if token.kind is TokenKind.NUMBER)


# Fields of a request to a model that do not bear on its reply.
_ABOUT_THE_CALLER = {"user", "metadata", "seed", "promptcachekey", "safetyidentifier"}
_SETTINGS = {
    "model": FieldRole.MODEL,
    **dict.fromkeys(("role", "type", "name", "tool_choice"), FieldRole.SETTING),
}
_BEFORE_A_MODEL = ("model", "models", "deployments")  # steps of a path
_SCHEMAS = {"tools", "functions", "response_format"}
_PARTS = {
    **dict.fromkeys(("assistant", "function_call", "reasoning"), FieldRole.HISTORY),
    **dict.fromkeys(("tool", "tool_result", "function_call_output"), FieldRole.RESULT),
}
_Leaf = tuple[str, FieldRole, str]  # its place, what it is, and its text


def request_fields(
    kind: DependencyKind, method: str, target: str, body: Any, ignore: Collection[str]
) -> RequestFields:
    """The fields of a request. `ignore` names more to leave out."""
    path, _, query = target.partition("?")
    reader = _Reader({folded(name) for name in ignore})
    steps = [unquote(step) for step in path.split("/") if step]
    leaves: list[_Leaf] = []
    for before, step in pairwise(["", *steps]):
        names_model = kind == "model" and before in _BEFORE_A_MODEL
        leaves.append(("/", FieldRole.MODEL if names_model else FieldRole.SETTING, step))
    for name, text in sorted(pairs_in(query), key=lambda pair: pair[0]):
        leaves += reader.data({name: text}, "?", FieldRole.ARGUMENT, 0)
    if kind == "model" and isinstance(body, dict):
        kept = {key: item for key, item in body.items() if folded(key) not in _ABOUT_THE_CALLER}
        leaves += reader.prompt(kept, "", FieldRole.PROMPT, 0)
    elif kind == "mcp" and isinstance(body, dict):
        params = object_in(body.get("params"))
        method = f"{method} {body.get('method')} {params.get('name')}"
        if body.get("method") != "initialize":  # any client gets the same answer
            leaves += reader.data(params | {"_meta": None}, "", FieldRole.ARGUMENT, 0)
    else:
        leaves += reader.data(body, "", FieldRole.ARGUMENT, 0)
    layout = method, tuple(place for place, _, _ in leaves)
    return RequestFields(layout, [RequestField(part, lex(text)) for _, part, text in leaves])


class _Reader:
    def __init__(self, ignored: set[str]) -> None:
        self._ignored = ignored

    def prompt(self, value: Any, place: str, part: FieldRole, depth: int) -> Iterator[_Leaf]:
        """The leaves of a request to a model, in any of the APIs."""
        if depth < DEEPEST and isinstance(value, list):
            for number, item in enumerate(value):
                yield from self.prompt(item, f"{place}.{number}", part, depth + 1)
        elif depth < DEEPEST and isinstance(value, dict):
            part = _PARTS.get(str(value.get("role"))) or _PARTS.get(str(value.get("type")), part)
            for key, item in self._kept(value):
                if key in _SCHEMAS:
                    yield f"{place}.{key}", FieldRole.SETTING, _as_json(item)
                else:
                    own = _SETTINGS.get(key, part)
                    yield from self.prompt(item, f"{place}.{key}", own, depth + 1)
        elif isinstance(value, str) or part is not FieldRole.PROMPT:
            yield from self.data(value, place, part, depth)
        else:  # such as the temperature
            yield from self.data(value, place, FieldRole.SETTING, depth)

    def data(self, value: Any, place: str, part: FieldRole, depth: int) -> Iterator[_Leaf]:
        """The leaves of any JSON value, and of JSON within its texts."""
        if isinstance(value, str) and depth < DEEPEST and (inner := nested_json(value)):
            value = inner
        if isinstance(value, dict | list) and part is FieldRole.PROMPT:
            part = FieldRole.ARGUMENT
        if depth < DEEPEST and isinstance(value, list):
            for number, item in enumerate(value):
                yield from self.data(item, f"{place}.{number}", part, depth + 1)
        elif depth < DEEPEST and isinstance(value, dict):
            for key, item in self._kept(value):
                if is_value(key):
                    yield f"{place}.*", part, key
                yield from self.data(item, f"{place}.{lex(key).wording}", part, depth + 1)
        elif isinstance(value, bool):
            yield place, part, str(value).lower()
        elif value is not None and value != "" and not isinstance(value, dict | list):
            yield place, part, str(value)

    def _kept(self, fields: dict[str, Any]) -> list[tuple[str, Any]]:
        kept = [each for each in fields.items() if not self._leaves_out(each[0])]
        return sorted(kept, key=lambda each: lex(each[0]).wording)

    def _leaves_out(self, name: str) -> bool:
        even = folded(name)
        # An id is kept, as the reply may repeat it.
        counts_attempts = is_per_attempt(name) and not even.endswith("id")
        return even in self._ignored or counts_attempts or is_credential(name)


def _as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value, order="sorted").decode()
    except RecursionError:
        return ""
