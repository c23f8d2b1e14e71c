"""Keeps credentials out of a new profile, and makes all other text mean only itself."""

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from loadgen.discovery.curl import Example
from loadgen.discovery.shell import VARIABLE
from loadgen.errors import BadInput
from loadgen.profile.secrets import (
    Secrets,
    credentials_in,
    is_credential,
    looks_like_a_token,
    names_a_secret,
)
from loadgen.wire.finder.fields import words_in

# A browser's own headers, and those that must differ from one request to the next.
_DROPPED = re.compile(
    r"sec-(?!websocket-protocol).*|accept-(encoding|language)|content-(length|type)|host|connection"
    r"|priority|referer|pragma|cache-control|dnt|te|upgrade.*|traceparent|tracestate|baggage"
    r"|sentry-trace|(x-)?(request-id|idempotency-key)|if-.*"
)
_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_SCHEME = re.compile(r"(?i)(bearer|basic|token) +")
_NOT_SECRET = ("model", "assistant_id")  # though their values may look like tokens
_BASIC = "AGENT_BASIC_AUTH"


def unexpanded(text: str) -> str:
    """The text, written so that a profile takes no `${NAME}` in it from the environment."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", text)


def literal(value: Any) -> Any:
    """JSON from outside, written so that a profile sends it as it is."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    if not isinstance(value, str):
        return value
    return re.sub(r"\{[{%]", lambda found: f"{{{{ '{found[0]}' }}}}", unexpanded(value))


class Variables:
    """The environment variables that the profile will name, with their values."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.values: dict[str, str] = {}
        self.to_export: dict[str, str] = {}  # what each must hold, in words
        self._environ = environ
        self._also_secret: list[str] = []

    def mask(self, text: str) -> str:
        secrets = Secrets({value: f"${{{name}}}" for name, value in self.values.items()})
        secrets.add(*self._also_secret)
        return secrets.mask(text)

    def mask_those_in(self, reply: Any) -> None:
        """Mask the credentials of a server's JSON from now on, such as a token that it issued."""
        self._also_secret += credentials_in(reply)

    def expand(self, value: Any) -> Any:
        """A part of the profile, with its variables filled in as loading it would."""
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.expand, value))
        if not isinstance(value, str):
            return value
        return _REFERENCE.sub(lambda f: f[0][1:] if f[1] else self.values[f[2]], value)

    def connection(self, example: Example) -> dict[str, Any]:
        """The target's `url`, `headers` and `ca`."""
        url, user = self._url(example.url)
        headers = {
            name: self._header(name, value)
            for name, value in example.headers.items()
            if not _DROPPED.fullmatch(name) and (name, value) != ("accept", "*/*")
        }
        if user := example.user or user:
            name, colon, password = self._from_shell(user).partition(":")
            if not colon:
                raise BadInput("--curl: -u has no password; write it like -u name:password")
            self._also_secret.append(password)
            encoded = base64.b64encode(f"{name}:{password}".encode()).decode()
            what = "the output of: printf %s 'name:password' | base64"
            headers["authorization"] = f"Basic {self._hide(_BASIC, encoded, what)}"
        keys = {"url": url, "headers": headers, "ca": example.ca and unexpanded(example.ca)}
        return {key: value for key, value in keys.items() if value}

    def fields(self, value: Any, name: str = "", within: str = "") -> Any:
        """A body or a form, with a variable in place of each credential.

        `within` names an enclosing object, such as `auth`, all of whose texts are credentials.
        """
        if isinstance(value, dict):
            within = within or (name if is_credential(name) else "")
            return {key: self.fields(item, key, within) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fields(item, name, within) for item in value]
        if type(value) is int and names_a_secret(name):
            value = str(value)
        if not isinstance(value, str):
            return value
        name = f"{within}.{name}" if within else name
        return self._text(name, value, f"the field {name}", secret=bool(within))

    def _url(self, url: str) -> tuple[str, str | None]:
        """The URL as the profile spells it, and the name and password that were in it."""
        start = re.match(r"(\w+://)?[^/?#]*", url)
        assert start
        url = self._from_shell(start[0]) + url[start.end() :]
        try:
            parts = urlsplit(url if "://" in url.partition("?")[0] else f"http://{url}")
            valid = parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or parts.scheme not in ("http", "https", "ws", "wss"):
            raise BadInput("that is no URL; write it like http://127.0.0.1:8000/chat")
        user, _, host = parts.netloc.rpartition("@")
        path = "/".join(self._text("", part, "a part of the URL") for part in parts.path.split("/"))
        query = []
        for pair in filter(None, parts.query.split("&")):
            key, equals, value = pair.partition("=")
            hidden = self._text(key, value, f"the URL's {key}", key.lower() in ("sig", "code"))
            query.append(literal(key) + equals + hidden)
        url = f"{parts.scheme}://{host}{path}?{'&'.join(query)}".removesuffix("?")
        return url, unquote(user if ":" in user else f"{user}:") if user else None

    def _header(self, name: str, value: str) -> str:
        if not (value.isascii() and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
            raise BadInput("--curl: a header is not plain ASCII; look for a curly quote")
        if name == "cookie":
            pairs = [pair.partition("=") for pair in value.split(";")]
            self._also_secret += [item for _, _, item in pairs]
            if all(VARIABLE.fullmatch(item or key.strip()) for key, _, item in pairs):
                return self._text("", value, "")
            return self._hide("AGENT_COOKIE", self._from_shell(value), "the whole cookie header")
        if scheme := _SCHEME.match(value):
            what = f'the {name} header, without "{scheme[1]}"'
            return scheme[0] + self._text("token", value[scheme.end() :], what)
        is_secret = "auth" in name or name == "sec-websocket-protocol"
        return self._text(name, value, f"the {name} header", is_secret)

    def _text(self, name: str, text: str, what: str, secret: bool = False) -> str:
        if VARIABLE.search(text):
            self._from_shell(text, keep=True)
            pieces = VARIABLE.split(text)
            pieces[::2] = map(literal, pieces[::2])
            pieces[1::2] = [f"${{{each}}}" for each in pieces[1::2]]
            return "".join(pieces)
        shaped = name not in _NOT_SECRET and looks_like_a_token(unquote(text))
        shaped = shaped or any(credentials_in(text))  # as in a database's URL
        if text and (secret or shaped or names_a_secret(name)):
            words = [word for word in words_in(name) if word != "x"] or ["secret"]
            return self._hide("_".join(["AGENT", *words]).upper(), text, what)
        return str(literal(text))

    def _hide(self, name: str, value: str, what: str) -> str:
        free, number = name, 1
        while self.values.get(free, value) != value:
            number += 1
            free = f"{name}_{number}"
        self.values[free] = value
        if self._environ.get(free) != value:
            self.to_export[free] = what
        return f"${{{free}}}"

    def _from_shell(self, text: str, keep: bool = False) -> str:
        """The text with its shell variables filled in. With `keep`, the profile names them too."""
        for name in VARIABLE.findall(text):
            if not self._environ.get(name):
                raise BadInput(f"--curl: the variable {name} is not set; export {name}=... first")
            if keep:
                self.values[name] = self._environ[name]
        return VARIABLE.sub(lambda found: self._environ[found[1]], text)
