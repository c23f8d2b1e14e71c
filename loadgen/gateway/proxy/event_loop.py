"""asyncio's event loop, with a shortcut for the sockets that tokens come in on.

A turn of the loop, a handle and a transport's callbacks together cost more than passing a token
on. So the selector calls a socket's shortcut itself, and goes back to waiting if that is all.
Every other socket goes first: those bring new requests and first tokens.
"""

import _socket
import asyncio
import os
import select
import selectors
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVarTuple

import anyio

from loadgen import garbage
from loadgen.packet_stamps import ANCILLARY_BYTES, stamp_age_s

# Reads its socket, and says whether the loop has nothing to do about it.
Shortcut = Callable[[], bool]
_Arguments = TypeVarTuple("_Arguments")
_Events = list[tuple[selectors.SelectorKey, int]]
_READABLE, _WRITABLE = select.POLLIN, select.POLLOUT
# How many shortcuts are called between two polls, and how many of them may give the loop work.
_MOST_READS, _MOST_WAKES = 64, 4
# Once they have waited this long, all are called. So overload shows as the loop's lag.
_LONGEST_WAIT_S = 0.02


class _Selector(selectors.DefaultSelector):
    def __init__(self, shortcuts: dict[int, Shortcut], arrivals_s: dict[int, float | None]) -> None:
        super().__init__()
        self._shortcuts = shortcuts
        self._arrivals_s = arrivals_s
        self._due: list[tuple[int, int]] = []  # polled, with a shortcut that is yet to be called
        self._due_since_s = 0.0
        self._gave_events = False
        self._keys: dict[int, selectors.SelectorKey] = {}  # as `get_map`, which is slow
        self._poll: Callable[[float | None], list[tuple[int, int]]] = self._poll_by_keys
        if sys.platform == "linux":  # the same set of sockets, with no Python for each event
            self._poll = select.epoll.fromfd(os.dup(self.fileno())).poll

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        return self._keep(super().register(fileobj, events, data))

    def modify(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        return self._keep(super().modify(fileobj, events, data))

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        return self._keys.pop(super().unregister(fileobj).fd)

    def _keep(self, key: selectors.SelectorKey) -> selectors.SelectorKey:
        self._keys[key.fd] = key
        return key

    def select(self, timeout: float | None = None) -> _Events:
        gave_events, self._gave_events = self._gave_events, False
        if gave_events and timeout == 0:  # the tasks that they woke go before any more tokens
            return []
        until_s = None if timeout is None else time.monotonic() + timeout
        shortcuts, poll = self._shortcuts, self._poll
        while True:
            if self._due and not self._call_shortcuts():
                timeout = 0
            elif until_s is not None:
                timeout = until_s - time.monotonic()
            is_last = timeout is not None and timeout <= 0
            ready = poll(0 if is_last or self._due else timeout)
            if not self._due:
                self._due, self._due_since_s = ready, time.monotonic()
            for descriptor, mask in ready:
                if descriptor not in shortcuts or mask & _WRITABLE:
                    return self._events_in(ready)
            if is_last:
                return []

    def _call_shortcuts(self) -> bool:
        """Call some of those that are due. Returns whether the loop has nothing to do."""
        shortcuts, called, wakes = self._shortcuts, 0, 0
        may_wait = time.monotonic() - self._due_since_s < _LONGEST_WAIT_S
        for descriptor, _ in self._due:
            called += 1
            shortcut = shortcuts.get(descriptor)
            if shortcut and not shortcut():
                wakes += 1
            if may_wait and (wakes == _MOST_WAKES or called == _MOST_READS):
                break
        del self._due[:called]
        return not wakes

    def _events_in(self, ready: list[tuple[int, int]]) -> _Events:
        """Those that the loop is to handle."""
        events = []
        for descriptor, mask in ready:
            if descriptor in self._shortcuts and not mask & _WRITABLE:
                continue
            if descriptor in self._arrivals_s:  # a peek at an error would hide it from the reader
                self._arrivals_s[descriptor] = _arrival_s(descriptor) if mask == _READABLE else None
            # An error or a hang-up is for both the reader and the writer.
            event = selectors.EVENT_READ if mask & ~_WRITABLE else 0
            event |= selectors.EVENT_WRITE if mask & ~_READABLE else 0
            if key := self._keys.get(descriptor):
                events.append((key, event & key.events))
        self._gave_events = True
        return events

    def _poll_by_keys(self, timeout: float | None) -> list[tuple[int, int]]:
        masks = {selectors.EVENT_READ: _READABLE, selectors.EVENT_WRITE: _WRITABLE}
        ready = super().select(timeout)
        return [(key.fd, masks.get(event, _READABLE | _WRITABLE)) for key, event in ready]


def dated_read(descriptor: int, size: int, flags: int = 0) -> tuple[bytes, float | None]:
    """Read a socket, and say when the bytes reached the machine, if the kernel stamped them."""
    borrowed = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, descriptor)
    try:
        data, ancillary, _, _ = borrowed.recvmsg(size, ANCILLARY_BYTES, flags)
    finally:
        borrowed.detach()
    age_s = stamp_age_s(ancillary)
    return data, None if age_s is None or age_s < 0 else time.monotonic() - age_s


def _arrival_s(descriptor: int) -> float | None:
    try:
        return dated_read(descriptor, 1, _socket.MSG_PEEK)[1]
    except OSError:
        return None


class EventLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.shortcuts: dict[int, Shortcut] = {}  # by descriptor
        # For each descriptor that is put here: when the bytes of its latest read arrived.
        self.arrivals_s: dict[int, float | None] = {}
        super().__init__(_Selector(self.shortcuts, self.arrivals_s))


def run(main: Callable[[*_Arguments], Awaitable[None]], *arguments: *_Arguments) -> None:
    """Run a gateway process's `main` on this loop, with the gateway's garbage collection."""
    collector = garbage.GarbageCollector(garbage.GATEWAY)

    def collect_each_second() -> None:
        collector.collect_if_due()
        asyncio.get_running_loop().call_later(1, collect_each_second)

    async def start() -> None:
        collect_each_second()
        await main(*arguments)

    anyio.run(start, backend_options={"loop_factory": EventLoop})
