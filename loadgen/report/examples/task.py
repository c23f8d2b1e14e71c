"""What the records hold of single tasks, for the page and for `loadgen show`."""

from typing import Any, NamedTuple

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import share_a_task
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.evidence import Evidence
from loadgen.records import GuardAction, ProbeRecord
from loadgen.report.examples.selection import harm_name

_NOTABLE_WAIT = 0.1  # of an attempt's time
_GUARD_ACTIONS = {
    GuardAction.QUEUE_FULL: "the queue was full",
    GuardAction.OVER_BUDGET: "over the retry budget",
    GuardAction.DROPPED: "dropped by a guard, and never forwarded",
    GuardAction.CANCELLED: "cancelled by a guard",
    GuardAction.DEDUPED: "answered by a guard with the stored reply",
}


class TaskHistory(NamedTuple):
    """One task. `task`, `turns` and `calls` are rows of the run's tables."""

    task: Any
    stage: str
    turns: list[Any]  # with their words, from wherever those are stored
    calls: list[Any]
    harms: dict[int, str]  # by the `Index` of the call that did it

    @property
    def took_s(self) -> float:
        return float(self.task.ended_s - self.task.scheduled_s - self.task.paused_s)

    @property
    def why(self) -> str | None:
        """Why it failed, or None if it did not."""
        reason: str | None = self.task.reason
        detail: str | None = self.task.detail
        if not reason or not detail:
            return reason
        if reason in detail:
            return detail
        kind, _, tool = reason.rpartition(": ")  # a harm's detail names its tool again
        return f"{kind if kind and detail.startswith(f'{tool} ') else reason}: {detail}"

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Its probe and its values, each with a label."""
        facts = []
        if self.task.probe:
            facts.append(("probe", _arm(self.task.probe)))
        if self.task.fixed is not None:
            facts.append(("values", "the fixed set" if self.task.fixed else "fresh"))
        return facts

    @property
    def expectations(self) -> list[str]:
        expected = [
            f"{call.text} at least once"
            if call.times is None
            else f"{call.text} {words.counted(call.times, 'time')}"
            for call in self.task.expected
        ]
        if self.task.order:
            expected.append(f"in order: {', '.join(self.task.order)}")
        return expected


def histories(evidence: Evidence, task_ids: list[str]) -> list[TaskHistory]:
    """These tasks' histories, in the order given. The run's tables are searched once for all."""
    tasks, calls = evidence.whole.tasks, evidence.all_calls
    tasks = tasks[tasks["id"].isin(task_ids)].drop_duplicates("id")
    found = {
        task.id: TaskHistory(task, evidence.run.stages[task.stage].spec.name, [], [], {})
        for task in _rows(tasks)
    }
    harmful = [call for call in evidence.outcomes.effects.harms if call.task in found]
    for call in harmful:
        found[call.task].harms[call.attempt.row] = harm_name(call)
    # A harmful call may bear no mark, and have been given to its task by its time.
    owners = {call.attempt.row: call.task for call in harmful}
    for row in _rows(calls[share_a_task(calls, tasks) | calls.index.isin(owners)]):
        found[row.task or owners[row.Index]].calls.append(row)
    stored = [evidence.run.transcripts.get(task_id) for task_id in found]
    in_order = list(found.values())
    for turn in _rows(turns_of(tasks, evidence.run.turns)):
        transcript = stored[turn.owner]
        if turn.said is None and transcript and turn.place < len(transcript.turns):
            text = transcript.turns[turn.place]
            turn = turn._replace(
                said=text.said, answer=text.answer, checks=text.checks, cited=text.cited
            )
        in_order[turn.owner].turns.append(turn)
    return [found[task_id] for task_id in task_ids]


def _rows(table: pd.DataFrame) -> list[Any]:
    return list(table.itertuples())


def why_no_words(evidence: Evidence, history: TaskHistory) -> str | None:
    """A sentence on why some or all of a task's words are missing, or None if none are."""
    missing = [turn.said is None for turn in history.turns]
    if not history.turns:
        return "It ended before any turn was taken, so it has no words."
    if not any(missing):
        return None
    if not all(missing):
        return "The transcript was too long to store whole."
    if evidence.run.info.profile.get("transcripts") == 0:
        return "Its words were not kept, as the profile has `transcripts: 0`."
    return "Its words were not kept: a run keeps those of a sample, which `transcripts` sets."


def call_name(call: Any) -> str:
    return f"{call.dependency}.{call.tool}" if call.tool else str(call.dependency)


def call_notes(call: Any, harm: str | None) -> list[str]:
    """How an attempt ended, how long it took, and what else is known of it."""
    notes = [call.error or ("ok" if pd.isna(call.status) else f"HTTP {call.status:.0f}")]
    notes.append(words.duration(call.ended_s - call.started_s))
    if call.attempt > 1:
        notes.append(f"attempt {call.attempt}")
    if not pd.isna(call.input_tokens) and not pd.isna(call.output_tokens):
        notes.append(f"{call.input_tokens:,.0f} + {call.output_tokens:,.0f} tokens")
    if call.guard:
        notes.append(_GUARD_ACTIONS[call.guard])
    if call.forwarded and call.guard_wait_s > _NOTABLE_WAIT * (call.ended_s - call.started_s):
        notes.append(f"forwarded after {words.duration(call.guard_wait_s)} in the guards' queue")
    if call.fault:
        notes.append(f"injected {call.fault}")
    if call.committed:
        notes.append("write committed")
    if harm:
        notes.append(harm)
    return notes


def turn_timing(turn: Any) -> str:
    timing = words.latency(turn.ms)
    if not pd.isna(turn.ttft_ms):
        timing += f", first token {words.latency(turn.ttft_ms)}"
    return timing


def _arm(probe: ProbeRecord) -> str:
    arm = "clean control" if probe.control else "injected arm"
    context = f", context {probe.context:,} tokens" if probe.context else ""
    return f"{probe.kind}, {arm} of pair {probe.pair}, depth {probe.depth}{context}"
