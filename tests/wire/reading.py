"""Feeds bytes to readers in every way that a network might split them."""

import json

import msgspec

SSE = "text/event-stream; charset=utf-8"
JSON = "application/json"
# The fields of a reply that depend on when its bytes came.
TIMES = dict.fromkeys(
    ["first_token_s", "first_answer_s", "last_token_s", "ended_s", "token_ms", "timed_tokens"]
)


def splits(body):
    yield [body]
    yield [bytes([byte]) for byte in body]
    for position in range(len(body) + 1):
        yield [body[:position], body[position:]]


def read(reader, reads, content_type=SSE, status=200):
    """Read number n arrives at time n."""
    reader.start(status, content_type)
    for at_s, data in enumerate(reads):
        reader.feed(data, float(at_s))
    return reader.finish()


def read_every_way(new_reader, body, content_type=SSE, status=200):
    """The reply, which must be the same at every split but for its times."""
    first, *others = (read(new_reader(), reads, content_type, status) for reads in splits(body))
    for other in others:
        assert msgspec.structs.replace(other, **TIMES) == msgspec.structs.replace(first, **TIMES)
    return first


def encoded(value):
    return json.dumps(value, ensure_ascii=False).encode()


def event(value):
    return b"data: %b\n\n" % encoded(value)
