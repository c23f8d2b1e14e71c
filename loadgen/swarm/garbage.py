"""Decides when a worker makes a full garbage collection, which stops every user while it runs.

Python's own rule counts the objects that have outlived young collections, though nearly all of a
task's do and are then freed anyway. So it would stop the loop every few seconds and find nothing.
"""

import gc
import sys
import time

_GROWTH = 1.5  # of the memory in use
_SHARE_OF_TIME = 0.001
_LEAST_GAP_S = 30.0
_NEVER = 2**30


class Collector:
    """Young collections stay automatic."""

    def __init__(self) -> None:
        gc.unfreeze()  # what an earlier run left
        gc.collect()
        gc.freeze()  # everything imported, which is never garbage
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)
        self._rest(0.0)

    def tend(self) -> None:
        """Call it about once a second."""
        began_s = time.monotonic()
        if began_s >= self._due_s or sys.getallocatedblocks() >= self._due_blocks:
            gc.collect()
            self._rest(time.monotonic() - began_s)

    def _rest(self, took_s: float) -> None:
        self._due_s = time.monotonic() + max(took_s / _SHARE_OF_TIME, _LEAST_GAP_S)
        self._due_blocks = sys.getallocatedblocks() * _GROWTH
