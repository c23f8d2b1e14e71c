"""Takes the secrets out of recorded calls.

This is done once the run is over, so that a secret which turns up late is also taken out of the
calls before it.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from loadgen.cassettes.format import DependencyKind, RecordedCall
from loadgen.cassettes.reply_template import ReplyTemplate, template_of
from loadgen.cassettes.substitutions import DEEPEST, Rewrite, nested_json, rewritten
from loadgen.profile.secrets import Secrets, credentials_in, is_credential, names_a_secret
from loadgen.workload.marks import MARK_SHAPE

_SHORTEST = 4
_SHORTEST_GUESS = 8  # of a value that is taken for a secret on weaker grounds
_MARK = re.compile(MARK_SHAPE)
# Names that `is_credential` does not know. A page's token and an ordinary `key` are no secrets.
_MORE_NAMES = re.compile(
    r"(?i:pass(?:phrase|code)|(?:^|[-_])(?:pwd|otp)$|(?:api|bot|csrf|id|session|bearer)token$"
    r"|session[-_]?id$)"
    r"|[A-Z]_(?:KEY|PASS|PAT)$"
)
# In prose, a form or broken JSON: a name, and a value that is no ordinary word.
_NAMED = re.compile(
    r"""(?<![\w-])(?=((?i:api |access |private )?[\w-]{3,64})"""
    r"""\\*["']?(?:\s*[:=>]|\sis)\s*\\*["']?([^\s"'\\&<,;]{6,}))"""
)
_WELL_KNOWN = re.compile(
    r"(?<![\w-])(?:(?:sk|rk)[-_][\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox\w-[\w-]{10,}"
    r"|(?:hf|gsk|npm|whsec)_[A-Za-z\d]{24,}|(?:glpat-|xai-|pplx-|ya29\.)[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|(?<=[Aa]uthorization: Basic )[\w+/=]{8,}|(?<=hooks\.slack\.com/services/)[\w/]{20,}"
    r"|(?<=Bearer )[\w.~+/=-]{12,}|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+",
    re.ASCII,
)


def credentials_in_headers(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    """What the headers of a request or a reply present, which a body may repeat."""
    for name, value in headers:
        if "cookie" in name.lower():
            pairs = value.split(";")
            for pair in pairs[:1] if name.lower() == "set-cookie" else pairs:
                key, _, text = pair.strip().partition("=")
                if names_a_secret(key) or len(text) >= _SHORTEST_GUESS:
                    yield text.strip('"')
        elif is_credential(name) or name.lower() == "mcp-session-id":
            scheme, _, rest = value.partition(" ")
            yield rest or value
            if scheme.lower() == "basic":
                yield _password_in(rest)


def _password_in(login: str) -> str:
    try:
        return base64.b64decode(login).decode().partition(":")[2]
    except ValueError:
        return ""


def masked_calls(
    calls: Sequence[RecordedCall],
    kinds: Mapping[str, DependencyKind],
    known: Secrets,
    presented: Iterable[str],
) -> list[RecordedCall]:
    """The calls with a label in place of each secret: those known, and those that they show."""
    templates = [template_of(call, kinds[call.dependency]) for call in calls]
    found = set(presented)
    for call, template in zip(calls, templates, strict=True):
        is_model = kinds[call.dependency] == "model"
        found.update(credentials_in([call.target, *call.headers.values()]))
        found.update(_secrets_in_prose(call.target))
        bodies = [("", call.request)]
        if not is_model:  # whole, as a value's name may stand beside it or above it
            bodies += [("", nested_json(text)) for _, text in call.parts]
        for name, value in [*bodies, *template.values()]:
            found.update(_secrets_in(value, name, is_model, 0))
    secrets = Secrets({}, known)
    # A task may well call its mark a secret, and replay must know it again.
    secrets.add(*sorted(s for s in found if len(s) >= _SHORTEST and not _MARK.search(s)))
    # The profile's own first, as their labels say which variable each is.
    mask = cache(lambda text: secrets.mask(known.mask(text)))
    return [_masked(call, template, mask) for call, template in zip(calls, templates, strict=True)]


def _secrets_in(value: Any, name: str, is_model: bool, depth: int) -> Iterator[str]:
    if isinstance(value, str) and depth < DEEPEST and (inner := nested_json(value)):
        value, is_model = inner, False
    if isinstance(value, dict) and isinstance(value.get("value"), str):
        # As in {"password": {"value": ...}} and {"name": "password", "value": ...}
        names = name, str(value.get("name")), str(value.get("key"))
        if any(map(_is_secret, names)):
            yield from credentials_in(value["value"], "secret")
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((name, item) for item in value)
        for key, item in items:
            if depth < DEEPEST:
                yield from _secrets_in(item, key, is_model, depth + 1)
        return
    # A model signs its reasoning, and a stream's `token` is a piece of its text.
    is_prose = name == "token" and (len(str(value)) < _SHORTEST_GUESS or " " in str(value))
    if is_prose or (is_model and name == "signature"):
        name = ""
    yield from credentials_in(value, "secret" if _is_secret(name) else name)
    if isinstance(value, str):
        yield from _secrets_in_prose(value)


def _is_secret(name: str) -> bool:
    return is_credential(name) or bool(_MORE_NAMES.search(name))


def _secrets_in_prose(text: str) -> Iterator[str]:
    yield from _WELL_KNOWN.findall(text)
    for name, value in _NAMED.findall(text):
        is_word = re.fullmatch(r"[A-Za-z][a-z]{,11}[.!?:)]*", value)
        if _is_secret(name.replace(" ", "_")) and not is_word:
            yield value.rstrip(".)}]")


def _masked(call: RecordedCall, template: ReplyTemplate, mask: Rewrite) -> RecordedCall:
    if call.binary:
        texts = [_masked_bytes(part, mask) for _, part in call.parts]
    else:
        texts = [part.decode() for part in template.fill(mask)]
    return msgspec.structs.replace(
        call,
        target=mask(call.target),
        request=rewritten(call.request, mask),
        headers={name: mask(value) for name, value in call.headers.items()},
        parts=[(at_s, text) for (at_s, _), text in zip(call.parts, texts, strict=True)],
    )


def _masked_bytes(encoded: str, mask: Rewrite) -> str:
    text = base64.b64decode(encoded).decode("latin-1")
    return base64.b64encode(mask(text).encode("latin-1", "replace")).decode()
