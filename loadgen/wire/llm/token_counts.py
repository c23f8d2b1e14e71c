"""Reads each model API's `usage`, so that input includes the cache and output the reasoning."""

import re
from typing import Any

from loadgen.wire.core.readers import Json, object_in, objects_in, token_count
from loadgen.wire.core.reply import Usage

_EMBEDDED = [
    re.compile(rb'"%b_tokens"\s*:\s*(\d{1,15})\s*[,}]' % name) for name in (b"prompt", b"total")
]


def chat_usage(usage: Json, before: Usage) -> Usage:
    """Return the counts of a completion. One that this chunk leaves out is kept from `before`."""
    details = object_in(usage.get("prompt_tokens_details"))
    now = _up_to_total(
        token_count(usage.get("total_tokens")),
        token_count(usage.get("prompt_tokens")),
        token_count(usage.get("completion_tokens")),
        _first_count(
            details.get("cached_tokens"),
            usage.get("prompt_cache_hit_tokens"),  # DeepSeek
            usage.get("cached_tokens"),  # Moonshot
            usage.get("cache_read_input_tokens"),  # proxies of Anthropic
        ),
        _first_count(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")),
    )
    return Usage(
        before.input if now.input is None else now.input,
        before.output if now.output is None else now.output,
        before.cached if now.cached is None else now.cached,
        before.cache_write if now.cache_write is None else now.cache_write,
    )


def responses_usage(usage: Json) -> Usage:
    details = object_in(usage.get("input_tokens_details"))
    return _up_to_total(
        token_count(usage.get("total_tokens")),
        token_count(usage.get("input_tokens")),
        token_count(usage.get("output_tokens")),
        token_count(details.get("cached_tokens")),
        token_count(details.get("cache_write_tokens")) or None,
    )


def messages_usage(usage: Json) -> Usage:
    """Return the counts of a message. The API lists the cache and any compaction apart."""
    steps = objects_in(usage.get("iterations"))
    compactions = [step for step in steps if step.get("type") == "compaction"]

    def total(name: str) -> int | None:
        own = token_count(usage.get(name))
        more = sum(token_count(step.get(name)) or 0 for step in compactions)
        return None if own is None else own + more

    read = total("input_tokens")
    cached, cache_write = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    if read is not None:
        read += (cached or 0) + (cache_write or 0)
    return Usage(read, total("output_tokens"), cached, cache_write)


def reasoning_tokens(usage: Json, counted: Usage) -> int:
    """Return the part of the output that was reasoning, from the `usage` of any of the APIs."""
    details = object_in(
        usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    )
    listed = _first_count(details.get("reasoning_tokens"), details.get("thinking_tokens"))
    written = _first_count(usage.get("completion_tokens"), usage.get("output_tokens"))
    only_in_total = counted.output - written if counted.output and written else 0
    return max(listed or 0, only_in_total)


def embeddings_usage(ends: bytes) -> Usage:
    """Return the counts from the start and end of a reply, whose vectors may be megabytes."""
    for pattern in _EMBEDDED:
        if found := pattern.search(ends):
            return Usage(int(found[1]), 0)
    return Usage()


def _first_count(*values: Any) -> int | None:
    """The first count above 0, or else 0 if one is 0."""
    found = None
    for value in values:
        if value is not None and (count := token_count(value)) is not None:
            if count:
                return count
            found = 0
    return found


def _up_to_total(
    total: int | None,
    read: int | None,
    written: int | None,
    cached: int | None,
    cache_write: int | None,
) -> Usage:
    """Add what only the total counts: Gemini's and xAI's reasoning, or a proxy's cached input."""
    if total and read and (rest := total - read - (written or 0)) > 0:
        if rest == (cached or 0) + (cache_write or 0):
            read += rest
        else:
            written = total - read
    return Usage(read, written, cached, cache_write)
