"""When a socket's bytes arrived, from the stamp that Linux puts on each packet.

A read gives the stamp of the last packet in it. The kernel joins packets that wait to be read, and
keeps the later stamp, so only the end of what has been read can be dated.
"""

import _socket
import struct
import sys
import time
from contextlib import suppress

ANCILLARY_BYTES = 32  # the room that `recvmsg` needs for a stamp
Ancillary = list[tuple[int, int, bytes]]

_OPTION = 35 if sys.platform == "linux" else None  # SO_TIMESTAMPNS, which Python does not name
_TIMESPEC = struct.Struct("qq")
_OFFSET_TRIES, _UNINTERRUPTED_S = 10, 0.0001


def ask_for_stamps(sock: _socket.socket) -> None:
    """Have the kernel stamp this socket's packets, if it can."""
    if _OPTION is not None:
        with suppress(OSError):
            sock.setsockopt(_socket.SOL_SOCKET, _OPTION, 1)


def stamp_age_s(ancillary: Ancillary) -> float | None:
    """How long ago the bytes just read arrived, or None if they have no stamp.

    Stamps are on the wall clock, which may have been set since. So the caller must hold the age
    between 0 and the longest that the bytes can have waited.
    """
    if not ancillary or len(stamp := ancillary[0][2]) != _TIMESPEC.size:
        return None
    seconds, nanoseconds = _TIMESPEC.unpack(stamp)
    return float(time.time_ns() - seconds * 10**9 - nanoseconds) / 1e9


def wall_stamp_s(ancillary: Ancillary) -> float | None:
    """When the bytes just read arrived, on the wall clock, or None if they have no stamp."""
    if not ancillary or len(stamp := ancillary[0][2]) != _TIMESPEC.size:
        return None
    seconds, nanoseconds = _TIMESPEC.unpack(stamp)
    return float(seconds + nanoseconds / 1e9)


def wall_offset_s() -> float:
    """How far the wall clock is ahead of the monotonic one. It changes only if the clock is set."""
    for _ in range(_OFFSET_TRIES):
        before_s, wall_s, after_s = time.monotonic(), time.time(), time.monotonic()
        if after_s - before_s < _UNINTERRUPTED_S:  # or the process was paused in between
            break
    return wall_s - after_s  # which can only date a packet late
