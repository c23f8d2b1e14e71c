"""Runs a sign-off's plan, letting the target recover between its parts."""

from collections import Counter

import anyio

from loadgen.analysis import words
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.backlog import task_length_s
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.stats.latency import elapsed_ms
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.records import CallRecord, Event, Note, Outcome, Tail, TaskRecord
from loadgen.runs.session import Session
from loadgen.runs.signoff.plan import Part, Plan
from loadgen.workload.rows import DataFeeder

_PROBE = {"role": "warmup", "users": 2, "draws": "unloaded"}
_PROBE_TASKS = 6
_SLOWER = 1.5  # times the unloaded p90, with a floor for scheduling noise
_NOISE_MS = 50.0
_FEWER_ANSWERS = 0.34  # two of a probe's six tasks may fail by chance
_FEWER_RIGHT = 0.5  # and three may be wrong where the same tasks were right before


class _Halted(Exception):
    """Ends a sign-off early, because the rest of it would mean nothing."""


def require_rows(loaded: Loaded, plan: Plan) -> None:
    """Raise BadInput if `once` data would run out, even for a target that never gives way."""
    parts = plan.foreseen()
    probe = Stage.model_validate(_PROBE | {"name": "settle", "tasks": _PROBE_TASKS})
    stages = [stage for part in parts for stage in part.stages] + [probe] * (len(parts) - 2)
    DataFeeder(loaded).require_rows(stages, "signoff")


class SignOff:
    """Runs the parts of a plan in order, and then the capacity search."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self._session = session
        self._plan = plan
        folder = session.folder
        self._tasks = Tail[TaskRecord](folder.tasks, TaskRecord)
        self._calls = Tail[CallRecord](folder.calls, CallRecord)
        self._events = Tail[Event](folder.events, Event)
        self._all_events: list[Event] = []
        self._unloaded: list[TaskRecord] = []
        self._probes = 0
        self._last = ""

    async def run(self) -> None:
        try:
            await self._all_parts()
        except _Halted as halted:
            if not self._session.stopping.is_set():
                self._session.write(Note(f"{halted} The rest of the sign-off was not run.", True))

    async def _all_parts(self) -> None:
        plan = self._plan
        unloaded = (await self._run(plan.unloaded())).whole
        if not unloaded.counts.succeeded:
            raise _Halted("No task succeeded even without load.")
        plan.task_s = task_length_s(unloaded)
        evidence = await self._run(plan.production())
        production = evidence.run.stages[-1]
        steps, attempts = [judge_step(evidence, production)], _attempts(evidence.of(production))
        seen = [name for name in plan.dependencies if attempts[name, None]]
        for name in sorted(set(plan.dependencies) - set(seen)):
            self._session.note(f"Faults on {name}: production load made no call to it.")
        for part in [*plan.depths(), *plan.faults(attempts), *plan.drills(seen)]:
            await self._await_recovery()
            await self._run(part)
        while (load := plan.next_load(steps)) is not None:
            await self._await_recovery()
            evidence = await self._run(plan.search(load))
            steps.append(judge_step(evidence, evidence.run.stages[-1]))

    async def _run(self, part: Part) -> Evidence:
        """Run one part. Return its evidence, with the unloaded tasks to compare it with."""
        session = self._session
        for stage in part.stages:
            await session.issue(stage, "settle" if stage.role == "warmup" else part.purpose)
        await session.drain()
        if session.stopping.is_set():
            raise _Halted
        self._all_events += self._events.read()
        tasks = self._unloaded + list(self._tasks.read())
        if part.purpose == "unloaded":
            self._unloaded = tasks
        if part.purpose != "settle":
            self._last = part.stages[-1].name
        return Evidence(assemble(session.info, tasks, list(self._calls.read()), self._all_events))

    async def _await_recovery(self) -> None:
        """Probe with a few tasks until they do as well as they did without load."""
        session, signoff = self._session, self._plan.signoff
        allowed_s = signoff.settle or max(2 * signoff.stage, 60)
        until_s, pause_s = session.now_s() + allowed_s, 0.5
        while True:
            self._probes += 1
            # The unloaded stage's own first tasks, so that like is held against like.
            tasks = {"tasks": min(_PROBE_TASKS, len(self._unloaded)), "trials": signoff.trials}
            probe = Stage.model_validate(_PROBE | tasks | {"name": f"settle {self._probes}"})
            evidence = await self._run(Part("settle", [probe]))
            unloaded, probed = (evidence.of(evidence.run.stages[at]) for at in (0, -1))
            if _performs_like(probed, unloaded):
                return
            if session.now_s() >= until_s:
                waited = words.duration(allowed_s)
                raise _Halted(f'The target had not recovered {waited} after "{self._last}".')
            with anyio.move_on_after(min(pause_s, until_s - session.now_s())):
                await session.stopping.wait()
            pause_s = min(2 * pause_s, allowed_s / 5)


def _attempts(scope: Scope) -> Counter[tuple[str, str | None]]:
    """Count attempts by dependency and tool. The tool None counts all of a dependency's."""
    pairs = list(zip(scope.calls["dependency"], scope.calls["tool"], strict=True))
    return Counter((name, None) for name, _ in pairs) + Counter(p for p in pairs if p[1])


def _performs_like(probed: Scope, unloaded: Scope) -> bool:
    answered, usual = probed.answered, unloaded.answered
    if not answered.any() or answered.mean() < usual.mean() - _FEWER_ANSWERS:
        return False
    right = probed.having(Outcome.SUCCEEDED)
    if right.mean() < unloaded.having(Outcome.SUCCEEDED).head(len(right)).mean() - _FEWER_RIGHT:
        return False
    usual_ms = elapsed_ms(unloaded.tasks)[usual].groupby(unloaded.tasks["name"]).quantile(0.9)
    limits_ms = _SLOWER * probed.tasks["name"].map(usual_ms).astype(float) + _NOISE_MS
    return bool((elapsed_ms(probed.tasks) > limits_ms)[answered].mean() <= 0.5)
