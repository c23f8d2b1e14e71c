"""Reads a curl command, as browsers and API docs give it, into the request that it would send."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.parser import BytesParser
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

from loadgen.discovery.shell import words_of
from loadgen.errors import BadInput
from loadgen.profile.files.text import read_text

_MAX_FILE_BYTES = 2**20
_SHORT_NAMES = {
    "H": "header", "d": "data", "F": "form", "X": "request", "u": "user", "b": "cookie",
    "A": "user-agent", "e": "referer", "G": "get", "o": "output", "m": "max-time",
    "w": "write-out", "s": "silent", "S": "show-error", "L": "location", "N": "no-buffer",
    "i": "include", "v": "verbose", "f": "fail", "g": "globoff", "k": "insecure",
}  # fmt: skip
_DATA = ("data", "data-raw", "data-binary", "data-ascii", "data-urlencode", "json")
_USED = (
    *_DATA, "url", "header", "form", "form-string", "request", "user", "cookie", "oauth2-bearer",
    "cacert", "user-agent",
)  # fmt: skip
# These change only what curl prints or how long it waits.
_UNUSED = ("output", "max-time", "connect-timeout", "write-out", "retry", "referer")
_FLAGS = (
    "get", "insecure", "compressed", "silent", "show-error", "location", "no-buffer", "include",
    "verbose", "fail", "fail-with-body", "globoff", "http1.1", "http2", "no-progress-meter",
)  # fmt: skip


@dataclass
class Example:
    """A request as the user gave it. Its text may hold credentials and shell variables."""

    url: str
    method: str = "POST"
    headers: dict[str, str] = field(default_factory=dict)
    user: str | None = None  # name:password
    body: Any = None  # JSON
    form: dict[str, Any] | None = None
    files: dict[str, str] = field(default_factory=dict)
    ca: str | None = None
    insecure: bool = False


def read_curl(command: str) -> Example:
    """Raises BadInput, which quotes no value, as any may be a secret."""
    words = words_of(command.strip().removeprefix("$ "))
    if not words or Path(words[0]).name not in ("curl", "curl.exe"):
        raise BadInput("--curl: it must start with curl; put the whole command in quotes")
    options = list(_options(iter(words[1:])))

    def given(*names: str) -> list[str]:
        return [value for name, value in options if name in names]

    if len(urls := given("url")) != 1:
        raise BadInput(f"--curl: it names {len(urls)} URLs, and needs one; check its quotes")
    example = Example(urls[0], headers=_headers(options), insecure=bool(given("insecure")))
    example.user = next(reversed(given("user")), None)
    example.ca = next((str(Path(name).resolve()) for name in given("cacert")), None)
    data = [_data(name, value) for name, value in options if name in _DATA]
    if data and given("get"):
        example.url += ("&" if "?" in example.url else "?") + "&".join(data)
    elif any(data):
        _read_body(example, ("" if given("json") else "&").join(data))
    for name, value in options:
        if name in ("form", "form-string"):
            _read_part(example, value, plain=name == "form-string")
    has_body = example.form is not None or (data and not given("get"))
    example.method = next(reversed(given("request")), "POST" if has_body else "GET").upper()
    if example.method not in ("POST", "PUT", "PATCH", "GET"):
        raise BadInput("--curl: its method sends no message; copy the request that sends one")
    return example


def _options(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Each option by its long name, with its value. A bare word is a URL."""
    for word in words:
        if not word.startswith("-"):
            yield "url", word
        elif word.startswith("--"):
            name, _, attached = word[2:].partition("=")
            yield _option(name, f"--{name}", attached, words)
        else:
            for place, letter in enumerate(word[1:], 2):
                name = _SHORT_NAMES.get(letter, "")
                yield _option(name, f"-{letter}", word[place:], words)
                if name not in _FLAGS:
                    break


def _option(name: str, written: str, attached: str, words: Iterator[str]) -> tuple[str, str]:
    if name in _FLAGS:
        return name, name
    if name not in (*_USED, *_UNUSED):
        raise BadInput(f"--curl: loadgen does not read curl's {written[:30]}; take it out")
    value = attached or next(words, None)
    if value is None:
        raise BadInput(f"--curl: {written} has no value; check its quotes")
    return name, value


def _headers(options: list[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for option, value in options:
        if option == "header":
            name, colon, value = value.partition(":")
            if not colon and not name.endswith(";"):
                raise BadInput("--curl: a header has no colon; write it like -H 'Name: value'")
        elif option == "cookie" and "=" not in value and "\0" not in value:
            raise BadInput("--curl: -b names a file; give the cookies, like -b 'name=value'")
        elif option == "oauth2-bearer":
            name, value = "authorization", f"Bearer {value}"
        elif option in ("cookie", "user-agent"):
            name = option
        else:
            continue
        name, value = name.strip().lower(), value.strip()
        if name in headers:
            value = headers[name] + ("; " if name == "cookie" else ", ") + value
        if value:
            headers[name] = value
    return headers


def _data(option: str, value: str) -> str:
    if option == "data-urlencode":
        if named_file := re.fullmatch(r"([^=@]*)@(.+)", value):
            name, text = named_file[1], _file_text(named_file[2])
        else:
            name, text = value.split("=", 1) if "=" in value else ("", value)
        return f"{name}={quote(text, safe=chr(0))}".removeprefix("=")
    if value.startswith("@") and option != "data-raw":
        return _file_text(value[1:]).strip()
    return value


def _file_text(name: str) -> str:
    if name == "-":
        raise BadInput("--curl: it reads its body from standard input; put the body after -d")
    return read_text(Path(name), _MAX_FILE_BYTES, lambda warning: None)


def _read_body(example: Example, text: str) -> None:
    content_type = example.headers.get("content-type", "")
    if "multipart/" in content_type:  # as a browser copies FormData
        message = BytesParser().parsebytes(f"content-type: {content_type}\n\n{text}".encode())
        for part in list(message.walk())[1:]:
            name, content = (
                part.get_param("name", "", "content-disposition"),
                part.get_payload(decode=True),
            )
            if part.get_filename() is not None or not isinstance(content, bytes):
                raise BadInput("--curl: a browser does not copy uploads; use -F 'name=@file'")
            _add_field(example, str(name), content.decode(errors="replace"))
    elif text.lstrip().startswith(("{", "[", '"')) or "json" in content_type:
        try:
            example.body = json.loads(text, strict=False)
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"--curl: its body is not valid JSON ({error}); check its quotes"
            ) from None
    elif "=" in text and (not content_type or "urlencoded" in content_type):
        for name, value in parse_qsl(text, keep_blank_values=True):
            _add_field(example, name, value)
    else:
        raise BadInput(
            "--curl: its body is neither JSON nor a form, and a profile sends only those"
        )


def _read_part(example: Example, part: str, plain: bool) -> None:
    name, _, value = part.partition("=")
    if plain or not value.startswith(("@", "<")):
        quoted = None if plain else re.fullmatch(r'"(.*)"(;type=.*)?', value, re.DOTALL)
        _add_field(example, name, quoted[1].replace('\\"', '"') if quoted else value)
        return
    path = Path(value[1:].partition(";")[0].strip('"'))
    if not path.is_file():
        raise BadInput(f"--curl: {path}: no such file; check the path")
    if value.startswith("<"):
        _add_field(example, name, _file_text(str(path)))
    else:
        example.form = example.form or {}
        example.files[name] = str(path.resolve())


def _add_field(example: Example, name: str, value: str) -> None:
    form = example.form = example.form or {}
    if name not in form:
        form[name] = value
    else:
        form[name] = [*(form[name] if isinstance(form[name], list) else [form[name]]), value]
