"""Advice on where the time went."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.advice.model import LATENCY, Advice, Weight
from loadgen.analysis.data.tables import StageRun, forwarded_at_s, share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.backlog import growth
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.latency import elapsed_ms, is_timed, latencies_ms
from loadgen.analysis.summary import Summary
from loadgen.analysis.timing.delay_notes import judged_percentiles, kind_of
from loadgen.analysis.timing.parts import OUTSIDE, TimePart, known_parts
from loadgen.analysis.timing.split import AGENT_WORK, WAITING, TimeSplit
from loadgen.profile.models.objectives import PercentileLimit
from loadgen.records import Outcome

_SECTION = "time"
_FEWEST_TASKS = 5
_WASTED_SHARE, _TOOL_SHARE = 0.25, 0.5  # of the time: worth a word though no objective is missed
_CLEARLY_SLOWER = 0.2  # of their time, by which the late tasks exceed the others
_MAIN_CAUSE = 2 / 3  # of that excess
_QUEUE_FACTOR = 4  # a wait this many times that at an idle agent is a queue
_NEIGHBOURS_DIFFER = 0.45  # of the mean wait: by less in a queue, and by more if left to chance
_LAG_FACTOR = 10  # a time under this many times loadgen's own lag may be only a busy machine


class _Late(NamedTuple):
    """A stage, or one task name in it, that was too slow."""

    stage: StageRun
    scope: Scope
    tasks: pd.DataFrame  # the late ones
    did: str  # as in "12 tasks took over 8 s"


class _Latency(NamedTuple):
    """The mean latency of some tasks, and those of its parts that are known."""

    whole_ms: float
    parts_ms: dict[TimePart, float]

    def share(self, part: TimePart) -> float:
        return self.parts_ms[part] / (self.whole_ms or 1)


def _latency_of(tasks: pd.DataFrame, split: TimeSplit) -> _Latency:
    outside_ms = split.outside_ms(latencies_ms(tasks))
    return _Latency((split.total or 0) + outside_ms, known_parts(split) | {OUTSIDE: outside_ms})


def slow_part(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """The part of their time that made tasks late or, with none late, that is plainly too large."""
    found = [each for each in _late(evidence, summary) if not evidence.shortfalls(each.stage)]
    if found:
        yield _about_late(evidence, max(found, key=lambda each: len(each.tasks)))
        return
    for stage in evidence.run.stages:
        if stage.spec.role == "load" and not evidence.shortfalls(stage):
            yield from _about_waste(evidence, summary, stage)
    grows = summary.time_breakdown.grows_first
    if grows and any(j.objective == "headroom" and j.result == "fail" for j in summary.objectives):
        text = f"{grows.sentence} To raise capacity, start there."
        yield Advice(text, Weight.SLOWNESS, _SECTION, topic=LATENCY)


def missed_latencies(
    evidence: Evidence, summary: Summary
) -> Iterator[tuple[Judgement, PercentileLimit, StageRun, Scope]]:
    """Each failed latency objective, with the tasks that it was judged on."""
    failed = [judgement for judgement in summary.objectives if judgement.result == "fail"]
    for judgement, limit, stage, scope in judged_percentiles(evidence, failed):
        if kind_of(limit) == "latency":
            yield judgement, limit, stage, scope


def _late(evidence: Evidence, summary: Summary) -> Iterator[_Late]:
    """Where slow tasks, and not quick failures, are why an objective failed."""
    for _, limit, stage, scope in missed_latencies(evidence, summary):
        latency_ms = latencies_ms(scope.tasks)
        timed_out = scope.tasks["seen"][latency_ms.index] == Outcome.TIMED_OUT
        late = latency_ms.index[(latency_ms > limit.limit_s * 1000) | timed_out]
        if len(late) > (1 - limit.share) * len(latency_ms):
            did = f"took over {words.duration(limit.limit_s)}"
            yield _Late(stage, scope, scope.tasks.loc[late], did)
    failing = {
        j.stage for j in summary.objectives if (j.objective, j.result) == ("success", "fail")
    }
    for stage in evidence.run.stages:
        if stage.spec.name in failing:
            scope = evidence.of(stage)
            if 2 * scope.counts.timed_out > scope.counts.scheduled - scope.counts.succeeded:
                yield _Late(stage, scope, scope.tasks[scope.having(Outcome.TIMED_OUT)], "timed out")


def _about_late(evidence: Evidence, late: _Late) -> Advice:
    times, timed = evidence.timing.tasks, latencies_ms(late.scope.tasks).index
    split = times.split(late.tasks, among=late.scope.tasks)
    seen = f'{words.counted(len(late.tasks), "task")} in "{late.stage.spec.name}" {late.did}'
    latency, on_time = _latency_of(late.tasks, split), None
    unseen_ms = latency.whole_ms - sum(latency.parts_ms.values())
    mostly_unseen = max(known_parts(split).values(), default=0) <= (split.total or 0) / 2
    if split.waiting is None and mostly_unseen and latency.parts_ms[OUTSIDE] <= unseen_ms:
        mend = "declare the agent's model and tools under `dependencies`"
        if None in (split.dependencies or {}).values():
            mend = "put a mark in what tasks say, so that calls are tied to them"
        return Advice(f"To see where the time of slow tasks went, {mend}.", Weight.HABIT, _SECTION)
    others = late.scope.tasks.loc[timed.difference(late.tasks.index)]
    if len(others) >= _FEWEST_TASKS:
        on_time = _latency_of(others, times.split(others, among=late.scope.tasks))
    part = _cause(latency, on_time)
    text = f"{seen}, and spent {_spent(evidence, late.scope, late.tasks, latency, part)}"
    example = int(elapsed_ms(late.tasks).argmax())
    task, share = str(late.tasks["id"].iloc[example]), latency.share(part)
    return Advice(text, Weight.SLOWNESS, _SECTION, task, share, LATENCY)


def _cause(late: _Latency, on_time: _Latency | None) -> TimePart:
    """The part that sets the late tasks apart from the others or, if none does, their largest."""
    parts = late.parts_ms
    if on_time and on_time.whole_ms and late.whole_ms:
        usual, slower_ms = on_time.parts_ms, late.whole_ms - on_time.whole_ms
        excess_ms = {part: mean_ms - usual.get(part, 0) for part, mean_ms in parts.items()}
        part = max(excess_ms, key=excess_ms.__getitem__)
        clearly_slower = slower_ms > _CLEARLY_SLOWER * late.whole_ms
        if clearly_slower and excess_ms[part] > _MAIN_CAUSE * slower_ms:
            return part
    return max(parts, key=parts.__getitem__)


def _about_waste(evidence: Evidence, summary: Summary, stage: StageRun) -> Iterator[Advice]:
    """A queue, much backoff, or one tool that takes most of the time where no limit is set."""
    scope = evidence.of(stage)
    split = scope.figures.time_ms
    if not split.total or split.waiting is None or scope.figures.latency_ms.count < _FEWEST_TASKS:
        return
    parts, latency = known_parts(split), _latency_of(scope.tasks, split)
    timed = scope.tasks.index[is_timed(scope.tasks)]
    lag_ms = max(summary.time_breakdown.generator_ms or 0, _own_ms(evidence, timed))
    own = [each for each in summary.objectives if each.stage == stage.spec.name]
    limited = [each for each in own if each.objective[0] == "p" and each.objective[1].isdigit()]
    too_slow = any(_leans_to_fail(each) for each in limited) or any(
        each.objective.startswith("ttft_") and each.result == "fail" for each in own
    )
    for part, mean_ms in parts.items():
        share = latency.share(part)
        if part.key == "waiting":
            notable = share >= _WASTED_SHARE and _is_queue(evidence, scope.tasks)
        elif part.key == "guards":
            notable = share >= _WASTED_SHARE
        elif part.key == "backoff":  # under an injected fault, it is what the agent should do
            notable = share >= _WASTED_SHARE and (too_slow or not stage.spec.faults)
        else:
            passed = bool(limited) and not too_slow
            notable = share >= _TOOL_SHARE and not passed and _is_tool(evidence, scope, part)
        if not notable or mean_ms < _LAG_FACTOR * lag_ms:
            continue
        weight = Weight.FAILURES if summary.verdict == "none" else Weight.HABIT
        if too_slow or growth(stage, scope, evidence.unloaded) == "clear":
            weight = Weight.SLOWNESS
        spent = _spent(evidence, scope, scope.tasks, latency, part)
        text = f'Tasks in "{stage.spec.name}" spent {spent}'
        yield Advice(text, weight, _SECTION, share=share, topic=LATENCY)


def _own_ms(evidence: Evidence, tasks: pd.Index) -> float:
    """The mean delay that loadgen added to the latency of these tasks."""
    by_source = evidence.timing.delays.added_ms["latency"]
    return sum(float(added_ms[tasks].mean()) for added_ms in by_source.values())


def _leans_to_fail(judgement: Judgement) -> bool:
    return judgement.value.rate is not None and judgement.value.rate < judgement.limit


def _is_tool(evidence: Evidence, scope: Scope, part: TimePart) -> bool:
    """Whether it is an agent's tool, which the agent's model can be held against."""
    calls = scope.calls_with("dependency", where=scope.of_calls("model"))
    models = set(calls["dependency"].unique())
    return part.dependency is not None and bool(models) and part.dependency not in models


def _is_queue(evidence: Evidence, tasks: pd.DataFrame, part: int = WAITING) -> bool:
    """Whether this part is far longer for these tasks because other tasks were ahead of them.

    The tasks that found the agent idle show its length with no queue. If they are too few, the
    quickest of those with the fewest ahead does. Work that only varies has a quickest too, so then
    each task must also have waited about as long as the one before it, as in a queue.
    """
    run_tasks, times = evidence.whole.tasks, evidence.timing.tasks
    took_ms = times.parts_ms[:, part] / run_tasks["turns"].clip(lower=1).to_numpy()
    named = run_tasks["name"].isin(tasks["name"].unique())
    known = (evidence.whole.answered & times.seen & named).to_numpy()
    if not known.any():
        return False
    due_s, ends_s = run_tasks["scheduled_s"].to_numpy(), np.sort(run_tasks["ended_s"].to_numpy())
    ahead = np.searchsorted(np.sort(due_s), due_s) - np.searchsorted(ends_s, due_s, side="right")
    alone = known & (ahead <= 0)
    peers = (is_timed(run_tasks) & named & run_tasks["stage"].isin(tasks["stage"])).to_numpy()
    behind_ms = took_ms[peers & (ahead > 0)]
    if len(behind_ms) < 2:
        return False
    if alone.sum() >= _FEWEST_TASKS:
        idle_ms = np.sort(took_ms[alone])[:-1].mean()  # the longest may be a cold start
    elif np.abs(np.diff(behind_ms)).mean() < _NEIGHBOURS_DIFFER * behind_ms.mean():
        idle_ms = took_ms[known][np.argsort(ahead[known], kind="stable")[:_FEWEST_TASKS]].min()
    else:
        return False
    return bool(min(took_ms[tasks.index].mean(), behind_ms.mean()) > _QUEUE_FACTOR * idle_ms)


def _spent(
    evidence: Evidence, scope: Scope, tasks: pd.DataFrame, latency: _Latency, part: TimePart
) -> str:
    """How much of their time the tasks spent on this part, and what to do about that."""
    mean_ms = latency.parts_ms[part]
    amount = f"{latency.share(part):.0%} of their time ({words.latency(mean_ms)} each)"
    unseen = ""
    if not evidence.whole.of_calls("model").any():
        unseen = " Any call to a model is in that time too, as none came through the gateway."
    own_ms = _own_ms(evidence, tasks.index)
    if part == OUTSIDE and 2 * own_ms < mean_ms:
        return f"{amount} outside any call. Look at {_outside_causes(evidence)}."
    if part.key in ("waiting", "agent", OUTSIDE.key) and mean_ms < _LAG_FACTOR * own_ms:
        return (
            f"{amount} outside any call. loadgen's own delay was about "
            f"{words.latency(own_ms)} each, so the cause may be a busy machine, and "
            "not the agent. Give loadgen and the agent cores of their own, and run it again."
        )
    if part.key == "waiting" and _is_queue(evidence, tasks):
        return (
            f"{amount} waiting in the agent's queue, before its first call. Give the agent more "
            f"workers, or send it less load.{unseen}"
        )
    if part.key == "waiting":
        return (
            f"{amount} waiting for the agent's first call. Nothing shows that to be a queue, so "
            f"look at what the agent does first.{unseen}"
        )
    if part.key == "agent" and _is_queue(evidence, tasks, AGENT_WORK):
        return (
            f"{amount} inside the agent after its first call, far more than when it is idle. Look "
            f"for a queue there: a full pool, a lock or a busy CPU.{unseen}"
        )
    if part.key == "agent":
        return (
            f"{amount} on the agent's own work, with no call in flight. Profile the agent, and "
            f"check that all its calls go through the gateway.{unseen}"
        )
    if part.key == "guards":
        return (
            f"{amount} waiting in the guards' queue. Raise `concurrency` if the dependency can "
            "take more, or give it more capacity."
        )
    calls = scope.calls_with(
        "task_code", "dependency", "tool", "model", "attempt", "fault", "failed", "started_s",
        "ended_s", "forwarded", "guard_wait_s",
    )  # fmt: skip
    calls = calls[share_a_task(calls, tasks)]
    if part.key == "backoff":
        retried = calls["dependency"][calls["attempt"] > 1].mode()
        place = f" to {retried.iloc[0]}" if len(retried) else ""
        mend = "Find out why those calls fail, or shorten the backoff."
        failed = calls[calls["failed"]]
        if failed["forwarded"].mean() < 1 / 2:
            mend = "Guards refused them. Ease those if the dependency can take more."
        elif failed["fault"].notna().mean() > 1 / 2:
            mend = "An injected fault failed them. Shorten the backoff, or add a fallback."
        return f"{amount} in backoff, before they retried failed calls{place}. {mend}"
    return f"{amount} in {part.label}{_mend_for(calls[calls['dependency'] == part.dependency])}"


def _outside_causes(evidence: Evidence) -> str:
    """What can take a task's time outside its calls in this run, apart from loadgen's delay."""
    info = evidence.run.info
    target = info.profile.get("target", {})
    own_code = "what the task's own code and checks do between turns"
    if target.get("kind") != "mcp" and not target.get("mcp"):
        return own_code
    handshake = "how long a handshake with an MCP server takes"
    return f"{handshake}, and at {own_code}" if info.workflows else handshake


def _mend_for(calls: pd.DataFrame) -> str:
    """What to do about these slow calls to one dependency. It goes on from the name of that."""
    calls = calls[calls["forwarded"]]
    took_s = (calls["ended_s"] - forwarded_at_s(calls)).clip(lower=0)
    if took_s[calls["fault"].notna()].sum() > took_s.sum() / 2:
        return ", mostly under an injected fault. Give those calls a timeout and a fallback."
    if took_s[calls["failed"]].sum() > took_s.sum() / 2:
        return ", mostly in attempts that failed. Find out why they fail, or give up sooner."
    if np.any(calls["model"]):
        return ". Make fewer calls to the model, ask for shorter replies, or use a faster model."
    by_tool_s = took_s.groupby(calls["tool"]).sum()
    if len(by_tool_s) and by_tool_s.max() > took_s.sum() / 2:
        return f", mostly to the tool {by_tool_s.idxmax()}. Speed it up, or call it less often."
    return ". Speed those calls up, or make fewer of them."
