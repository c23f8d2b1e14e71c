"""What a reader should know beside the verdict: warnings, and what was not tested."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.calls.attempts import DependencyFigures
from loadgen.analysis.early_end import halting_note
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.probes import unscored
from loadgen.analysis.metrics.tokens import estimated_attempts
from loadgen.analysis.replay import figures as replay
from loadgen.analysis.resilience.storm_detection import MIN_FRESH_CALLS
from loadgen.analysis.resilience.triggers import higher_load
from loadgen.analysis.slo.backlog import task_length_s
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.overload import growing_backlogs
from loadgen.analysis.stopping import stopped_run

_NOTABLE_SHARE = 0.05
_MOST = 0.5
_CHANCE = 0.05


def warnings(evidence: Evidence, dependencies: dict[str, DependencyFigures]) -> Iterator[str]:
    """Sentences on what may make the figures misleading."""
    load, slo = evidence.load, evidence.slo
    if slo is None:  # otherwise these are among the verdict's reasons
        yield from (reason.finding for reason in growing_backlogs(evidence))
    yield from replay.warnings(evidence)
    yield from evidence.run.info.warnings
    for stage in evidence.run.stages:
        spec = stage.spec
        scope, length_s = evidence.of(stage), stage.end_s - stage.start_s
        cold = stage.index == 0 or not evidence.run.stages[stage.index - 1].spec.rate
        if spec.role == "load" and spec.rate and cold and length_s < 2 * task_length_s(scope):
            yield f'"{spec.name}" is short beside its tasks, so its load barely built up; warm up.'
        if spec.role == "explore":
            yield from evidence.shortfalls(stage)
    counts = load.judged.counts
    if slo and slo.success is None and counts.succeeded < counts.scheduled:
        failed = words.percent(1 - counts.succeeded / counts.scheduled)
        yield f"{failed} of tasks failed, and the SLO has no `success` objective to judge that."
    for data in evidence.coverage(load):
        if data.unreached:
            yield f"{data.sentence} The figures say nothing of the other rows."
    streamed = load.turns.dropna(subset="ttft_ms")["burst"]
    if streamed.sum() > _MOST * len(streamed):
        yield "Tokens came in one burst: something buffers the stream, so TTFT is overstated."
    unclosed = evidence.run.tasks["unclosed"].dropna()
    if len(unclosed):
        yield (
            f"Closing failed for {len(unclosed):,} of the tasks, so the agent may still hold their "
            f"sessions. The first failure: {unclosed.iloc[0]}"
        )
    tokens = load.tokens
    replies = load.of_calls("model") & ~load.of_calls("failed")
    counted = load.of_calls("input_tokens").notna()[replies]
    if counted.any() and not counted.all():
        yield f"Tokens cover only the {words.percent(counted.mean())} of replies with counts."
    if tokens.cached and tokens.input and tokens.cached > _MOST * tokens.input:
        share = words.percent(tokens.cached / tokens.input)
        yield f"{share} of input tokens came from a cache; production may be slower."
    for name, figures in dependencies.items():
        if figures.unattributed > _NOTABLE_SHARE:
            yield (
                f"{words.percent(figures.unattributed)} of attempts at {name} are tied to no task; "
                "put a mark in what tasks say, or pass `traceparent` on."
            )
        if figures.uncertain > _NOTABLE_SHARE:
            yield f"Tasks sent {name} identical requests, so its retries may be undercounted."
    for name, count in estimated_attempts(evidence.whole).items():
        yield (
            f"Tokens are estimated for {count:,} of the attempts at {name}, which were abandoned "
            "or gave no token counts. Spend, wasted tokens and tokens per step include the "
            "estimates."
        )
    if missing := evidence.cost_gaps:
        yield f"The true spend is higher than shown: {'; '.join(missing)}."
    if proxy := evidence.run.info.profile.get("target", {}).get("proxy"):
        yield f"Requests went through the proxy {proxy}, whose delay is in every figure."


def not_tested(
    evidence: Evidence, dependencies: dict[str, DependencyFigures], capacity: Capacity | None
) -> Iterator[str]:
    """Sentences on what the run did not cover."""
    run = evidence.run
    yield from stopped_run.not_run(run)
    yield from replay.limits(evidence)
    for note in run.notes:
        halted = note is halting_note(evidence)
        yield (
            "The parts of the sign-off after the last stage were not run." if halted else note.text
        )
    yield from blind_spots(evidence, dependencies)
    if evidence.whole.calls.empty and not run.info.profile.get("dependencies"):
        yield (
            "Failure modes were not tested, nor retries or writes: the profile lists no model or "
            "tool under `dependencies`."
        )
    elif not any(stage.spec.faults for stage in run.stages):
        yield "Failure modes were not tested: no fault was injected."
    yield from _untested_recovery(evidence)
    yield from _unseen_storms(evidence)
    if capacity is None and run.info.command == "signoff" and not run.stopped_early:
        yield "Capacity: the sign-off ended before its search."
    if run.info.command == "signoff" and not run.stopped_early and len(run.tasks):
        yield from _rare_duplicates(evidence)
        yield (
            f"The agent was watched for {words.counted(len(run.tasks), 'task')} and "
            f"{words.duration(run.end_s)}. Decay that begins later was not tested."
        )


def _rare_duplicates(evidence: Evidence) -> Iterator[str]:
    """Says for each tool that wrote how rare a duplicate its lost replies could have missed."""
    scope = evidence.whole
    writes = scope.calls_with("tool", "fault", "task_code", where=scope.of_calls("writes"))
    harmed = {each.attempt.tool for each in evidence.outcomes.certain(Harm.DUPLICATE)}
    for tool, own in writes.groupby("tool", observed=True):
        if tool in harmed:
            continue
        tasks = own.loc[own["fault"] == "lost_reply", "task_code"].nunique()
        if not tasks:
            yield f"No reply of {tool} was lost, so a duplicate write after one was not tested."
        else:
            yield (
                f"Replies of {tool} were lost in {words.counted(tasks, 'task')}. A duplicate write "
                f"in under {words.percent(1 - _CHANCE ** (1 / tasks))} of such tasks could have "
                "been missed."
            )


def _untested_recovery(evidence: Evidence) -> Iterator[str]:
    """Says so if the run ends in a drill whose fault or burst lasts to the end."""
    stages = [stage for stage in evidence.run.stages if stage.end_s > stage.start_s]
    if not stages or stages[-1].spec.role != "drill" or stages[-1].purpose:
        return
    *earlier, last = stages
    causes = [fault.label for fault in last.spec.faults if fault.lasts is None]
    usual = [stage for stage in earlier if stage.spec.role == "load"]
    if usual and all(higher_load(last, stage) for stage in usual):
        causes.append("the higher load")
    if causes:
        yield (
            f'Recovery from {" and ".join(causes)} in "{last.spec.name}" was not tested: it lasted '
            "to the end of the run. Add a drill after it, at the usual load and with no faults."
        )


def _unseen_storms(evidence: Evidence) -> Iterator[str]:
    """Names the dependencies whose failed attempts could not be linked to any retries."""
    scope = evidence.measured
    untied_failures = scope.of_calls("failed") & ~scope.of_calls("tied")
    calls = scope.calls_with("dependency", "attempt", where=untied_failures)
    for name, failed in calls.groupby("dependency"):
        if len(failed) >= MIN_FRESH_CALLS and failed["attempt"].max() == 1:
            yield (
                f"A retry storm on {name} could have been missed: {len(failed):,} failed attempts "
                "are tied to no task, so a retry in other bytes looks like a new call."
            )


def blind_spots(evidence: Evidence, dependencies: dict[str, DependencyFigures]) -> Iterator[str]:
    """Sentences on what the profile gives loadgen no way to see."""
    info = evidence.run.info
    if not info.workflows:
        yield from _unchecked_tasks(evidence)
    writers = list(info.profile.get("target", {}).get("writes", ()))
    for name, dependency in info.profile.get("dependencies", {}).items():
        if name not in dependencies:
            calls = evidence.all_calls
            if (calls["replay"][calls["dependency"] == name] == "missed").any():
                continue
            yield f"No call to {name} came through the gateway; point the agent at its `listen`."
        else:
            writers += [
                tool for tool, each in dependency.get("tools", {}).items() if each["writes"]
            ]
    for tool in writers:
        if not any(tool in figures.tools for figures in dependencies.values()):
            yield f"No call to {tool} was seen, so no duplicate could be; check its name."


def _unchecked_tasks(evidence: Evidence) -> Iterator[str]:
    for task in evidence.run.info.profile.get("tasks", ()):
        if task.get("probe"):
            if reason := unscored(evidence.whole.named(task["name"]).tasks):
                yield f'The {task["probe"]} probe "{task["name"]}" is not scored: {reason}.'
        elif not _checks_anything(task):
            yield f'The task "{task["name"]}" has no check, so any answer counts as a success.'


def _checks_anything(task: dict[str, list[dict[str, object]]]) -> bool:
    turns = task.get("turns", ())
    return bool(task.get("expect_calls") or task.get("verify")) or any(
        t.get("expect") or t.get("save") for t in turns
    )
