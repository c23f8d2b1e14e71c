"""asyncio's event loop, with a shortcut for the sockets that tokens come in on.

A turn of the loop, a handle and a transport's callbacks together cost more than passing a token
on. So the selector calls a socket's shortcut itself, and goes back to waiting if that is all.
"""

import asyncio
import selectors
import time
from collections.abc import Awaitable, Callable
from typing import TypeVarTuple

import anyio

from loadgen import garbage

# Reads its socket, and says whether the loop has nothing to do about it.
Shortcut = Callable[[], bool]
_Arguments = TypeVarTuple("_Arguments")
# A request takes several turns of the loop to reach its upstream. With every stream's tokens read
# between each two, it would wait that many times over, so some turns in a row go without a poll.
_UNPOLLED_TURNS = 3


class _Selector(selectors.DefaultSelector):
    def __init__(self, shortcuts: dict[int, Shortcut]) -> None:
        super().__init__()
        self._shortcuts = shortcuts
        self._unpolled = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 and self._unpolled < _UNPOLLED_TURNS:  # the loop has callbacks ready
            self._unpolled += 1
            return []
        self._unpolled = 0
        wait, shortcut_of = super().select, self._shortcuts.get
        until_s = time.monotonic() + (timeout or 0)
        events = []
        while True:
            quiet = True
            for event in wait(timeout):
                shortcut = shortcut_of(event[0].fd)
                if shortcut is None or event[1] != selectors.EVENT_READ:
                    events.append(event)
                elif not shortcut():
                    quiet = False
            if timeout is not None:
                timeout = until_s - time.monotonic()
            if events or not quiet or (timeout is not None and timeout <= 0):
                return events


class EventLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.shortcuts: dict[int, Shortcut] = {}  # by descriptor
        super().__init__(_Selector(self.shortcuts))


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
