"""Watches the event loop's polls: to date what was read, and to check on held reads."""

import time
from collections.abc import Callable
from functools import cache

import gevent

from loadgen.packet_stamps import Ancillary, stamp_age_s

SWEEP_S = 0.025


class Polls:
    """Times each poll of this process's event loop, and checks on streams with held reads."""

    def __init__(self) -> None:
        # A transport that is holding a stream's reads, to the function that checks on it.
        self._streams: dict[object, Callable[[float], None]] = {}
        self._woke_s = time.monotonic()
        self._busy_s = 0.0  # between the poll before and the last one
        loop = gevent.get_hub().loop
        self._before = loop.prepare(ref=False, priority=loop.MINPRI)
        self._before.start(self._before_poll)
        self._after = loop.check(ref=False, priority=loop.MAXPRI)
        self._after.start(self._after_poll)
        self._sweeper = loop.timer(SWEEP_S, SWEEP_S, ref=False, priority=loop.MINPRI)

    def arrival_s(self, ancillary: Ancillary) -> float:
        """When the bytes just read became readable, on the monotonic clock."""
        # In this order, a pause between the two clocks cannot make a reply look faster.
        age_s, now_s = stamp_age_s(ancillary), time.monotonic()
        if age_s is None:
            return now_s
        # They can have waited only while the loop was busy. An older stamp is that of a packet
        # that overtook a lost one, or the wall clock has been set.
        return now_s - min(max(age_s, 0.0), now_s - self._woke_s + self._busy_s)

    def follow(self, stream: object, check: Callable[[float], None]) -> None:
        """Call `check` with the time every SWEEP_S, until `forget`."""
        self._streams[stream] = check
        if not self._sweeper.active:
            self._sweeper.start(self._sweep)

    def forget(self, stream: object) -> None:
        self._streams.pop(stream, None)

    def _sweep(self) -> None:
        if not self._streams:
            self._sweeper.stop()
        now_s = time.monotonic()
        for check in list(self._streams.values()):
            check(now_s)

    def _before_poll(self) -> None:
        self._busy_s = time.monotonic() - self._woke_s

    def _after_poll(self) -> None:
        self._woke_s = time.monotonic()


polls = cache(Polls)  # made on first use, which is after Locust has forked its workers
