"""Keeps values from the environment, and credentials typed into a profile, out of all output."""

import base64
import html
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote_plus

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


def is_credential(name: str) -> bool:
    """Whether a header, field or parameter with this name is likely to hold a secret."""
    return name.lower() != "idempotency-key" and bool(_CREDENTIAL.search(name))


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
    whole = "".join(c if c.isascii() and c.isalnum() else _escapes(c) for c in secret)
    return whole if len(secret) > _SHORT else rf"(?<![^\W_]){whole}(?![^\W_])"


def _escapes(character: str) -> str:
    """A pattern for the character, plain or escaped.

    Each language and format escapes its own choice of characters, in its own way.
    """
    forms = {character, f"\\{character}", json.dumps(character)[1:-1], html.escape(character)}
    forms |= {quote_plus(character), f"\\u{ord(character):04x}", f"&#{ord(character)};"}
    forms |= {"".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))}
    return f"(?i:{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"


class Secrets:
    """Replaces each secret, however it is quoted, with its label."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        spellings: dict[str, str] = {}
        for secret, label in labels.items():
            forms = [secret, secret.strip().rstrip("/")]
            if len(secret) > _SHORT:
                forms.append(base64.b64encode(secret.encode()).decode())
            for spelling in filter(None, forms):
                spellings.setdefault(spelling, label)
        # A label stands for itself, so that masking twice changes nothing.
        spellings |= {label: label for label in labels.values()}
        longest_first = sorted(spellings, key=len, reverse=True)
        self._labels = [spellings[spelling] for spelling in longest_first]
        self._pattern = re.compile("|".join(f"({_pattern(each)})" for each in longest_first))

    def mask(self, text: str) -> str:
        if not text.isascii():  # a lone surrogate cannot be written as UTF-8
            text = text.encode(errors="replace").decode()
        if not self._labels:
            return text
        return self._pattern.sub(lambda found: self._labels[(found.lastindex or 1) - 1], text)

    def excerpt(self, text: str, limit: int = _EXCERPT) -> str:
        """The text masked and then shortened, so that no part of a secret survives the cut."""
        text = self.mask(text)
        return text if len(text) <= limit else text[: limit - 3] + "..."

    def mask_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask_json(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value
