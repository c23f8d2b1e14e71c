"""Finite slots behind one first-in, first-out queue, kept on the event loop's clock."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

import anyio


@dataclass(eq=False, slots=True)
class Ticket:
    """One request's place. It moves through the queue whether or not anyone is waiting on it."""

    arrived_s: float
    work_s: float
    started_s: float = 0.0  # known once `started` is set
    started: anyio.Event = field(default_factory=anyio.Event)
    release: asyncio.TimerHandle | None = None  # while it holds a slot


class Slots:
    def __init__(self, count: int, queue: int | None) -> None:
        self._count = self._free = count
        self._queue = queue
        self._waiting: deque[Ticket] = deque()

    @property
    def is_full(self) -> bool:
        """Whether a request would now be turned away."""
        return not self._free and self._queue is not None and len(self._waiting) >= self._queue

    def join(self, work_s: float) -> Ticket | None:
        """Take a slot or a place in the queue. Return None if the queue is full."""
        ticket = Ticket(anyio.current_time(), work_s)
        if self._free:
            self._free -= 1
            self._start(ticket, ticket.arrived_s)
        elif not self.is_full:
            self._waiting.append(ticket)
        else:
            return None
        return ticket

    def leave(self, ticket: Ticket) -> None:
        """Give up a place in the queue, or the rest of the time in a slot."""
        if not ticket.started.is_set():
            self._waiting.remove(ticket)
        elif ticket.release is not None:
            ticket.release.cancel()
            self._release(ticket, anyio.current_time())

    def backlog_s(self) -> float:
        """Return how long the slots need for the requests that are waiting."""
        return sum(ticket.work_s for ticket in self._waiting) / self._count

    def _start(self, ticket: Ticket, at_s: float) -> None:
        ticket.started_s = at_s
        end_s = at_s + ticket.work_s
        # A timer, not a task: the work must outlive its caller, and needs no task group to own it.
        ticket.release = asyncio.get_running_loop().call_at(end_s, self._release, ticket, end_s)
        ticket.started.set()

    def _release(self, ticket: Ticket, at_s: float) -> None:
        ticket.release = None
        if self._waiting:
            # From when the slot fell free, not when the timer ran: a busy CPU costs no capacity.
            following = self._waiting.popleft()
            self._start(following, max(at_s, following.arrived_s))
        else:
            self._free += 1
