"""What an MCP client sends over Streamable HTTP, in the handshake and the stateless revisions."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from loadgen.version import __version__

HANDSHAKE_VERSION = "2025-11-25"
STATELESS_VERSION = "2026-07-28"
ACCEPT = "application/json, text/event-stream"

_CLIENT = {"name": "loadgen", "version": __version__}
INITIALIZE = {"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT}
STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}
_NO_SUCH_METHOD = -32601
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def stateless_headers(method: str, params: dict[str, Any], schema: Any = None) -> dict[str, str]:
    """Return the headers that repeat parts of the body for routers.

    `schema` is the tool's inputSchema.
    """
    headers = {"mcp-protocol-version": STATELESS_VERSION, "mcp-method": method}
    if method == "tools/call":
        headers["mcp-name"] = header_value(params["name"])
        headers.update(_mirrored(schema, params["arguments"]))
    return headers


def answer_to(request: dict[str, Any]) -> dict[str, Any]:
    """Return the reply to a server's request. loadgen knows only `ping`."""
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "ping":
        return reply | {"result": {}}
    return reply | {"error": {"code": _NO_SUCH_METHOD, "message": "loadgen does not support it"}}


def header_value(text: str) -> str:
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _mirrored(schema: Any, args: Any) -> Iterator[tuple[str, str]]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(properties, dict) or not isinstance(args, dict):
        return
    for name, value in args.items():
        inner = properties.get(name)
        token = inner.get("x-mcp-header") if isinstance(inner, dict) else None
        if isinstance(value, dict):
            yield from _mirrored(inner, value)
        elif isinstance(token, str) and _TOKEN.fullmatch(token):
            if isinstance(value, bool):
                yield f"mcp-param-{token}", str(value).lower()
            elif isinstance(value, str | int | float):
                yield f"mcp-param-{token}", header_value(str(value))
