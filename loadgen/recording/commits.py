"""Whether a write took effect, going by the upstream's reply."""

from loadgen.wire.core.reply import Reply
from loadgen.wire.mcp.reader import McpReply


def committed(status: int | None, reply: Reply | None) -> bool | None:
    """None where the write may or may not have run."""
    if status is None:
        return None
    if status >= 300:
        # After most server errors, and a redirect to a result, there is no telling.
        return False if 400 <= status < 500 or status in (307, 308, 501, 503, 529) else None
    if isinstance(reply, McpReply):  # HTTP 200 cannot say: a stream opens before the tool runs
        if reply.refused:
            return False
        return True if reply.failure is None else None
    return True
