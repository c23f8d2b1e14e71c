"""What a guard is, and what it knows of an attempt."""

from dataclasses import dataclass, field

import anyio

from loadgen.gateway.guards.asked import Asked
from loadgen.gateway.guards.messages import Arrival, StoredReply
from loadgen.profile.models.guards import Guards
from loadgen.records import GuardAction


@dataclass(eq=False, slots=True)
class Admission:
    """One attempt, from its arrival at the guards to its release."""

    arrival: Arrival
    guards: Guards
    stage: int | None  # None outside any stage
    asked: Asked | None  # for a write that `dedupe` may merge
    arrived_s: float = field(default_factory=anyio.current_time)
    waiting: anyio.CancelScope = field(default_factory=anyio.CancelScope)  # cancel it to drop it
    caller_done: anyio.Event = field(default_factory=anyio.Event)
    released: anyio.Event = field(default_factory=anyio.Event)
    action: GuardAction | None = None
    failed: bool = True  # these two for its caller, once `caller_done` is set
    transient: bool = True
    reply: StoredReply | None = None  # the one that it is answered with, or that it earned
    waited: bool = False

    async def wait_for(self, event: anyio.Event) -> None:
        """Hold the attempt until the event, and note that it was held."""
        self.waited = True
        await event.wait()


class Guard:
    """One guard of one dependency. It hears of every attempt for which it is on."""

    async def admit(self, admission: Admission) -> GuardAction | None:
        """Return None to let the attempt go on, or else what is done in place of that."""
        return None

    def on_caller_done(self, admission: Admission) -> None:
        """The caller has its answer, or has left. This may come before `admit`, or during it."""

    def on_release(self, admission: Admission) -> None:
        """The attempt is over. This comes once for each, also if it never got to this guard."""

    def forget(self) -> None:
        """A run has begun or ended, so earlier attempts are no longer to be remembered."""
