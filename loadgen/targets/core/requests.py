"""The HTTP requests of targets and tools, and the heads of their replies.

They are plain data, since httpx's own Request and Response were a quarter of a task's CPU time.
"""

import base64
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from loadgen.workload.checks import text_of

_encoder = msgspec.json.Encoder(enc_hook=float)  # the hook is for numbers that know their spelling
_PARAMETER = re.compile(r"\{(\w+)\}")
_DEFAULT_HEADERS = {"accept": "application/json, text/event-stream, */*"}

encode_json = _encoder.encode

Origin = tuple[str, bytes, int | None]  # scheme, host, and the port unless it is the scheme's own


class Address(NamedTuple):
    """A URL, with the parts that sending needs worked out once."""

    url: httpx.URL
    origin: Origin
    path: bytes  # with the query
    headers: dict[str, str]  # those that the URL implies
    flaw: str | None  # why it cannot be dialled


@lru_cache(maxsize=256)
def address_of(text: str) -> Address:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):  # a template may be filled in with anything
        return address_of("")._replace(flaw="the URL is not valid")
    headers = {"host": url.netloc.decode()}
    if url.userinfo:
        credentials = base64.b64encode(f"{url.username}:{url.password}".encode())
        headers["authorization"] = f"Basic {credentials.decode()}"
    return Address(url, (url.scheme, url.raw_host, url.port), url.raw_path, headers, _flaw_in(url))


def http_url(url: str) -> str:
    """The URL at which a WebSocket's handshake is sent. Any other URL is left as it is."""
    return "http" + url[2:] if url.lower().startswith(("ws://", "wss://")) else url


def _flaw_in(url: httpx.URL) -> str | None:
    if url.scheme not in ("http", "https") or not url.raw_host:
        return "the URL must start with http:// or https:// and a host"
    if not all(0 < len(label) < 64 for label in url.raw_host.removesuffix(b".").split(b".")):
        return "the URL's host name is not valid"
    if url.port is not None and not 0 < url.port < 65536:
        return "the URL's port must be from 1 to 65535"
    return None


class Request(msgspec.Struct, gc=False):
    method: str
    address: Address
    headers: dict[str, str] = {}  # with lower-case names
    content: bytes = b""

    def for_httpx(self) -> httpx.Request:
        headers = httpx.Headers(self.headers, encoding="utf-8")
        return httpx.Request(self.method, self.address.url, headers=headers, content=self.content)


class Response(msgspec.Struct, gc=False):
    """The head of a reply. Its body goes to a reader."""

    status: int
    headers: dict[str, str]  # with lower-case names, and repeated ones joined by commas
    cookies: tuple[str, ...] = ()  # each Set-Cookie, which cannot be joined so
    stamped: bool = False  # its body was dated by the kernel's stamps
    unread_s: float | None = None  # how long the body's end lay unread, if its read was deferred
    tls_delay_s: float = 0.0  # the worker's own part of a TLS handshake that came before it

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")


def response_of(status: int, raw_headers: Iterable[tuple[bytes, bytes]]) -> Response:
    headers: dict[str, str] = {}
    response = Response(status, headers)
    for raw_name, raw_value in raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        if name == "set-cookie":
            response.cookies += (value,)
        else:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return response


def build_request(method: str, url: str, headers: Mapping[str, str], body: Any) -> Request:
    """`body` is sent as JSON, unless the headers name a form or it is text of a non-JSON type."""
    merged = _DEFAULT_HEADERS | {name.lower(): value for name, value in headers.items()}
    request = Request(method.upper(), address_of(url), merged)
    if body is None:
        return request
    content_type = merged.setdefault("content-type", "application/json")
    if "x-www-form-urlencoded" in content_type and isinstance(body, dict):
        request.content = httpx.Request(method, request.address.url, data=body).content
    elif isinstance(body, str) and "json" not in content_type:
        request.content = body.encode()
    else:
        request.content = encode_json(body)
    return request


def tool_request(line: str, headers: Mapping[str, str], args: dict[str, Any]) -> Request:
    """Raises KeyError for an argument that the URL needs and the call lacks."""
    method, pattern = line.split()
    # Dots are escaped too, so that an argument of ".." cannot leave the tool's path.
    url = _PARAMETER.sub(lambda m: quote(text_of(args[m[1]]), safe="").replace(".", "%2E"), pattern)
    rest = {name: value for name, value in args.items() if f"{{{name}}}" not in pattern}
    if method in ("GET", "DELETE", "HEAD"):
        query = {name: text_of(value) for name, value in rest.items()}
        return build_request(method, str(httpx.URL(url).copy_merge_params(query)), headers, None)
    return build_request(method, url, headers, rest)
