"""Ends a process's children once that process has gone, even if it went by `kill -9`.

A child notices by itself and tidies up, unless an agent's code keeps it busy. So the watchdog is a
process of its own: it runs this file, which imports nothing of loadgen's.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Self

GRACE_S = 10.0  # for a child to hand in its records and end by itself
_POLL_S = 0.1


class Watchdog:
    """Kills these processes a while after this one has ended. A negative id names a group.

    `terminate` sends them SIGTERM at once, for those that would not notice by themselves.
    """

    def __init__(self, *ids: int, terminate: bool = False) -> None:
        first = signal.SIGTERM if terminate else 0
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(int(first)), *map(str, ids)],
            stdin=subprocess.PIPE,  # closed by the kernel, however this process ends
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        """End the watchdog, and leave the processes as they are."""
        self._process.kill()
        self._process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def send_signal(process_id: int, number: int) -> bool:
    """Signal a process, or a group. Return False if it has gone."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(process_id, number)
        return True
    return False


def _watch(first_signal: int, ids: list[int]) -> None:
    sys.stdin.buffer.read()
    for each in ids:
        send_signal(each, first_signal)
    until_s = time.monotonic() + GRACE_S
    # An id is forgotten as soon as it is free, since another process may be given it.
    while (ids := [each for each in ids if send_signal(each, 0)]) and time.monotonic() < until_s:
        time.sleep(_POLL_S)
    for each in ids:
        send_signal(each, signal.SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), [int(each) for each in sys.argv[2:]])
