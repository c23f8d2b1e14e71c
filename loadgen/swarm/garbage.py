"""Decides when a worker collects garbage, which stops every user while it runs.

Python's own rule would stop the loop for 10 ms many times a second, and for far longer every few
seconds, to find nothing: a task's objects are freed by their reference counts.
"""

import gc
import sys
import time

_GROWTH = 1.5  # of the memory in use
_SHARE_OF_TIME = 0.001
_LEAST_GAP_S = 30.0
_THRESHOLDS = gc.get_threshold()
_NEVER = 2**30


class Collector:
    def __init__(self, runs_user_code: bool) -> None:
        """A user's code may well make cycles, so beside it young collections stay automatic."""
        gc.freeze()  # everything imported, which is never garbage
        gc.set_threshold(_THRESHOLDS[0], _THRESHOLDS[1], _NEVER)
        (gc.enable if runs_user_code else gc.disable)()
        self._rest(0.0)

    def tend(self) -> None:
        """Call it about once a second."""
        began_s = time.monotonic()
        if began_s >= self._due_s or sys.getallocatedblocks() >= self._due_blocks:
            gc.collect()
            self._rest(time.monotonic() - began_s)

    def close(self) -> None:
        """Between runs nobody calls `tend`."""
        gc.set_threshold(*_THRESHOLDS)
        gc.enable()
        gc.unfreeze()  # the run's own objects were frozen too

    def _rest(self, took_s: float) -> None:
        self._due_s = time.monotonic() + max(took_s / _SHARE_OF_TIME, _LEAST_GAP_S)
        self._due_blocks = sys.getallocatedblocks() * _GROWTH
