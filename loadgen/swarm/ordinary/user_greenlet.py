"""Runs a user's own code apart from the engine's, so that no `except` can hold a task open."""

from collections.abc import Callable

import gevent
from gevent.event import AsyncResult
from gevent.queue import Queue


class Overdue(gevent.GreenletExit):  # type: ignore[misc]
    """Thrown into code whose time is up. It is no Exception, so most handlers let it pass."""


class UserGreenlet:
    """One greenlet for all of a user's code, as in Locust, so that thread-local values last."""

    def __init__(self) -> None:
        self._calls: Queue = Queue()
        self._greenlet: gevent.Greenlet | None = None

    def call(self, code: Callable[[], object], left_s: Callable[[], float]) -> BaseException | None:
        """Run `code`, and return what it raised, or `Overdue` if the time ran out first.

        Code that is overdue is left behind, and the next call gets a new greenlet.
        """
        if self._greenlet is None:
            self._calls = Queue()
            self._greenlet = gevent.spawn(_serve, self._calls)
        done = AsyncResult()
        self._calls.put((code, done))
        try:
            while not done.ready():
                if (wait_s := left_s()) <= 0:
                    return Overdue()
                done.wait(wait_s)
        finally:
            if not done.ready():
                self.close()
        raised: BaseException | None = done.value
        return raised

    def close(self) -> None:
        greenlet, self._greenlet = self._greenlet, None
        if greenlet is not None:
            self._calls.put(StopIteration)
            greenlet.kill(Overdue, block=False)


def _serve(calls: Queue) -> None:
    for code, done in calls:
        try:
            code()
        except BaseException as error:  # the caller decides what even sys.exit() means
            done.set(error)
        else:
            done.set(None)
