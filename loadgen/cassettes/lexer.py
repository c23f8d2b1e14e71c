"""Splits text into tokens, and tells the values that change from task to task from the wording."""

import re
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from itertools import chain, groupby
from typing import NamedTuple

from loadgen.profile.secrets import HIDDEN
from loadgen.workload.marks import MARK_SHAPE
from loadgen.workload.variables import FILLER


class TokenKind(Enum):
    WORD = auto()  # or a sign
    NUMBER = auto()  # or a short code with a digit, such as A17
    MARK = auto()  # by its looks
    ID = auto()  # made by a machine: a UUID, a hash, a tool call's id
    TIME = auto()
    FILLER = auto()  # the text of a `words` variable
    SECRET = auto()  # the label that stands in place of one


class TextToken(NamedTuple):
    space: str  # before it
    text: str
    kind: TokenKind
    key: str  # the same for every spelling of its value


class Lexed(NamedTuple):
    """A text and its tokens."""

    text: str
    tokens: tuple[TextToken, ...]
    words: tuple[str, ...]  # the tokens' texts, with one sign in place of every value
    wording: str  # those joined: equal for texts that differ only in their values and spacing
    values: tuple[int, ...]  # the places of the tokens that are no words

    def phrase(self, start: int, end: int) -> str:
        return "".join(token.space + token.text for token in self.tokens[start:end]).lstrip()


_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?(?:Z|\s?[+-]\d\d:?\d\d)?"
_TIME = "|".join(
    [
        rf"\d{{4}}[-/]\d\d?[-/]\d\d?(?:T{_CLOCK})?",
        r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d",
        rf"{_CLOCK}(?: 20\d\d)?",
        rf"(?:{_DAY} (?:of )?{_MONTH}|{_MONTH}\.? +{_DAY})(?:,? \d{{4}})?|{_MONTH} \d{{4}}",
        r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun",
        r"[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?",  # Unix time
    ]
)
_UUID = r"(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})"
_SECRET = rf"{re.escape(HIDDEN)}|\$\{{\w+\}}"
# These are found even inside a longer word.
_ANYWHERE = re.compile(f"({MARK_SHAPE})|({_UUID})|({_SECRET})")
_ANYWHERE_KINDS = (TokenKind.MARK, TokenKind.ID, TokenKind.SECRET)
# As nanoid and base64url make them. One with a prefix, as in call_x7Kq, is read as several tokens.
_MIXED_ID = (
    r"(?=[\w-]{20})(?![a-z]+[_-][^\W_]+(?![\w-]))"
    r"(?=[\w-]*\d|(?:[a-z_-]*+[A-Z]){7})(?=[\w-]*[a-z])(?=[\w-]*[A-Z])[\w-]+"
)
_TOKEN = re.compile(
    rf"(\s*+)(?:((?:{_TIME})(?![^\W_]))|((?<![\w-])(?a:{_MIXED_ID}))"
    r"|(\\[nrt]|\\u[\da-fA-F]{4}|%[\dA-F]{2})"  # an escape is no part of the word after it
    r"|(\d+\.\d+|[A-Za-z\d]+|[^\W\d_A-Za-z]+|\S))"
)
_SHORTEST_ID, _SHORTEST_ID_OF_LETTERS, _SHORTEST_FILLER = 8, 20, 4
_FILLER_WORDS = frozenset(FILLER)
_AS_WRITTEN = (TokenKind.WORD, TokenKind.SECRET)
_SHORT_CHARS = 500
_ANY_VALUE = "\0"


def _cached(function: Callable[[str], Lexed]) -> Callable[[str], Lexed]:
    """Keeps many short texts and a few long ones, whose tokens take far more room than they do."""
    short, long = lru_cache(maxsize=4096)(function), lru_cache(maxsize=64)(function)
    return lambda text: short(text) if len(text) <= _SHORT_CHARS else long(text)


@_cached
def lex(text: str) -> Lexed:
    """The tokens of a text. Most lines of a long prompt never change, and are read only once."""
    if "\n" not in text:
        return _lex_line(text)
    lines = [_lex_line(line) for line in re.split(r"(?=\n)", text)]
    tokens: list[TextToken] = []
    values: list[int] = []
    space = ""
    for line in lines:
        if line.tokens:
            values += [len(tokens) + place for place in line.values]
            first = line.tokens[0]
            tokens += [first._replace(space=space + first.space), *line.tokens[1:]]
            space = ""
        space += line.text[len(line.text.rstrip()) :]
    words = tuple(chain.from_iterable(line.words for line in lines))
    wording = "".join(line.wording for line in lines)
    return Lexed(text, tuple(tokens), words, wording, tuple(values))


@_cached
def _lex_line(line: str) -> Lexed:
    tokens: list[TextToken] = []
    done = 0
    for found in _ANYWHERE.finditer(line):
        space = _add_tokens(tokens, line[done : found.start()])
        kind = _ANYWHERE_KINDS[(found.lastindex or 1) - 1]
        tokens.append(TextToken(space, found[0], kind, found[0].casefold()))
        done = found.end()
    _add_tokens(tokens, line[done:])
    tokens = _with_filler_joined(tokens)
    words = tuple(t.text if t.kind in _AS_WRITTEN else _ANY_VALUE for t in tokens)
    wording = "".join(f"{word} " for word in words)
    values = tuple(place for place, token in enumerate(tokens) if token.kind is not TokenKind.WORD)
    return Lexed(line, tuple(tokens), words, wording, values)


def _add_tokens(tokens: list[TextToken], text: str) -> str:
    """Add the tokens of a text, and return the space that it ends with."""
    stripped = text.rstrip()
    for space, time, mixed_id, escape, other in _TOKEN.findall(stripped):
        if time or mixed_id:
            kind = TokenKind.TIME if time else TokenKind.ID
        else:
            kind = TokenKind.WORD if escape else _kind_of(other)
        word = time or mixed_id or escape or other
        key = word.casefold()
        if kind is TokenKind.NUMBER and "." in key:  # 5.50 is 5.5
            key = key.rstrip("0").rstrip(".")
        tokens.append(TextToken(space, word, kind, key))
    return text[len(stripped) :]


def _kind_of(word: str) -> TokenKind:
    if word.isalpha():
        is_long = len(word) >= _SHORTEST_ID_OF_LETTERS
        is_random = is_long and 0.25 <= sum(map(str.isupper, word)) / len(word) <= 0.8
        return TokenKind.ID if is_random else TokenKind.WORD
    if not word[0].isalnum():
        return TokenKind.WORD
    has_letters = not word.replace(".", "").isdigit()
    return TokenKind.ID if has_letters and len(word) >= _SHORTEST_ID else TokenKind.NUMBER


def _with_filler_joined(tokens: list[TextToken]) -> list[TextToken]:
    joined: list[TextToken] = []
    for is_filler, group in groupby(tokens, lambda token: token.text in _FILLER_WORDS):
        run = list(group)
        if is_filler and len(run) >= _SHORTEST_FILLER:
            text = "".join(token.space + token.text for token in run).lstrip()
            run = [TextToken(run[0].space, text, TokenKind.FILLER, text)]
        joined += run
    return joined
