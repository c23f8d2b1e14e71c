"""Keeps secrets out of all output: those of the profile, and those learned during a run."""

import base64
import html
import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

HIDDEN = "[hidden]"
_CREDENTIAL = re.compile(
    r"authorization|cookie|secret|passw(or)?d|credential|signature"
    r"|(api|access|private|subscription)[-_]?key|(^|[-_]|access|auth|refresh)token$|^auth$|-key$"
    r"|^x-auth$|(^|[-_])jwt$",
    re.IGNORECASE,
)
_OPTION = r"--[\w-]+"
_SHORT = 6  # a value this short is masked only as a whole word, or "on" would eat "connection"
_EXCERPT = 300
_SHORTEST = 3  # of the secrets that are added; a shorter one would be found in any text
_HEAD = 12  # characters by which a token is known where a server has cut it short
_TOKEN = re.compile(r"(?=.*[\dA-Z])[\w.~+/=-]{24,}", re.ASCII)
_KEY_CHARS = 8
_WORD = re.compile(r"[A-Za-z0-9]+")
_SESSION = re.compile(
    r"sess|csrf|xsrf|token(?!s|.?type)|(^|[-_.])(sid|key|pin|otp|pass|pwd?)$", re.IGNORECASE
)
_BACKSLASH = r"(?:\\|%(?:25)?5[Cc])"
# An escape such as \n or %20 ends in a letter or digit, and still parts two words.
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%\w\w)|(?<=\\u\w{4}))"


def is_credential(name: str) -> bool:
    """Whether a header, field or parameter with this name is likely to hold a secret."""
    return name.lower() != "idempotency-key" and bool(_CREDENTIAL.search(name))


def names_a_secret(name: str) -> bool:
    """Like `is_credential`, but wider: for an account's column, a cookie or a saved value."""
    return is_credential(name) or bool(_SESSION.search(name))


def looks_like_a_token(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text))


def secrets_among(value: Any, also: Collection[str] = (), name: str = "") -> Iterator[str]:
    """The secrets in an account or in saved values: by their name, their looks, or `also`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_among(item, also, name if name in also else key)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_among(item, also, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text = re.sub(r"(?i)^(bearer|basic|token) +", "", str(value))
        if name in also or names_a_secret(name) or looks_like_a_token(text):
            yield text


def credentials_in(value: Any, name: str = "") -> Iterator[str]:
    """Text in a JSON value that is a credential by its key or option, or its place in a URL."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from credentials_in(item, key)
    elif isinstance(value, list):
        for before, item in zip(["", *value], value, strict=False):  # perhaps a command's arguments
            follows_option = re.fullmatch(_OPTION, str(before))
            yield from credentials_in(item, before if follows_option else name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text = str(value)
        if option := re.fullmatch(f"({_OPTION})=(.+)", text):
            yield from credentials_in(option[2], option[1])
        if is_credential(name) or re.fullmatch(r"Bearer +\S+", text):
            yield re.sub(r"(?i)^(bearer|basic|token) +", "", text)
        for user, password in re.findall(r"://([^/:@\s]*):?([^/@\s]*)@", text):
            yield password or user
            yield base64.b64encode(f"{user}:{password}".encode()).decode()
        for key, item in re.findall(r"[?&]([\w-]+)=([^&#\s]+)", text):
            if is_credential(key) or key.lower() in ("key", "sig", "code"):
                yield item


def _pattern(secret: str) -> str:
    """A pattern for the text, in which all but letters and digits may be escaped."""
    parts = []
    for others, word in re.findall(r"([^A-Za-z0-9]*)([A-Za-z0-9]*)", secret):
        escapes = "".join(map(_escapes, re.findall(r"(?s)\\+|.", others)))
        parts.append(f"(?>{escapes}{word})" if escapes else word)  # atomic, so never slow to fail
    return "".join(parts)


def _whole_word(pattern: str) -> str:
    return rf"{_WORD_START}{pattern}(?![^\W_])"


@cache
def _escapes(character: str) -> str:
    """A pattern for a character or a run of backslashes: plain, or escaped up to four times over.

    Each language and format escapes its own choice of characters, in its own way.
    """
    if character[0] == "\\":
        count = len(character)
        return rf"(?i:{_BACKSLASH}(?:u005c)?|&#92;|&#x5c;){{{count},{16 * count}}}"
    slashes, code = f"{_BACKSLASH}{{1,15}}", ord(character)
    utf16 = re.findall("....", character.encode("utf-16-be", "surrogatepass").hex())
    entities = [f"#0*{code};", f"#x0*{code:x};"]
    if character in '&<>"':
        entities.append(html.escape(character)[1:])
    forms = [
        "".join(f"%(?:25){{0,3}}{byte:02x}" for byte in character.encode(errors="replace")),
        f"(?:&|{slashes}u0026)(?:amp;){{0,3}}(?:{'|'.join(entities)})",
        "".join(f"{slashes}u{unit}" for unit in utf16),
        f"{slashes}x{code:02x}",
        re.escape(character),
    ]
    if character in "\b\f\n\r\t":
        forms.append(slashes + json.dumps(character)[2])
    if character == " ":
        forms.append(r"\+|%2b")
    return f"(?i:{_BACKSLASH}{{0,15}}(?:{'|'.join(forms)}))"


def _spellings(secret: str) -> list[str]:
    forms = [secret, secret.strip().rstrip("/")]
    if len(secret) > _SHORT:
        forms.append(base64.b64encode(secret.encode(errors="replace")).decode())
    return [form for form in dict.fromkeys(forms) if form]


class _Needle(NamedTuple):
    """One text to look for."""

    text: str
    is_head: bool = False  # the start of a token, which goes on for as long as it looks like one


@lru_cache(maxsize=4096)
def _compiled(needle: _Needle) -> re.Pattern[str]:
    pattern = _pattern(needle.text)
    if needle.is_head:
        return re.compile(rf"{pattern}(?:[\w.~+/=%-]|\\+[/u])*", re.ASCII)
    # A password may well be an ordinary word, and must not eat into longer ones.
    is_word = len(needle.text) <= _SHORT or re.fullmatch("[A-Za-z][a-z]{,11}", needle.text)
    return re.compile(_whole_word(pattern) if is_word else pattern)


class _Index:
    """Finds any of many secrets, in a time that does not grow with their number.

    No format escapes letters or digits. So each secret is filed under a few of its own, and its
    pattern is compiled and tried only on text that has those.
    """

    def __init__(self) -> None:
        self._known: set[_Needle] = set()
        self._by_key: dict[str, list[_Needle]] = {}
        self._key_sizes: set[int] = set()

    def add(self, needle: _Needle) -> None:
        if needle in self._known:
            return
        self._known.add(needle)
        words = _WORD.findall(needle.text)
        keys = [key for word in words for key in (word[:_KEY_CHARS], word[-_KEY_CHARS:])]
        key = min(keys, key=lambda key: (len(self._by_key.get(key, ())), -len(key)), default="")
        self._by_key.setdefault(key, []).append(needle)
        self._key_sizes.add(len(key))

    def mask(self, text: str) -> str:
        keys = {
            word[start : start + size]
            for word in {"", *_WORD.findall(text)}
            for size in self._key_sizes
            for start in range(len(word) - size + 1)
        }
        spans = [
            found.span()
            for key in keys & self._by_key.keys()
            for needle in self._by_key[key]
            if all(word in text for word in _WORD.findall(needle.text))
            for found in _compiled(needle).finditer(text)
        ]
        kept, done = [], 0
        for start, end in sorted(spans):  # two secrets may overlap
            if start >= done:
                kept += [text[done:start], HIDDEN]
            done = max(done, end)
        return "".join(kept) + text[done:]


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


class Secrets:
    """Replaces each secret, however it is quoted, with its label."""

    def __init__(self, labels: Mapping[str, str], parent: "Secrets | None" = None) -> None:
        """With a `parent`, its secrets are masked too."""
        spellings: dict[str, str] = {}
        for secret, label in labels.items():
            for spelling in _spellings(secret):
                spellings.setdefault(spelling, label)
        # A label stands for itself, so that masking twice changes nothing.
        spellings |= {label: label for label in labels.values()}
        longest_first = sorted(spellings, key=len, reverse=True)
        self._labels = [spellings[spelling] for spelling in longest_first]
        patterns = [
            _pattern(each) if len(each) > _SHORT else _whole_word(_pattern(each))
            for each in longest_first
        ]
        self._pattern = re.compile("|".join(f"({pattern})" for pattern in patterns))
        self._parent = parent
        self._index = _Index()
        self.added: dict[str, None] = {}  # in the order in which they were learned

    def add(self, *secrets: str) -> None:
        """Mask these too from now on: passwords from a file, tokens, cookies."""
        for secret in secrets:
            if len(secret.strip()) < _SHORTEST or secret in self.added:
                continue
            self.added[secret] = None
            for spelling in _spellings(secret):
                self._index.add(_Needle(spelling))
            if looks_like_a_token(secret):
                self._index.add(_Needle(secret[:_HEAD], is_head=True))

    def mask(self, text: str) -> str:
        if self.added:
            text = self._index.mask(text)
        return self._mask_given(self._parent.mask(text) if self._parent else text)

    def name(self, text: str, limit: int = _EXCERPT) -> str:
        """The name of a task, tool or argument, as records hold it.

        Records are joined by such names, so they must be alike in every process and at all times.
        They are masked with the profile's secrets only, and not with those that were added.
        """
        if self._parent:
            return self._parent.name(text, limit)
        return _shortened(self._mask_given(text), limit)

    def _mask_given(self, text: str) -> str:
        if not text.isascii():  # a lone surrogate cannot be written as UTF-8
            text = text.encode(errors="replace").decode()
        if not self._labels:
            return text
        return self._pattern.sub(lambda found: self._labels[(found.lastindex or 1) - 1], text)

    def excerpt(self, text: str, limit: int = _EXCERPT) -> str:
        """The text masked and then shortened, so that no part of a secret survives the cut."""
        return _shortened(self.mask(text), limit)

    def mask_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask_json(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value
