"""Keeps a run within `cost.cap`, or says that it cannot.

Tasks are slow, so by the time the cap is spent, much more is under way. There are two steps. No
more tasks start once those in flight are likely to take the spend to the cap. If they turn out
dearer than that, they are interrupted, and the gateway refuses the calls that have a price.
"""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from loadgen.profile.models.objectives import Cost
from loadgen.profile.models.targets.base import AGENT
from loadgen.runs.session import Session

if TYPE_CHECKING:
    from loadgen.analysis.live.monitor import Monitor

_REACTION_S = 0.5  # from one look at the spend until a stop at the next has reached the workers
_RECORDS_DELAY_S = 0.6  # a task's calls may be read this much later than the task
_MARGIN = 1.1  # on what is still due, as tasks differ
_RECENT_LOOKS = 3  # the spend grows by as much again before a cut-off takes effect
_BLIND_TASKS = 20  # answered with no token seen: the run is then stopped


class SpendCap:
    """Watches one run's spend."""

    def __init__(
        self, cost: Cost, session: Session, monitor: "Monitor", say: Callable[[str], None]
    ) -> None:
        assert cost.cap is not None
        self._cost = cost
        self._cap = cost.cap
        self._session = session
        self._monitor = monitor
        self._say = say
        self._amount = f"{cost.cap:g} {session.loaded.secrets.mask(cost.currency)}"
        self._name = f"spend cap of {self._amount}"
        self._gaps_since_s: dict[str, float] = {}
        self._told: set[str] = set()
        self._cut_off = False
        self._recent_totals = deque([0.0], maxlen=_RECENT_LOOKS)
        agent = cost.prices.get(AGENT)
        if agent and (agent.input or agent.output) and not cost.expected_per_task:
            say(
                f"The {self._name} cannot be kept until the first tasks end, as only then is "
                "their cost known. Set cost.expected_per_task to keep it from the start."
            )

    async def keep(self) -> None:
        """Look at the latest records, and stop the run if the cap needs it."""
        if self._cut_off:
            return
        session, monitor, spend = self._session, self._monitor, self._monitor.spend
        now_s = session.now_s()
        monitor.read(now_s)
        in_flight = monitor.in_flight.known()
        if not session.stopping.is_set():
            await self._tell_gaps(now_s)
            coming = monitor.in_flight.unreported(monitor.running_stages, now_s + _REACTION_S)
            # Once the last task has begun, there is nothing to gain by stopping early.
            due = spend.still_due(in_flight, coming) if coming else 0.0
            if spend.total + _MARGIN * due >= self._cap:
                await self._stop(spend.total + spend.still_due(in_flight))
        # Each task may have a call under way, which is billed whatever is done now.
        imminent = in_flight * spend.per_call + spend.total - self._recent_totals[0]
        self._recent_totals.append(spend.total)
        if spend.task_cost_is_known or not in_flight:
            imminent = min(imminent, spend.still_due(in_flight))
        if spend.total + imminent > self._cap:
            self._cut_off = True
            await self._stop(None)
            self._say(f"Tasks in flight are interrupted, to keep the {self._name}.")
            await session.close_dependencies(list(self._cost.prices))

    async def _stop(self, likely: float | None) -> None:
        if not self._session.stopping.is_set():
            self._say(f"No more tasks start: those in flight may reach the {self._name}.")
        if likely and likely > _MARGIN * self._cap:
            self._say(f"The cap may not be kept: they would take the spend to about {likely:.3g}.")
        await self._session.stop(f"The run was stopped at its spend cap of {self._amount}.")

    async def _tell_gaps(self, now_s: float) -> None:
        """Say once what the cap does not cover, and stop the run if it covers no tokens at all."""
        spend = self._monitor.spend
        self._gaps_since_s = {gap: self._gaps_since_s.get(gap, now_s) for gap in spend.gaps()}
        for gap, since_s in self._gaps_since_s.items():
            if now_s - since_s < _RECORDS_DELAY_S:
                continue
            if gap not in self._told:
                self._told.add(gap)
                self._say(f"The {self._name} cannot be kept: {gap}.")
            if spend.is_blind and spend.answered_tasks >= _BLIND_TASKS:
                await self._session.stop(
                    f"The run was stopped, as its {self._name} cannot be kept: {gap}."
                )
