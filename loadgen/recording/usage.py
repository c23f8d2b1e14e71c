"""What can be known of a model's tokens where its reply does not count them.

Only facts are recorded: the request's size, its limit on output, and how much output was seen.
`analysis/data/token_estimates.py` makes the estimates from them.
"""

from typing import NamedTuple

import msgspec

from loadgen.failures import FailureKind
from loadgen.records import CallRecord, Uncounted
from loadgen.wire.core.readers import JSON_ERRORS
from loadgen.wire.core.reply import Reply, Usage
from loadgen.workload.tokens import TOKEN_CHARS

_PROXY_TIMEOUTS = (504, 524)  # a proxy gave up, and the model behind it may have gone on
_MEDIA_BYTES = 1500 * TOKEN_CHARS  # an image is billed as about this much text, whatever its size
_UNLIMITED_REPLY_TOKENS = 1000


class _Limits(msgspec.Struct):
    """The fields with which the model APIs limit a reply."""

    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    n: int | None = None


_decode_limits = msgspec.json.Decoder(_Limits).decode


class ModelExchange(NamedTuple):
    """A request that a model bills for, and the model's own answer, before any fault."""

    request: bytes
    status: int | None  # None if no answer began
    reply: Reply | None  # as far as it came; None if its API is not known


def prompt_bytes(request: bytes) -> int:
    """The size of a request, with each embedded image or file counted as a page of text."""
    if len(request) <= _MEDIA_BYTES or b"base64" not in request:
        return len(request)
    media = (part for part in request.split(b'"') if len(part) > _MEDIA_BYTES and b" " not in part)
    return len(request) - sum(len(part) - _MEDIA_BYTES for part in media)


def output_limit(request: bytes) -> int | None:
    """The most tokens that the request lets the model write, if it says."""
    try:
        limits = _decode_limits(request)
    except JSON_ERRORS:
        return None
    limit = limits.max_completion_tokens or limits.max_output_tokens or limits.max_tokens or 0
    limit *= limits.n or 1
    return limit if 0 < limit < 2**53 else None


def reply_allowance(request: bytes) -> int:
    """The tokens that a quota holds back for a reply, until it has seen what replies take."""
    return output_limit(request) or _UNLIMITED_REPLY_TOKENS


def seen_output_tokens(reply: Reply) -> int:
    """The tokens in what arrived of a reply. Each delta of a stream holds at least one."""
    said = "".join([reply.text, *(call.name + call.arguments for call in reply.tool_calls)])
    return max(reply.deltas, -(-len(said.encode(errors="replace")) // TOKEN_CHARS))


def believed_usage(reply: Reply) -> Usage:
    """A reply's token counts, less the zeros that some servers send when they do not count."""
    usage = reply.usage
    if usage.input and usage.output:
        return usage
    written = None if usage.output == 0 and seen_output_tokens(reply) else usage.output
    if not usage.input:
        return Usage(None, written or None)
    return msgspec.structs.replace(usage, output=written)


def came_whole(reply: Reply) -> bool:
    """Whether a reply was seen to its end, even if it was no answer."""
    return reply.failure is None or reply.failure.kind is FailureKind.NO_ANSWER


def tokens_used(request: bytes, reply: Reply) -> int:
    """The input and output tokens of a whole reply: its own counts, or else by their sizes."""
    usage = believed_usage(reply)
    read, written = usage.input, usage.output
    if read is None:
        read = prompt_bytes(request) // TOKEN_CHARS
    return read + (seen_output_tokens(reply) if written is None else written)


def was_refused(status: int | None) -> bool:
    """Whether an upstream's status says that it did no work to bill."""
    return status is not None and status >= 300 and status not in _PROXY_TIMEOUTS


def note_usage(record: CallRecord, exchange: ModelExchange | None) -> None:
    """Fill in the tokens of an attempt that reached a model, or what is known in their place."""
    if exchange is None or was_refused(exchange.status):
        record.uncounted = Uncounted.FREE
        return
    request, status, reply = exchange
    record.prompt_bytes = prompt_bytes(request)
    if reply:
        usage = believed_usage(reply)
        record.input_tokens, record.output_tokens = usage.input, usage.output
        record.cached_tokens, record.cache_write_tokens = usage.cached, usage.cache_write or None
        if reply.failure and reply.failure.kind is FailureKind.ENDED_EARLY:
            record.output_tokens = None  # at most a running count, and the model may have gone on
        if record.failure is None:
            record.token_ms = reply.token_ms
        if record.input_tokens is not None and record.output_tokens is not None:
            return
        record.seen_output_tokens = max(seen_output_tokens(reply), usage.output or 0)
    whole = came_whole(reply) if reply else status is not None and record.failure is None
    record.uncounted = Uncounted.OMITTED if whole else Uncounted.ABANDONED
    record.output_limit = output_limit(request)
