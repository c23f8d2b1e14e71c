"""What stands in a live task for each value of a recorded one, and text rewritten with that."""

import random
import re
import string
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from loadgen.cassettes.lexer import lex
from loadgen.wire.core.readers import parse_json

Rewrite = Callable[[str], str]
DEEPEST = 64  # JSON can nest deeper than Python can recurse
_LETTERS = "abcdefghjkmnpqrstvwxy"  # with no z, so that no id looks like a mark by chance
_UUID_CHARS = 36
_UUID_VERSION_AND_VARIANT = (14, 19)


class Substitutions:
    """Recorded values, to the live ones. A value may be several words, in any letter case."""

    def __init__(self, pairs: Mapping[tuple[str, ...], tuple[str, str]] | None = None) -> None:
        self._pairs = dict(pairs or {})  # by the keys of the recorded value's tokens
        self._lengths = sorted(set(map(len, self._pairs)), reverse=True)

    def copy(self) -> "Substitutions":
        return Substitutions(self._pairs)

    def add(self, recorded: str, live: str) -> None:
        if key := _key(recorded):
            self._pairs[key] = recorded, live
            if len(key) not in self._lengths:
                self._lengths = sorted([*self._lengths, len(key)], reverse=True)

    def __contains__(self, recorded: str) -> bool:
        return _key(recorded) in self._pairs

    def explain(self, recorded: str, live: str) -> bool:
        """Whether they turn this recorded text into this live one."""
        return _key(self.apply(recorded)) == _key(live)

    def apply(self, text: str) -> str:
        lexed, parts, place, changed = lex(text), [], 0, False
        keys = tuple(token.key for token in lexed.tokens)
        while place < len(keys):
            token, taken = lexed.tokens[place], 1
            word = token.text
            for length in self._lengths:
                if pair := self._pairs.get(keys[place : place + length]):
                    word = _in_case_of(lexed.phrase(place, place + length), *pair)
                    taken, changed = length, True
                    break
            parts += [token.space, word]
            place += taken
        return "".join(parts) + text[len(text.rstrip()) :] if changed else text


def _key(text: str) -> tuple[str, ...]:
    return tuple(token.key for token in lex(text).tokens)


def _in_case_of(found: str, recorded: str, live: str) -> str:
    if found == recorded:
        return live
    if found.islower():
        return live.lower()
    return live.upper() if found.isupper() else live


def fresh_like(value: str) -> str:
    """A new id with the same length and kinds of character."""
    letters = "abcdef" if re.fullmatch(r"[\da-fA-F-]+", value) else _LETTERS
    kept: tuple[int, ...] = ()
    if len(value) == _UUID_CHARS and value[8] == "-":
        kept = _UUID_VERSION_AND_VARIANT
    elif value.upper().startswith("ZQ"):  # it still looks like a mark
        kept = (0, 1)
    made = []
    for place, character in enumerate(value):
        if place in kept or not character.isalnum():
            made.append(character)
        elif character.isdigit():
            made.append(random.choice(string.digits))
        else:
            made.append(random.choice(letters.upper() if character.isupper() else letters))
    return "".join(made)


def nested_json(text: str) -> Any:
    """The object or list that a text spells, as a tool call's arguments do, or else None."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    value = parse_json(text.encode(errors="replace"))
    return value if isinstance(value, dict | list) else None


def rewritten(value: Any, rewrite: Rewrite, depth: int = 0) -> Any:
    """A JSON value with each text, key and number rewritten. JSON within a text stays valid."""
    if isinstance(value, str):
        inner = nested_json(value) if depth < DEEPEST else None
        if inner is None:
            return rewrite(value)
        changed = rewritten(inner, rewrite, depth + 1)
        return value if changed == inner else msgspec.json.encode(changed).decode()
    if isinstance(value, dict | list) and depth >= DEEPEST:
        return None
    if isinstance(value, dict):
        return {
            rewrite(key) if is_value(key) else key: rewritten(item, rewrite, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [rewritten(item, rewrite, depth + 1) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        if (text := rewrite(str(value))) == str(value):
            return value
        number = parse_json(text.encode(errors="replace"))
        return number if isinstance(number, int | float) else text
    return value


def is_value(key: str) -> bool:
    """Whether the key of a JSON object is data, as in {"A17": "shipped"}, and no field's name."""
    return bool(lex(key).values)
