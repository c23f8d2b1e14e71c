"""Whether a write took effect, going by the upstream's reply. None means that nobody can tell."""

from enum import Enum, auto
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from loadgen.failures import FailureKind
from loadgen.recording.write_digests import leaves
from loadgen.wire.core.reply import Reply
from loadgen.wire.mcp.reader import McpReply

# Any other server error may come from a router, while the service behind it does the work.
_NEVER_RAN = (307, 308, 501)
_TIMED_OUT = (408, 499)
_FLAGS, _ERRORS = ("ok", "success"), ("error", "errors")
_ABOUT_AN_ERROR = {*_FLAGS, *_ERRORS, "message", "detail", "code", "status"}


class BodyError(Enum):
    """What the body of a reply with a good status says went wrong."""

    REFUSED = auto()  # the tool did nothing
    BESIDE_DATA = auto()  # there is an error, and also what may be a result


def error_in(
    value: Any, writes: bool, expression: str | None = None, sent: Any = None
) -> BodyError | None:
    """The failure in a JSON body, as in `200 {"ok": false}`. `expression` is the tool's `error`.

    A read's reply may describe something else that failed, so only a bare error counts for it.
    So may a write's: a field that only repeats one of the arguments `sent` is what was stored.
    """
    if expression is not None:
        try:
            return BodyError.REFUSED if jmespath.search(expression, value) else None
        except JMESPathError:  # a function met a value of another type, so this is not the error
            return None
    if not isinstance(value, dict):
        return None
    is_bare = all(name in _ABOUT_AN_ERROR or not item for name, item in value.items())
    if not writes:
        says_no = any(value.get(name) is False for name in _FLAGS)
        return BodyError.REFUSED if value.get("error") and (says_no or is_bare) else None
    signs = [name for name in _FLAGS if value.get(name) is False]
    if value.get("status") in ("error", "failed"):
        signs.append("status")
    errors = [name for name in _ERRORS if value.get(name)]
    signs, errors = (_not_echoed(names, value, sent) for names in (signs, errors))
    if signs or (errors and is_bare):
        return BodyError.REFUSED
    return BodyError.BESIDE_DATA if errors else None


def _not_echoed(names: list[str], reply: dict[str, Any], sent: Any) -> list[str]:
    """Those of a reply's fields that the request did not have, at any depth, with that value."""
    if not names:
        return []
    given = [(path[-1], leaf) for path, leaf in leaves(sent) if path]
    return [name for name in names if (name, reply[name]) not in given]


def committed(
    status: int | None, reply: Reply | None, expression: str | None = None, sent: Any = None
) -> bool | None:
    if status is None:
        return None
    # Only the tool's own `error` can say that a reply which failed did nothing.
    is_named = bool(expression and reply and error_in(data_or_text(reply), True, expression))
    if status >= 300:
        refused = 400 <= status < 500 and status not in _TIMED_OUT
        return False if refused or is_named or status in _NEVER_RAN else None
    if isinstance(reply, McpReply) and reply.failure:  # a stream opens before the tool runs
        # `isError` also stands for an exception, which may have come after the write.
        refused = reply.refused and reply.failure.kind is not FailureKind.TOOL_ERROR
        return False if refused or is_named else None
    error = error_in(reply.data, True, expression, sent) if reply else None
    if error is None:
        return True
    return False if error is BodyError.REFUSED else None


def data_or_text(reply: Reply) -> Any:
    """A reply's JSON value, or its text if it has none."""
    return reply.text if reply.data is None else reply.data
