"""Chooses each attempt's fault with one injector, however many processes the gateway has.

The first process keeps the injector and the workers ask it. So a task's attempts are counted in one
sequence and a quota is one quota, whichever connections they came on.
"""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from loadgen.faults.kinds import Hit
from loadgen.faults.schedule import Attempt, Injector
from loadgen.gateway.pool.ipc import IpcChannel

Count = Callable[[Attempt], object]


class Choice(NamedTuple):
    """The fault that was chosen for an attempt, if any."""

    attempt: Attempt  # with the time of the choice as its start, and its quota charges
    hit: Hit | None = None
    wants_body: bool = False  # whether an observation of it should have one


class Observation(NamedTuple):
    """What the injector is told about a complete, good reply."""

    attempt: Attempt
    tokens: int | None
    body: bytes | None
    content_type: str


class Faults(Protocol):
    """How a gateway process chooses faults: with its own injector, or by asking for one."""

    def count_only(self, dependency: str) -> Count | None:
        """Return a cheap substitute for `choose` if no fault can hit this dependency.

        It only counts the attempt, so it may be called later.
        """

    async def choose(self, attempt: Attempt) -> Choice: ...

    def observe(self, observation: Observation) -> None: ...


class LocalFaults:
    """The first process's `Faults`. It owns the injector."""

    def __init__(self, seed: int, origin_s: float, catch_up: Callable[[], Awaitable[None]]) -> None:
        """Make the injector. `catch_up` waits until the workers have sent their observations."""
        self.injector = Injector(seed)
        self._origin_s = origin_s
        self._catch_up = catch_up

    def count_only(self, dependency: str) -> Count | None:
        return None if self.injector.may_hit(dependency) else self.injector.count

    async def choose(self, attempt: Attempt) -> Choice:
        if self.injector.depends_on_replies(attempt.dependency, attempt.tool):
            await self._catch_up()
        return self.choose_now(attempt)

    def choose_now(self, attempt: Attempt) -> Choice:
        # By one clock, so that quotas and windows see attempts in the order of their records.
        attempt.started_s = self._now_s()
        wants_body = self.injector.wants_bodies(attempt.dependency, attempt.tool)
        return Choice(attempt, self.injector.hit(attempt), wants_body)

    def observe(self, observation: Observation) -> None:
        attempt, tokens, body, content_type = observation
        self.injector.observe(attempt, self._now_s(), tokens, body, content_type)

    def _now_s(self) -> float:
        return round(time.monotonic() - self._origin_s, 6)


class RemoteFaults:
    """A pool worker's `Faults`. It asks the first process about each attempt."""

    def __init__(self, first: IpcChannel) -> None:
        self._first = first

    def count_only(self, dependency: str) -> None:
        """Return None, so that a worker always asks: it may not have heard of a new stage yet."""

    async def choose(self, attempt: Attempt) -> Choice:
        return await self._first.ask(attempt) or Choice(attempt)

    def observe(self, observation: Observation) -> None:
        self._first.tell(observation)
