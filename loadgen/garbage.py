"""Decides when a worker collects garbage, which stops every user while it runs.

Python's own rule would stop the loop for 10 ms many times a second, and for far longer every few
seconds, to find nothing: a task's objects are freed by their reference counts.
"""

import gc
import sys
import time

_GROWTH = 1.5  # of the memory in use, beyond what more tasks in flight explain
_BLOCKS_A_TASK = 300
_SHARE_OF_TIME = 0.001
_LEAST_GAP_S = 30.0
_THRESHOLDS = gc.get_threshold()
_NEVER = 2**30


class Collector:
    """Makes a full collection when memory has grown.

    A user's code may well make cycles, and hold much in them. Beside it young collections stay
    automatic, and a small share of the time goes to full ones.
    """

    def __init__(self, runs_user_code: bool) -> None:
        self._runs_user_code = runs_user_code
        gc.freeze()  # everything imported, which is never garbage
        gc.set_threshold(_THRESHOLDS[0], _THRESHOLDS[1], _NEVER)
        (gc.enable if runs_user_code else gc.disable)()
        self._rest(0.0, 0)

    def tend(self, in_flight: int) -> None:
        """Call it about once a second."""
        began_s = time.monotonic()
        explained = max(in_flight - self._in_flight, 0) * _BLOCKS_A_TASK
        grown = sys.getallocatedblocks() - explained >= self._due_blocks
        if grown or (self._runs_user_code and began_s >= self._due_s):
            gc.collect()
            self._rest(time.monotonic() - began_s, in_flight)

    def close(self) -> None:
        """Between runs nobody calls `tend`."""
        gc.set_threshold(*_THRESHOLDS)
        gc.enable()
        gc.unfreeze()  # the run's own objects were frozen too

    def _rest(self, took_s: float, in_flight: int) -> None:
        self._due_s = time.monotonic() + max(took_s / _SHARE_OF_TIME, _LEAST_GAP_S)
        self._due_blocks = sys.getallocatedblocks() * _GROWTH
        self._in_flight = in_flight
