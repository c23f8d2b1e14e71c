"""The part of a dependency's guards that a proxy can enforce."""

from typing import NamedTuple

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


class ProxyLimit(NamedTuple):
    concurrency: int | None
    queue: int | None  # None is no limit
    retry_budget: float | None  # only where each retry says in a header that it is one
    cancel: bool
    has_writes: bool  # some of the dependency's requests must not be cut off once sent

    @property
    def queues(self) -> bool:
        return self.concurrency is not None and self.queue != 0

    @property
    def hangs_up(self) -> bool:
        """Whether a sent request ends with its caller.

        Under a limit it does not: the upstream may work on, so the request must keep its slot.
        """
        return self.concurrency is None and not self.has_writes
