"""Runs a sign-off's plan, letting the target recover between its parts."""

import anyio

from loadgen.analysis import words
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.capacity import Step
from loadgen.analysis.slo.capacity_search import judge_short_step, judge_step
from loadgen.analysis.slo.objectives import judge_stage
from loadgen.analysis.stats.latency import elapsed_ms
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.records import Event, Note, Outcome, TaskRecord
from loadgen.runs.record_tail import RecordTail
from loadgen.runs.session import Session
from loadgen.runs.signoff.measured import attempts_in, build_up_s, task_times_s
from loadgen.runs.signoff.parts import Part
from loadgen.runs.signoff.plan import BRIEF_PROBE_TASKS, PROBE_TASKS, Attempts, Plan
from loadgen.runs.signoff.search import CapacitySearch
from loadgen.workload.rows import DataFeeder

_PROBE = {"role": "warmup", "users": 2, "draws": "unloaded"}
_SLOWER = 1.5  # times the unloaded p90, with a floor for scheduling noise
_NOISE_MS = 50.0
_FEWER_ANSWERS = 0.34  # two of a probe's six tasks may fail by chance
_FEWER_RIGHT = 0.5  # and three may be wrong where the same tasks were right before
# Of production's calls for each task. With fewer, an open breaker or an early end hides what a
# fault does later in a task.
_REACHED = 2 / 3
_UNSLOWED = 1.1  # times the mean task in production: a burst within this met no queue


class _Halted(Exception):
    """Ends a sign-off early, because the rest of it would mean nothing."""


def require_rows(loaded: Loaded, plan: Plan) -> None:
    """Raise BadInput if `once` data would run out, even for a target that never gives way."""
    parts = plan.foreseen() + CapacitySearch(plan).foreseen()
    if plan.sized_in_tasks:
        parts.append(plan.closing())
    probe = Stage.model_validate(_PROBE | {"name": "settle", "tasks": PROBE_TASKS})
    stages = [stage for part in parts for stage in part.stages] + [probe] * (len(parts) - 2)
    DataFeeder(loaded).require_rows(stages, "signoff")


class SignOff:
    """Runs the parts of a plan in order, and then the capacity search."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self._session = session
        self._plan = plan
        self._tail = RecordTail(session.folder)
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
        unloaded = await self._run(plan.unloaded())
        if not unloaded.whole.counts.succeeded:
            raise _Halted("No task succeeded even without load.")
        plan.task_s, plan.mean_task_s = task_times_s(unloaded.whole)
        await self._before_production(unloaded)
        evidence = await self._run(plan.production())
        production = _last_stage(evidence)
        attempts: Attempts = attempts_in(production)
        if plan.timing() and len(production.tasks):
            plan.loaded_task_s = task_times_s(production)[1]
            scale = plan.rate * plan.production_s / len(production.tasks)
            attempts = {key: scale * seen for key, seen in attempts.items()}
        for name in sorted(name for name in plan.dependencies if not attempts.get((name, None))):
            self._session.note(f"Faults on {name}: production load made no call to it.")
        burst_load = 0.0
        for part in plan.after_production(attempts):
            await self._await_recovery()
            seen = await self._run(part)
            if part.purpose == "burst" and _is_unslowed(seen.of(seen.run.stages[-2]), production):
                burst_load = part.stages[-2].load[1]
            faulted = _last_stage(seen)
            if part.fallback and _calls_a_task(faulted) < _REACHED * _calls_a_task(production):
                await self._await_recovery()
                await self._run(part.fallback)
        if plan.sized_in_tasks and _fails_at_any_load(evidence):
            self._session.note("Lower loads: too few tasks succeed even without load.")
            return
        if plan.sized_in_tasks and plan.signoff.rate and _step_of(evidence).result != "fail":
            plan.build_up_s = build_up_s(production)
            evidence = await self._hold_production(evidence)
        search = await self._search(evidence, burst_load)
        if plan.sized_in_tasks and _step_of(evidence).result != "fail" and not search.ended_well:
            await self._check_for_wear()

    async def _before_production(self, unloaded: Evidence) -> None:
        plan = self._plan
        for part in plan.timing():
            tasks = _last_stage(await self._run(part)).tasks
            if len(tasks):
                took_s = float(tasks["ended_s"].max() - tasks["scheduled_s"].min())
                plan.loaded_task_s = plan.signoff.load * took_s / len(tasks)
        if plan.fail_fast and _looks_bad(unloaded):
            return  # production is now the likeliest part to fail
        for part in plan.early(attempts_in(unloaded.whole), len(unloaded.whole.tasks)):
            await self._run(part)
            await self._await_recovery()

    async def _hold_production(self, production: Evidence) -> Evidence:
        """Hold production load for longer, if it passed before its long tasks had built it up.

        The unloaded tasks may be too few to show them. Return the evidence of the longest hold.
        """
        part = self._plan.longer_production()
        if part is None or _step_of(production).result != "pass":
            return production
        await self._await_recovery()
        evidence = await self._run(part)
        step = _step_of(evidence)
        if step.result != "pass":
            text = (
                f"Long tasks take {words.duration(self._plan.build_up_s)} to build up production "
                f'load, so it was held for longer in "{step.stage}". There it did not pass '
                f"({step.gave_way})."
            )
            self._session.write(Note(text, True))
        return evidence

    async def _search(self, production: Evidence, burst_load: float) -> CapacitySearch:
        search = CapacitySearch(self._plan, burst_load)
        search.add(production)
        while part := search.next_part():
            await self._await_recovery()
            search.add(await self._run(part))
        return search

    async def _check_for_wear(self) -> None:
        """Stand in the way of a pass if production load fails now, after all the other parts."""
        await self._await_recovery()
        evidence = await self._run(self._plan.closing())
        if judge_short_step(evidence, evidence.run.stages[-1]).result == "inconclusive":
            evidence = await self._run(self._plan.closing(longer=True))
        step = _step_of(evidence)
        if step.result == "fail":
            text = (
                f"At the end of the sign-off, production load failed ({step.gave_way}). The agent "
                "may get worse with use; hold that load for longer with `loadgen run`."
            )
            self._session.write(Note(text, True))

    async def _run(self, part: Part) -> Evidence:
        """Run one part. Return its evidence, with the unloaded tasks to compare it with."""
        session = self._session
        for stage in part.stages:
            await session.issue(stage, "settle" if stage.role == "warmup" else part.purpose)
        await session.drain()
        if session.stopping.is_set():
            raise _Halted
        new = self._tail.read()
        self._all_events += new.events
        tasks = self._unloaded + new.tasks
        if part.purpose == "unloaded":
            self._unloaded = tasks
        if part.purpose != "settle":
            self._last = part.stages[-1].name
        return Evidence(assemble(session.info, tasks, new.calls, self._all_events))

    async def _await_recovery(self) -> None:
        """Probe with a few tasks until they do as well as they did without load."""
        session, allowed_s = self._session, self._plan.settle_s
        whole = min(PROBE_TASKS, len(self._unloaded))
        if whole == PROBE_TASKS and await self._probe(BRIEF_PROBE_TASKS, whole):
            return
        until_s, pause_s = session.now_s() + allowed_s, 0.5
        while not await self._probe(whole, whole):
            if session.now_s() >= until_s:
                waited = words.duration(allowed_s)
                raise _Halted(f'The target had not recovered {waited} after "{self._last}".')
            with anyio.move_on_after(min(pause_s, until_s - session.now_s())):
                await session.stopping.wait()
            pause_s = min(2 * pause_s, allowed_s / 5)

    async def _probe(self, tasks: int, whole: int) -> bool:
        """Send the first `tasks` of a probe of `whole`. Return whether the probe has passed."""
        self._probes += 1
        # The unloaded stage's own first tasks, so that like is held against like.
        own = {"name": f"settle {self._probes}", "tasks": tasks}
        probe = Stage.model_validate(_PROBE | own | {"trials": self._plan.signoff.trials})
        evidence = await self._run(Part("settle", [probe]))
        unloaded, probed = (evidence.of(evidence.run.stages[at]) for at in (0, -1))
        return performs_like(probed, unloaded, unsent=whole - tasks)


def _last_stage(evidence: Evidence) -> Scope:
    return evidence.of(evidence.run.stages[-1])


def _calls_a_task(scope: Scope) -> float:
    """The mean number of calls that a task got as far as, retries aside."""
    return float((scope.of_calls("attempt") == 1).sum()) / max(len(scope.tasks), 1)


def _step_of(evidence: Evidence) -> Step:
    return judge_step(evidence, evidence.run.stages[-1])


def _looks_bad(unloaded: Evidence) -> bool:
    """Whether the unloaded tasks fell short of `success` or a percentile, if only by chance."""
    slo = unloaded.slo
    if slo is None:
        return False
    floors = ["success", *(limit.key for limit in slo.percentiles())]
    return any(
        each.objective in floors and each.value.rate is not None and each.value.rate < each.limit
        for each in judge_stage(unloaded, unloaded.run.stages[0], slo)
        if not each.task
    )


def _is_unslowed(burst: Scope, production: Scope) -> bool:
    """Whether the second half of a burst was all answered, about as quickly as in production."""
    half = len(burst.tasks) // 2
    if not half or not burst.answered.iloc[half:].all():
        return False
    return bool(burst.lifetimes_s.iloc[half:].mean() <= _UNSLOWED * production.lifetimes_s.mean())


def _fails_at_any_load(production: Evidence) -> bool:
    """Whether success was missed both under load and without it, so that no step could pass."""
    slo, stages = production.slo, production.run.stages
    return slo is not None and all(
        any(
            (judgement.objective, judgement.result) == ("success", "fail")
            for judgement in judge_stage(production, stage, slo)
        )
        for stage in (stages[0], stages[-1])
    )


def performs_like(probed: Scope, unloaded: Scope, unsent: int = 0) -> bool:
    """Whether a probe did as well as the unloaded tasks, however its `unsent` tasks would do."""
    answered, usual = probed.answered, unloaded.answered
    count = len(answered) + unsent
    if not answered.any() or answered.sum() / count < usual.mean() - _FEWER_ANSWERS:
        return False
    right = probed.having(Outcome.SUCCEEDED).sum() / count
    if right < unloaded.having(Outcome.SUCCEEDED).head(count).mean() - _FEWER_RIGHT:
        return False
    usual_ms = elapsed_ms(unloaded.tasks)[usual].groupby(unloaded.tasks["name"]).quantile(0.9)
    limits_ms = _SLOWER * probed.tasks["name"].map(usual_ms).astype(float) + _NOISE_MS
    slow = (elapsed_ms(probed.tasks) > limits_ms)[answered].sum()
    return bool(slow + unsent <= (answered.sum() + unsent) / 2)
