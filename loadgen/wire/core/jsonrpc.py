"""JSON-RPC 2.0, as far as MCP and A2A share it."""

from typing import Any

from loadgen.failures import Failure, FailureKind
from loadgen.wire.core.readers import as_text, message_in
from loadgen.wire.core.reply import Reply


class RpcReply(Reply):
    code: int | None = None  # of a JSON-RPC error, whatever the HTTP status
    refused: bool = False  # the failure is the server's considered answer, so it is not retried


def request(method: str, params: dict[str, Any], number: int | None) -> dict[str, Any]:
    """Build a request, or a notification if it has no number."""
    identity = {} if number is None else {"id": number}
    return {"jsonrpc": "2.0", **identity, "method": method, "params": params}


def error_code(message: Any) -> int | None:
    error = message.get("error") if isinstance(message, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    return code if type(code) is int else None


def is_refusal(code: int | None) -> bool:
    """Return whether an error code means that the request was never acted on.

    Those are: unreadable, invalid, no such method, and bad parameters.
    """
    return code in (-32700, -32600, -32601, -32602)


def error_in(message: dict[str, Any]) -> Failure | None:
    error = message.get("error")
    if error is None:
        return None
    detail = message_in(error) or as_text(error)
    return Failure(FailureKind.RPC_ERROR, detail=detail, code=error_code(message))
