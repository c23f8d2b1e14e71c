"""Decides when loadgen's processes collect garbage. The process stops while it does.

Python's own rule would stop the loop for 10 ms many times a second, and for far longer every few
seconds, to find nothing: a task's objects are freed by their reference counts.
"""

import atexit
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

_GROWTH = 1.5  # of the memory in use, beyond what more tasks in flight explain
_BLOCKS_PER_TASK = 300
_SHARE_OF_TIME = 0.001
_MIN_INTERVAL_S = 30.0
_DEFAULT_THRESHOLDS = gc.get_threshold()
_NEVER = 2**30


class GcPolicy(NamedTuple):
    """Which collections a process makes, besides a full one when its memory has grown."""

    young_threshold: int  # new objects between two young collections; 0 turns them off
    periodic: bool  # whether a small share of the time also goes to full collections


WORKER = GcPolicy(young_threshold=0, periodic=False)
# A user's code may well make cycles, and hold much memory in them.
WORKER_WITH_USER_CODE = GcPolicy(young_threshold=_DEFAULT_THRESHOLDS[0], periodic=True)
# At Python's 700 the collector walks the objects of every call in flight, again and again.
GATEWAY = GcPolicy(young_threshold=50_000, periodic=False)


class GarbageCollector:
    """Applies a policy to this process, until it is closed."""

    def __init__(self, policy: GcPolicy) -> None:
        self._periodic = policy.periodic
        gc.freeze()  # or each full collection walks every module, which is never garbage
        gc.set_threshold(policy.young_threshold, _DEFAULT_THRESHOLDS[1], _NEVER)
        if policy.young_threshold:
            gc.enable()
        else:
            gc.disable()
        self._schedule_next(0.0, 0)

    def collect_if_due(self, in_flight: int = 0) -> None:
        """Make a full collection if one is due. Call this about once a second."""
        began_s = time.monotonic()
        explained = max(in_flight - self._in_flight, 0) * _BLOCKS_PER_TASK
        grown = sys.getallocatedblocks() - explained >= self._due_blocks
        if grown or (self._periodic and began_s >= self._due_s):
            gc.collect()
            self._schedule_next(time.monotonic() - began_s, in_flight)

    def close(self) -> None:
        """Go back to Python's own rule, since nothing calls `collect_if_due` between runs."""
        gc.set_threshold(*_DEFAULT_THRESHOLDS)
        gc.enable()
        gc.unfreeze()  # the run's own objects were frozen too

    def _schedule_next(self, took_s: float, in_flight: int) -> None:
        self._due_s = time.monotonic() + max(took_s / _SHARE_OF_TIME, _MIN_INTERVAL_S)
        self._due_blocks = sys.getallocatedblocks() * _GROWTH
        self._in_flight = in_flight


@dataclass
class _Process:
    owned: bool = False  # and not that of a program that calls loadgen's API
    has_user_code: bool = False


_PROCESS = _Process()


def own_process() -> None:
    """Declare this process loadgen's own, so that it may skip collections as it starts and ends.

    Python would free every module at exit, object by object, which is a sixth of a short run's CPU.
    """
    _PROCESS.owned = True
    atexit.register(_before_exit)


def note_user_code() -> None:
    """Keep the collection at exit, which flushes a file that a user's module has left open."""
    _PROCESS.has_user_code = True


def _before_exit() -> None:
    if _PROCESS.has_user_code:
        gc.unfreeze()
    else:
        gc.freeze()


@contextmanager
def importing() -> Iterator[None]:
    """Make no collection during slow imports, and leave what they made out of later ones."""
    if not (_PROCESS.owned and gc.isenabled()):
        yield
        return
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:  # or `watch` would keep each run's objects for ever
            gc.freeze()
        gc.enable()
