"""Makes the start of a body fit to be stored, for `keep_bodies`."""

import re
from typing import Any

import msgspec

from loadgen.gateway.proxy.request import ProxiedRequest
from loadgen.profile.secrets import HIDDEN, Secrets, credentials_in, is_credential
from loadgen.wire.core.readers import parse_json

MAX_CHARS = 2000
_MASKED_BYTES = 16 * 1024  # far past the cut, so that no secret is split before it is masked
_MIN_SECRET_CHARS = 4
# A name and its value in text that is not one JSON value: a form, a stream, JSON in a string.
_NAME = re.compile(r"""(?<![\w-])([\w-]{1,64})\\*["']?\s*[:=>]\s*""")
_VALUE = re.compile(r"""(\\*["']).*?(?:(?<!\\)\1|\Z)|[^&\r\n<]+""", re.DOTALL)


def excerpt(body: bytes, call: ProxiedRequest, secrets: Secrets) -> str:
    value, own = parse_json(body), Secrets({})
    try:
        own.add(*_credentials_of(call))
        if isinstance(value, dict | list):
            body = msgspec.json.encode(_without_credentials(value))
    except RecursionError:
        return HIDDEN
    text = _without_named_values(body[:_MASKED_BYTES].decode(errors="replace"))
    return own.excerpt(secrets.mask(text), MAX_CHARS)


def _credentials_of(call: ProxiedRequest) -> list[str]:
    """What the request itself presents, which a reply may well echo."""
    found = list(credentials_in([call.target, call.args]))
    for name, value in call.headers.items():
        if is_credential(name):
            found += [value, value.partition(" ")[2], *re.findall(r'="?([^;,"\s]+)', value)]
    return [
        each.encode(errors="replace").decode() for each in found if len(each) >= _MIN_SECRET_CHARS
    ]


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: HIDDEN if is_credential(key) else _without_credentials(item)
            for key, item in value.items()
        }
    return [_without_credentials(item) for item in value] if isinstance(value, list) else value


def _without_named_values(text: str) -> str:
    kept, done = [], 0
    for name in _NAME.finditer(text):
        if name.start() < done or not is_credential(name[1]):
            continue
        if value := _VALUE.match(text, name.end()):
            quote = value[1] or ""
            kept += [text[done : name.end()], quote, HIDDEN, quote]
            done = value.end()
    return "".join(kept) + text[done:]
