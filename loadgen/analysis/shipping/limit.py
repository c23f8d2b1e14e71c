"""The part of a dependency's guards that a proxy can enforce."""

from typing import NamedTuple

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
REFUSAL_STATUS = 429


class ProxyLimit(NamedTuple):
    concurrency: int | None
    queue: int | None  # None is no limit
    cancel: bool
    has_writes: bool  # some of the dependency's requests must not be cut off once sent
