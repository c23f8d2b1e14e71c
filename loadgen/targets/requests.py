"""Builds the HTTP requests of targets and tools."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from loadgen.workload.checks import text_of

_encoder = msgspec.json.Encoder(enc_hook=float)  # the hook is for numbers that know their spelling
_PARAMETER = re.compile(r"\{(\w+)\}")
_DEFAULT_HEADERS = {"accept": "application/json, text/event-stream, */*"}

encode_json = _encoder.encode
_parse_url = lru_cache(maxsize=256)(httpx.URL)


def build_request(method: str, url: str, headers: Mapping[str, str], body: Any) -> httpx.Request:
    """`body` is sent as JSON, unless the headers name a form or it is text of a non-JSON type."""
    merged = _DEFAULT_HEADERS | {name.lower(): value for name, value in headers.items()}
    address = _parse_url(url)
    if body is None:
        return httpx.Request(method, address, headers=merged)
    content_type = merged.setdefault("content-type", "application/json")
    if "x-www-form-urlencoded" in content_type and isinstance(body, dict):
        return httpx.Request(method, address, headers=merged, data=body)
    as_is = isinstance(body, str) and "json" not in content_type
    content = body.encode() if as_is else encode_json(body)
    return httpx.Request(method, address, headers=merged, content=content)


def tool_request(line: str, headers: Mapping[str, str], args: dict[str, Any]) -> httpx.Request:
    """Raises KeyError for an argument that the URL needs and the call lacks."""
    method, pattern = line.split()
    # Dots are escaped too, so that an argument of ".." cannot leave the tool's path.
    url = _PARAMETER.sub(lambda m: quote(text_of(args[m[1]]), safe="").replace(".", "%2E"), pattern)
    rest = {name: value for name, value in args.items() if f"{{{name}}}" not in pattern}
    if method in ("GET", "DELETE", "HEAD"):
        query = {name: text_of(value) for name, value in rest.items()}
        return build_request(method, str(httpx.URL(url).copy_merge_params(query)), headers, None)
    return build_request(method, url, headers, rest)
