"""The digests of requests and replies that a CallRecord holds."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from loadgen.wire.core.readers import NOT_JSON, parse_json
from loadgen.wire.core.reply import Reply
from loadgen.workload.marks import Marks

FORM = "application/x-www-form-urlencoded"


def folded(name: str) -> str:
    """One spelling for Idempotency-Key, idempotency_key and idempotencyKey."""
    return name.lower().replace("-", "").replace("_", "")


def pairs_in(query: str) -> list[tuple[str, str]]:
    # Escapes that are not UTF-8 stay apart, where the default would make them all one character.
    return parse_qsl(query, keep_blank_values=True, errors="backslashreplace")


def request_key(
    marks: Marks,
    method: str,
    path_and_query: str,
    body: bytes,
    ignore: Iterable[str] = (),
    content_type: str = "",
) -> str:
    """Equal for requests that differ only in spacing, field order or the arguments in `ignore`."""
    ignored = {folded(name) for name in ignore}

    def kept(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
        return sorted((p for p in pairs if folded(p[0]) not in ignored), key=lambda pair: pair[0])

    value = parse_json(body)
    if isinstance(value, dict):
        body = _canonical(dict(kept(value.items())), body)
    elif value is not NOT_JSON:
        body = _canonical(value, body)
    elif content_type.lower().startswith(FORM):
        body = msgspec.json.encode(kept(pairs_in(body.decode(errors="backslashreplace"))))
    else:
        body = without_boundary(body, content_type)
    path, _, query = path_and_query.encode(errors="backslashreplace").decode().partition("?")
    return marks.digest(msgspec.json.encode([method, path, kept(pairs_in(query))]) + body)


def without_boundary(body: bytes, content_type: str) -> bytes:
    """A multipart body less its boundary, which is new for each attempt."""
    boundary = re.search(r'boundary="?([^";\s]+)', content_type)
    return body.replace(boundary[1].encode(errors="replace"), b"") if boundary else body


def tool_key(marks: Marks, tool: str, args: dict[str, Any]) -> str:
    """A digest that is equal for calls of one tool with the same arguments, in whatever order."""
    return request_key(marks, tool, "", msgspec.json.encode(args, enc_hook=float))


def reply_digest(marks: Marks, reply: Reply | bytes) -> str:
    """Of what a model's `Reply` says, less its ids and timestamps; or of any other body."""
    if isinstance(reply, Reply):
        return marks.digest(said(reply))
    value = parse_json(reply)
    return marks.digest(reply if value is NOT_JSON else _canonical(value, reply))


def said(reply: Reply) -> bytes:
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    return msgspec.json.encode([reply.text, calls])


def _canonical(value: Any, raw: bytes) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted")
    except RecursionError:
        return raw
