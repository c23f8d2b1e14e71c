"""Keeps one worker's bearer token fresh in the background, so that no task waits for it."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import gevent
from gevent.event import Event

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.targets.core.requests import Origin, Request

_AHEAD_S = 60.0  # a token is renewed this long before it expires, or halfway if that is later
_IN_TRANSIT_S = 5.0  # and is not sent in its last seconds, or its last tenth if that is shorter
_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 10.0  # between fetches that fail, or that a 401 asks for


class Token(NamedTuple):
    value: str
    lasts_s: float  # infinite where nobody says


class NoToken(Exception):
    """A token could not be fetched. The message is the cause."""


class Bearer:
    """Holds a bearer token and renews it, with one request at a time for all users."""

    def __init__(self, origin: Origin, fetch: Callable[[], Token]) -> None:
        """Fetch the first token. Raises NoToken."""
        self._origin = origin
        self._fetch = fetch
        self._refused = Event()
        self.announce: Callable[[str], None] = lambda token: None  # is given each before it is sent
        self._renew()
        self._keeper = gevent.spawn(self._keep_fresh)

    def sign(self, request: Request) -> str | None:
        """Add the token if the request is for the target, and return it. Raises CallError."""
        if request.address.origin != self._origin or "authorization" in request.headers:
            return None
        if time.monotonic() >= self._stale_s or (self._failure and self._refused.is_set()):
            why = self._failure or "the next one did not come in time"
            raise CallError(FailureKind.GENERATOR, f"the bearer token could not be renewed: {why}")
        request.headers["authorization"] = f"Bearer {self._token}"
        return self._token

    def refused(self, token: str) -> None:
        if token == self._token:
            self._refused.set()

    def close(self) -> None:
        self._keeper.kill(block=False)

    def _renew(self) -> None:
        asked_s = time.monotonic()  # its life may have begun as early as this
        token, lasts_s = self._fetch()
        self.announce(token)
        self._token = token
        self._due_s = asked_s + lasts_s - min(lasts_s / 2, _AHEAD_S)
        self._stale_s = asked_s + lasts_s - min(lasts_s / 10, _IN_TRANSIT_S)
        self._failure: str | None = None
        self._refused.clear()

    def _keep_fresh(self) -> None:
        pause_s = _PAUSE_S
        while True:
            # A target that refuses every token must not turn the load on the issuer.
            until_due_s = math.inf if self._failure else self._due_s - time.monotonic()
            gevent.sleep(max(min(pause_s, until_due_s), _PAUSE_S))
            troubled = self._failure or self._refused.is_set()
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S) if troubled else _PAUSE_S
            left_s = self._due_s - time.monotonic()
            self._refused.wait(None if left_s == math.inf else max(left_s, 0))
            try:
                self._renew()
            except NoToken as error:
                self._failure = str(error)
