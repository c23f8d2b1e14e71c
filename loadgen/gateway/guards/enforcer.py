"""Takes each attempt through the guards in force, however many processes the gateway has.

The first process keeps the one enforcer, and the others ask it. So a limit is one limit.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import accumulate

from loadgen.gateway.guards.asked import Asked, asked_of
from loadgen.gateway.guards.base import Admission, Guard
from loadgen.gateway.guards.messages import Arrival, AttemptId, CallerDone, GuardDecision, Release
from loadgen.gateway.guards.table import GUARDS
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage
from loadgen.records import GuardAction, StageStarted
from loadgen.workload.rows import draw_task


class Enforcer:
    """The first process's `EnforcerLink`. Between runs, each dependency has its own guards."""

    def __init__(self, profile: Profile, catch_up: Callable[[], Awaitable[None]]) -> None:
        """`catch_up` waits until the other processes have told what they know."""
        self._catch_up = catch_up
        self._guards = {
            name: {key: guard() for key, guard in GUARDS.items()} for name in profile.dependencies
        }
        self._admissions: dict[AttemptId, Admission] = {}
        self.begin(profile)

    def begin(
        self, profile: Profile, origin_s: float | None = None, draws_tasks: bool = False
    ) -> None:
        """Begin a run, or with no `origin_s` the time between runs.

        `draws_tasks` says that the run draws the profile's own tasks, by weight.
        """
        self._profile, self._origin_s = profile, origin_s
        self._totals = list(accumulate(t.weight for t in profile.tasks)) if draws_tasks else []
        self._issued: dict[int, StageStarted] = {}
        self._stages: dict[int, Stage] = {}
        for guards in self._guards.values():
            for guard in guards.values():
                guard.forget()

    def add(self, stage: StageStarted) -> None:
        self._issued[stage.index] = stage

    async def ask(self, arrival: Arrival) -> GuardDecision:
        return await self.decide(self.register(arrival))

    def register(self, arrival: Arrival) -> Admission | None:
        """Note an attempt at once, as news of it may follow. None if no guard is in force."""
        index = arrival.owner.stage if arrival.owner else self._latest_stage()
        stage = self._stage(index)
        guards = self._profile.guards_in_force(stage, arrival.dependency)
        if guards is None:
            return None
        asked = self._asked(arrival, stage) if guards.dedupe else None
        admission = self._admissions[arrival.id] = Admission(arrival, guards, index, asked)
        return admission

    async def decide(self, admission: Admission | None) -> GuardDecision:
        """Wait until a registered attempt may go on, or a guard has stopped it."""
        if admission is None:
            return GuardDecision()
        # The attempt before this one may have just ended in another process.
        await self._catch_up()
        with admission.waiting:
            for guard in self._guards_of(admission):
                if admission.action is None and not admission.waiting.cancel_called:
                    admission.action = await guard.admit(admission)
        if admission.waiting.cancel_called:
            admission.action = GuardAction.DROPPED
        return GuardDecision(admission.guards, admission.action, admission.reply, admission.waited)

    def tell(self, news: CallerDone | Release) -> None:
        admission = self._admissions.get(news.id)
        if admission is None:
            return
        if isinstance(news, CallerDone):
            admission.failed, admission.transient = news.failed, news.transient
            admission.caller_done.set()
            for guard in self._guards_of(admission):
                guard.on_caller_done(admission)
            return
        del self._admissions[news.id]
        admission.reply = news.reply
        admission.waiting.cancel()
        admission.released.set()
        for guard in self._guards_of(admission):
            guard.on_release(admission)

    def _guards_of(self, admission: Admission) -> Iterator[Guard]:
        active = admission.guards.active
        guards = self._guards[admission.arrival.dependency]
        return (guard for key, guard in guards.items() if key in active)

    def _latest_stage(self) -> int | None:
        now_s = time.monotonic() - (self._origin_s or 0)
        return max((s.index for s in self._issued.values() if s.start_s <= now_s), default=None)

    def _stage(self, index: int | None) -> Stage | None:
        if index is None or index not in self._issued:
            return None
        if index not in self._stages:
            self._stages[index] = Stage.model_validate(self._issued[index].spec)
        return self._stages[index]

    def _asked(self, arrival: Arrival, stage: Stage | None) -> Asked | None:
        """How often a write is wanted. None if it cannot be told from another task's."""
        write, owner = arrival.write, arrival.owner
        if write is None:
            return None
        if owner is None:
            is_between_runs = self._origin_s is None
            return Asked() if is_between_runs and write.idempotency else None
        if stage is None or not self._totals:
            return Asked()
        place, _ = draw_task(self._profile.seed, stage, owner.place // stage.trials, self._totals)
        ignore = self._profile.dependencies[arrival.dependency].ignore
        return asked_of(self._profile.tasks[place], stage.depth, write, ignore)
