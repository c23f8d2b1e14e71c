"""Runs an audit's stages, and lets the agent come to rest and recover between them."""

import anyio

from loadgen.analysis import words
from loadgen.analysis.audit.abandonment import soonest_hang_up_s
from loadgen.analysis.audit.experiments import Experiment, experiment_of, observe, seen_attempts
from loadgen.analysis.audit.figures import audit_dependency
from loadgen.analysis.audit.healthy import Healthy
from loadgen.analysis.audit.model import DependencyAudit
from loadgen.analysis.audit.writes import may_repeat_after_timeout
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.profile.models.guards import Guards
from loadgen.profile.models.stages import Stage
from loadgen.records import CallRecord, Event, Health, Note, Purpose, TaskRecord
from loadgen.runs.audit.plan import (
    AuditPlan,
    audited_dependencies,
    declared_writes,
    unloaded_stages,
)
from loadgen.runs.record_tail import RecordTail
from loadgen.runs.session import Session

_POLL_S = 0.25
_LEAST_QUIET_S = 1.5  # the gateway says once a second what it has in flight
_MOST_REST_DEADLINES = 1.5
_FIRST_PAUSE_S, _LEAST_PATIENCE_S = 2.0, 120.0  # circuit breakers stay open for up to a minute


class _Halted(Exception):
    """Ends an audit early, because the rest of it would mean nothing."""


async def audit(session: Session) -> None:
    """Break each dependency in each way, for a few tasks."""
    try:
        await _Audit(session).run()
    except _Halted as halted:
        if not session.problems:
            text = f"{halted} The rest of the audit was not run."
            session.write(Note(session.loaded.secrets.mask(text), True))


class _Audit:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._profile = session.loaded.profile
        self._records = _Records(session)
        self._disturbed: tuple[str, str] | None = None  # a dependency, and the stage that broke it
        self._probes = 0
        self._pause_s = _FIRST_PAUSE_S

    async def run(self) -> None:
        for stage in unloaded_stages(self._profile):
            evidence = await self._run_stage(stage, "unloaded")
        if not evidence.unloaded.counts.succeeded:
            return  # the verdict says so
        healthy = Healthy(evidence)
        self._note_unreached(healthy)
        plan = AuditPlan(self._profile, healthy)
        dependencies = list(filter(healthy.reaches, audited_dependencies(self._profile)))
        writes = [each for each in declared_writes(self._profile) if healthy.reaches(*each)]

        def so_far(name: str) -> DependencyAudit:
            return audit_dependency(self._records.evidence(), healthy, name)

        # These go first: a circuit breaker or a spent retry budget could hide a repeated write.
        for name, tool in writes:
            await self._try(plan, plan.lost_reply(name, tool))
        timeouts_s: dict[str, float | None] = {}
        for name in dependencies:
            await self._try(plan, plan.outage(name))
            own_wait_s = (so_far(name).median_wait_s or {}).get(2, 0.0)
            await self._try(plan, plan.rate_limit(name, own_wait_s))
            await self._try(plan, plan.hang(name))
            timeouts_s[name] = so_far(name).timeout_s
        for name, tool in writes:
            for stage in plan.slow_writes(name, tool, timeouts_s[name]):
                if may_repeat_after_timeout(self._records.evidence(), name, tool):
                    await self._try(plan, stage)
        if dependencies:
            await self._await_recovery(plan)
            evidence = self._records.evidence()
            at_s, first = min((_first_call_s(evidence, name), name) for name in dependencies)
            known_s = filter(None, (timeouts_s[first], soonest_hang_up_s(evidence, first)))
            stage = plan.caller_leaves(first, at_s, min(known_s, default=None))
            await self._run_stage(stage, "audit")
            self._disturbed = first, stage.name
            await self._await_recovery(plan)  # an agent may die of a caller that hangs up

    def _note_unreached(self, healthy: Healthy) -> None:
        """Note what loadgen would call itself, and no task did. Analysis knows the gateway's."""
        profile = self._profile
        aims = [(name, None) for name in audited_dependencies(profile)]
        for name, tool in (*aims, *declared_writes(profile)):
            if name not in profile.dependencies and not healthy.reaches(name, tool):
                text = f"{tool or name} was not audited: no task got a good reply from it."
                self._session.write(Note(self._session.loaded.secrets.mask(text), True))

    async def _try(self, plan: AuditPlan, stage: Stage) -> None:
        """Run an experiment on an agent that has recovered, and again if no call met its fault."""
        fault = stage.faults[0]
        for _ in range(2):
            await self._await_recovery(plan)
            evidence = await self._run_stage(stage, "audit")
            if not _ended_well(evidence, fault.dependency):
                self._disturbed = fault.dependency, stage.name
            experiment = experiment_of(evidence.run.stages[-1])
            if experiment and len(observe(evidence, experiment, fault.dependency, fault.tool).hit):
                return
            stage = plan.again(stage)

    async def _await_recovery(self, plan: AuditPlan) -> None:
        """Send one task at a time until the agent uses the dependency that was broken again."""
        if self._disturbed is None:
            return
        (dependency, after), self._disturbed = self._disturbed, None
        session, signoff = self._session, self._profile.signoff
        allowed_s = max(_LEAST_PATIENCE_S, 2 * self._profile.deadline)
        if signoff and signoff.settle:
            allowed_s = signoff.settle
        began_s, pause_s = session.now_s(), self._pause_s
        while True:
            self._probes += 1
            waited_s = session.now_s() - began_s
            probed = await self._run_stage(plan.probe(self._probes, dependency), "settle")
            if _ended_well(probed, dependency):
                # A breaker stays open as long the next time, and each probe is a task to pay for.
                self._pause_s = max(self._pause_s, waited_s)
                return
            if waited_s >= allowed_s:
                raise _Halted(
                    f'{words.duration(allowed_s)} after "{after}", no task had got an answer with '
                    f"the help of {dependency}. If the agent needs longer, set `signoff.settle`."
                )
            await self._pause(min(pause_s, began_s + allowed_s - session.now_s()))
            pause_s *= 2

    async def _run_stage(self, stage: Stage, purpose: Purpose) -> Evidence:
        session = self._session
        await session.issue(self._without_guards(stage), purpose)
        await session.drain()
        await self._pause(0)
        await self._await_rest()
        return self._records.evidence()

    def _without_guards(self, stage: Stage) -> Stage:
        """The stage with all guards off, as they would hide what the agent itself does."""
        off = {name: Guards() for name, each in self._profile.dependencies.items() if each.guards}
        return stage.model_copy(update={"guards": off}) if off else stage

    async def _await_rest(self) -> None:
        """Wait for work that outlives the last stage's tasks, so that it stays out of the next."""
        session, records = self._session, self._records
        stage = records.evidence().run.stages[-1]
        hangs = experiment_of(stage) is Experiment.HANG
        left = any(task.abandoned for task in records.tasks if task.stage == stage.index)
        lag_s = records.longest_lag_s()
        quiet_s = 0.0
        if left or lag_s > 0 or stage.purpose == "unloaded" or records.in_flight(hangs):
            quiet_s = max(_LEAST_QUIET_S, 2 * lag_s, 2 * records.longest_wait_s())
        busy_s = session.now_s()
        until_s = busy_s + max(_MOST_REST_DEADLINES * self._profile.deadline, _LEAST_QUIET_S)
        while session.now_s() < min(busy_s + quiet_s, until_s):
            await self._pause(_POLL_S)
            if records.read() or records.in_flight(hangs):
                busy_s = session.now_s()

    async def _pause(self, length_s: float) -> None:
        """Sleep. Raises _Halted if the run is stopped."""
        with anyio.move_on_after(length_s):
            await self._session.stopping.wait()
        if self._session.stopping.is_set():
            raise _Halted("The run was stopped.")


def _first_call_s(evidence: Evidence, dependency: str) -> float:
    """How long into a task its first call to a dependency usually comes.

    Every stage so far counts, as the first may have met a cold start.
    """
    tasks, calls = evidence.whole.tasks, seen_attempts(evidence.whole.calls, dependency)
    key, column = ("id", "task") if calls["tied"].any() else ("stage", "stage")
    offsets_s = calls.groupby(column)["started_s"].min() - tasks.groupby(key)["scheduled_s"].min()
    return max(float(offsets_s.median()), 0.0)


def _ended_well(evidence: Evidence, dependency: str) -> bool:
    """Whether the last stage's tasks were answered, and its last call to a dependency worked."""
    scope = evidence.of(evidence.run.stages[-1])
    failed = seen_attempts(scope.calls, dependency)["failed"]
    return bool(scope.answered.all() and len(failed) and not failed.iloc[-1])


class _Records:
    """The run's records so far."""

    def __init__(self, session: Session) -> None:
        self.tasks: list[TaskRecord] = []
        self._calls: list[CallRecord] = []
        self._events: list[Event] = []
        self._info = session.info
        self._tail = RecordTail(session.folder)

    def read(self) -> bool:
        """Read what is new. Return whether there was an attempt among it."""
        new = self._tail.read()
        self._calls += new.calls
        self.tasks += new.tasks
        self._events += new.events
        return bool(new.calls)

    def evidence(self) -> Evidence:
        self.read()
        return Evidence(assemble(self._info, self.tasks, self._calls, self._events))

    def in_flight(self, hung_too: bool) -> bool:
        """Whether the gateway last said that it had an attempt of the agent's open."""
        latest = {
            event.worker: event.in_flight if hung_too else event.working
            for event in self._events
            if isinstance(event, Health) and event.source == "gateway"
        }
        return any(latest.values())

    def longest_lag_s(self) -> float:
        """How long after its answer an agent that works in the background has begun a call."""
        ends_s = {task.id: task.ended_s for task in self.tasks if not task.abandoned}
        lags_s = (call.started_s - ends_s[call.task] for call in self._calls if call.task in ends_s)
        return max(lags_s, default=0.0)

    def longest_wait_s(self) -> float:
        """The longest that a task has been silent after a failed attempt."""
        failed_s: dict[str, float] = {}
        longest_s = 0.0
        for call in self._calls:
            if call.task:
                longest_s = max(longest_s, call.started_s - failed_s.pop(call.task, call.started_s))
                if call.failure:
                    failed_s[call.task] = call.ended_s
        return longest_s
