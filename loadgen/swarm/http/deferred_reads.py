"""Deferred reads: a busy worker reads a stream on a timer, once its first tokens have come.

Waking for every token is most of what a stream costs. The kernel's stamp dates a late read, but
only its last packet. So some streams are still read token by token, as a sample, and the others are
deferred only while that sample shows that the server's last packet is also its answer's end.
"""

import _socket
import heapq
import itertools
import struct
import time
from collections.abc import Callable
from functools import cache, lru_cache

import gevent

from loadgen.packet_stamps import Ancillary, wall_offset_s, wall_stamp_s
from loadgen.targets.core.requests import Origin
from loadgen.wire.core.reply import Reply
from loadgen.wire.core.stream_history import TICK_S, ServerHistory
from loadgen.wire.core.token_timing import TOGETHER_S

BUSY_REQUESTS = 100  # with fewer in flight there is little to save, so nothing is deferred
WAKE_BYTES = 16384  # this much unread data wakes the loop, long before the sender would be held up

_CLOSING_SHARE = 0.01  # of a stream's length, which its closing events may add to the last token
_FEWEST_PACKETS = 0.7  # as a share of the sample's, for as many deltas
_DATA_PACKETS_IN = struct.Struct("152xI")  # `tcpi_data_segs_in`, in Linux's `tcp_info`


class OpenRequests:
    """Counts this process's requests."""

    count = 0

    @classmethod
    def is_busy(cls) -> bool:
        return cls.count >= BUSY_REQUESTS


@lru_cache(maxsize=256)
def history_of(origin: Origin) -> ServerHistory:
    return ServerHistory()


class _ReadTimer:
    """One timer for all deferred reads. Done together, they and their tasks take less CPU."""

    def __init__(self) -> None:
        self._due: list[tuple[float, int, ReadPlan, Callable[[], None]]] = []
        self._order = itertools.count()
        self._timer = gevent.get_hub().loop.timer(TICK_S, TICK_S, ref=False, priority=-1)

    def call_at(self, due_s: float, plan: "ReadPlan", read: Callable[[], None]) -> None:
        """Call `read` at the tick that is nearest to `due_s`, if the plan still defers."""
        heapq.heappush(self._due, (due_s, next(self._order), plan, read))
        if not self._timer.active:
            self._timer.start(self._tick, update=True)

    def _tick(self) -> None:
        until_s = time.monotonic() + TICK_S / 2
        while self._due and self._due[0][0] < until_s:
            _, _, plan, read = heapq.heappop(self._due)
            if plan.deferring:
                read()
        if not self._due:
            self._timer.stop()


_read_timer = cache(_ReadTimer)  # made on first use, which is after Locust has forked its workers


class ReadPlan:
    """Whether one stream of a busy worker is deferred, and when it is read.

    It is made at the stream's first answer token, and follows `reply` as the reader fills that in.
    """

    def __init__(self, sock: _socket.socket, origin: Origin, reply: Reply, at_s: float) -> None:
        self.deferring = False
        self.unread_s: float | None = None  # how long its last read waited, if that was deferred
        self._socket, self._history, self._reply = sock, history_of(origin), reply
        self._began_s = self._arrived_s = self._read_s = at_s
        self._deltas = reply.deltas
        self._packets: int | None = None  # counted from the end of the opening burst
        self._was_deferred = self.lost_stamp = False
        self._clock_offset_s = 0.0

    def in_opening_burst(self, at_s: float) -> bool:
        """Whether the tokens so far came together. The time per token needs that burst's end."""
        gap_s, deltas = at_s - self._arrived_s, self._reply.deltas - self._deltas
        if deltas:
            self._arrived_s, self._deltas = at_s, self._reply.deltas
        return not deltas or gap_s <= TOGETHER_S * deltas

    def begin(self, read: Callable[[], None]) -> None:
        """Defer the rest of the stream to calls of `read`, or else take it as a sample."""
        history = self._history
        self._packets = _data_packets_in(self._socket)
        if self._packets is None or not history.defers_next():
            return
        if not self.set_timer(read, time.monotonic()):
            return
        # Below this mark the kernel wakes nobody, except for a close or a reset.
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVLOWAT, WAKE_BYTES)
        self.deferring = self._was_deferred = True
        history.deferred_now += 1
        self._clock_offset_s = wall_offset_s()

    def set_timer(self, read: Callable[[], None], now_s: float) -> bool:
        """Time the next read. Returns False if it would save nothing to wait for it."""
        wait_s = self._history.next_wait_s(now_s - self._began_s)
        if wait_s is None:
            return False
        _read_timer().call_at(now_s + wait_s, self, read)
        return True

    def arrival_s(self, ancillary: Ancillary) -> float:
        """When the last packet of a deferred read came. With no stamp to trust, that is now."""
        at_s = now_s = time.monotonic()
        stamp_s = wall_stamp_s(ancillary)
        if stamp_s is None or abs(wall_offset_s() - self._clock_offset_s) > TOGETHER_S:
            self.lost_stamp = True
        else:  # a stamp from before the last read is that of a packet that overtook a lost one
            at_s = min(max(stamp_s - self._clock_offset_s, self._read_s), now_s)
        self._read_s, self.unread_s = now_s, now_s - at_s
        return at_s

    def stop_deferring(self) -> None:
        if self.deferring:
            self.deferring = False
            self._history.deferred_now -= 1
            self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVLOWAT, 1)

    def note_end(self, at_s: float, *, whole_message: bool) -> None:
        """Learn from a stream whose last packet came at `at_s`."""
        history, reply = self._history, self._reply
        if self._packets is None:
            return
        length_s, deltas = at_s - self._began_s, reply.deltas - self._deltas
        history.lengths_s.append(length_s)  # a failure's too, or the next would lie unread as long
        if not deltas or reply.failure or not reply.last_token_s:
            return
        packets = (_data_packets_in(self._socket) or 0) - self._packets
        closing_s = at_s - reply.last_token_s
        clean = whole_message and at_s - (reply.ended_s or at_s) <= TOGETHER_S
        clean &= closing_s <= max(TOGETHER_S, _CLOSING_SHARE * length_s)
        if self._was_deferred:
            clean &= not (self.lost_stamp or self._held_sender_up(closing_s, packets, deltas))
        else:
            history.closings_s.append(closing_s)
            history.packets_per_delta.append(packets / deltas)
            history.packet_gap_s = length_s / (packets + 1)
        history.note_end(clean=clean, deferred=self._was_deferred)

    def _held_sender_up(self, closing_s: float, packets: int, deltas: int) -> bool:
        """Whether the server waited for acknowledgements, as one without TCP_NODELAY does.

        The kernel delays those while nothing is read. Such a server then sends fewer packets than
        it did for the sample, or its closing events come later.
        """
        history = self._history
        fewest = _FEWEST_PACKETS * min(history.packets_per_delta) * deltas
        return packets + 1 < fewest or closing_s > 2 * max(history.closings_s) + TOGETHER_S


def _data_packets_in(sock: _socket.socket) -> int | None:
    """How many packets with data the socket has had, or None where the kernel does not say."""
    try:
        info = sock.getsockopt(_socket.IPPROTO_TCP, _socket.TCP_INFO, _DATA_PACKETS_IN.size)
        return int(_DATA_PACKETS_IN.unpack(info)[0]) or None
    except (AttributeError, OSError, struct.error):
        return None
