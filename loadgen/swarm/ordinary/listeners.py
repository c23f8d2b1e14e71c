"""What becomes of a locustfile's event listeners, whose errors Locust only logs."""

import logging
import sys
from collections.abc import Iterator
from typing import Any

from loadgen.swarm.engine.user_hooks import explain
from loadgen.swarm.locust_internals import listeners_of

_LOGGED = "Uncaught exception in event handler"
_IGNORED = {
    "spawning_complete": "never runs, as the profile's stages start the users",
    "test_stop": "runs after the verdict, so it cannot change it, and its errors are not shown",
    "quitting": "runs, but cannot set the exit code; write its limits as the profile's `slo`",
}


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if error and self.first is None and str(record.msg).startswith(_LOGGED):
            self.first = f"An event listener failed: {explain(error)}"


_errors = _Errors()


def watch_listeners() -> None:
    """Begin to notice errors. Call it once Locust has set up its logging."""
    logging.getLogger().addHandler(_errors)


def take_listener_error() -> str | None:
    """The first error of a listener since this was last asked."""
    first, _errors.first = _errors.first, None
    return first


def ignored_listeners(events: Any) -> Iterator[str]:
    """A sentence for each event whose listeners cannot do what they would in Locust."""
    for event, what in _IGNORED.items():
        modules = [getattr(each, "__module__", "") for each in listeners_of(getattr(events, event))]
        if any(module.partition(".")[0] not in ("locust", "loadgen") for module in modules):
            yield f"The locustfile's `{event}` listener {what}."
