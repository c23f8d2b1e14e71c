"""Work that no caller waits for, such as decoding a reply for its record.

Put off, it does not hold up a request. Done together, it also takes less CPU.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

MAX_JOBS, MAX_BYTES = 2048, 16 * 2**20  # beyond either, the oldest job is done at once
_SLICE_S, _PAUSE_S = 0.001, 0.001


class Backlog:
    """Does its jobs in the order that they were added."""

    def __init__(self, on_error: Callable[[str, Exception], None]) -> None:
        self._on_error = on_error
        self._jobs: deque[tuple[str, Callable[[], None], int]] = deque()
        self._bytes = 0
        self._done = 0

    def add(self, dependency: str, job: Callable[[], None], held_bytes: int = 0) -> None:
        self._jobs.append((dependency, job, held_bytes))
        self._bytes += held_bytes
        while len(self._jobs) > MAX_JOBS or self._bytes > MAX_BYTES:
            self._do_next()

    def do_all(self) -> None:
        while self._jobs:
            self._do_next()

    async def do_gradually(self) -> None:
        """Do the jobs that are there now, with pauses in which requests are served."""
        last = self._done + len(self._jobs)
        pause_at_s = time.monotonic() + _SLICE_S
        while self._done < last:
            self._do_next()
            if time.monotonic() > pause_at_s:
                await asyncio.sleep(_PAUSE_S)
                pause_at_s = time.monotonic() + _SLICE_S

    def _do_next(self) -> None:
        dependency, job, held_bytes = self._jobs.popleft()
        self._bytes -= held_bytes
        self._done += 1
        try:
            job()
        except Exception as error:
            self._on_error(dependency, error)
