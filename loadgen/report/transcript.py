"""One task as it happened: each turn, call and check."""

from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.calls.attempts import dependency_figures
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics import end_state
from loadgen.analysis.slo.caveats import blind_spots, warnings
from loadgen.analysis.slo.verdict import EXIT_CODES
from loadgen.records import Outcome, ProbeRecord
from loadgen.report.console import Cell, bullets, line, table, tick
from loadgen.report.text import printable

_Step = tuple[float, list[Cell]]  # when, and its row


def print_check(console: Console, evidence: Evidence) -> int:
    """Prints every task of a `loadgen check`, and returns the exit code."""
    run, counts = evidence.run, evidence.whole.counts
    for task_id in run.tasks["id"]:
        print_task(console, evidence, task_id)
    console.print(f"\n{counts.succeeded} of {words.counted(counts.scheduled, 'task')} succeeded.")
    dependencies = dependency_figures(evidence.whole.calls)
    notes = [*run.problems, *(note.text for note in run.notes)]
    notes += blind_spots(evidence, dependencies)
    if notes:
        console.print(bullets(notes))
    for warning in [
        *end_state.warnings(run, evidence.whole, listed=None),
        *warnings(evidence, dependencies),
    ]:
        console.print(printable(f"Warning: {warning}"), soft_wrap=True)
    failed = counts.succeeded < counts.scheduled or run.problems or run.leftovers
    return EXIT_CODES["fail"] if failed else 0


def print_task(console: Console, evidence: Evidence, task_id: str) -> None:
    tasks, calls = evidence.whole.tasks, evidence.whole.calls
    found = tasks[tasks["id"] == task_id][:1]
    task: Any = next(found.itertuples())
    turns = turns_of(found, evidence.run.turns)
    took = words.duration(task.ended_s - task.scheduled_s - task.paused_s)
    console.print(
        Text.assemble(
            "\n",
            tick(console, "pass" if task.outcome == Outcome.SUCCEEDED else "fail"),
            (f" {printable(task.name)}: {task.outcome.replace('_', ' ')} in {took}", "bold"),
            (f"  {task.id}, {printable(evidence.run.stages[task.stage].spec.name)}", "dim"),
        )
    )
    steps = [step for turn in turns.itertuples() for step in _turn(console, turn)]
    steps += [_call(call) for call in calls[calls["task"] == task_id].itertuples()]
    rows: list[list[Cell]] = [["probe", _arm(task.probe)]] if task.probe else []
    if task.fixed is not None:
        rows.append(["values", "the fixed set" if task.fixed else "fresh"])
    rows += [row for _, row in sorted(steps, key=lambda step: step[0])]
    for expected in task.expected:
        times = "at least once" if expected.times is None else words.counted(expected.times, "time")
        rows.append(["expects", f"{expected.text} {times}"])
    if task.order:
        rows.append(["expects", f"in order: {', '.join(task.order)}"])
    if task.reason:
        rows.append([Text("why", "red"), task.detail or task.reason])
        if task.detail and task.reason not in task.detail:
            rows[-1][1] = f"{task.reason}: {task.detail}"
    console.print(table(["", ""], rows, left=2))
    if turns["said"].isna().any():
        console.print(line(_why_no_transcript(evidence, task, turns), "dim"))


def _arm(probe: ProbeRecord) -> str:
    arm = "clean control" if probe.control else "injected arm"
    context = f", context {probe.context:,} tokens" if probe.context else ""
    return f"{probe.kind}, {arm} of pair {probe.pair}, depth {probe.depth}{context}"


def _why_no_transcript(evidence: Evidence, task: Any, turns: pd.DataFrame) -> str:
    if turns["said"].notna().any():
        return "The transcript was too long to store whole."
    tasks = evidence.whole.tasks
    alike = tasks[(tasks["name"] == task.name) & (tasks["outcome"] == task.outcome)]
    stored = turns_of(alike, evidence.run.turns[["said"]]).dropna()
    if len(stored):
        other = alike["id"].iloc[stored["owner"].iloc[0]]
        return f"Its words are not stored. Those of {other}, which ended the same way, are."
    return (
        "Its words are not stored; `transcripts` in the profile sets for how many tasks they are."
    )


def _turn(console: Console, turn: Any) -> list[_Step]:
    timing = words.latency(turn.ms)
    if not pd.isna(turn.ttft_ms):
        timing += f", first token {words.latency(turn.ttft_ms)}"
    answer = Text(f"{printable(turn.answer)} " if turn.answer else "")
    answer.append(f"({timing})", "dim")
    ended_s = turn.at_s + turn.ms / 1000
    rows: list[list[Cell]] = [["  answer" if turn.passed or turn.answer else "  ended", answer]]
    for source, given in turn.cited.items():
        origin = f"given in turn {given}" if given else "not given in the conversation"
        rows.append(["  cites", Text(printable(f"{source}: {origin}"), "" if given else "yellow")])
    for check in turn.checks:
        mark = tick(console, "pass" if check.passed else "fail")
        rows.append(["  check", Text.assemble(mark, " ", printable(check.check))])
    if turn.went:
        rows.append(["  next", turn.went])
    said: list[Cell] = [Text(f"turn {turn.place + 1}", "bold"), turn.said or ""]
    return [(turn.at_s, said), *((ended_s, row) for row in rows)]


def _call(call: Any) -> _Step:
    name = call.dependency + (f".{call.tool}" if call.tool else "")
    parts = [call.error or ("ok" if pd.isna(call.status) else f"HTTP {call.status:.0f}")]
    parts.append(words.duration(call.ended_s - call.started_s))
    if call.attempt > 1:
        parts.append(f"attempt {call.attempt}")
    if not pd.isna(call.input_tokens) and not pd.isna(call.output_tokens):
        parts.append(f"{call.input_tokens:,.0f} + {call.output_tokens:,.0f} tokens")
    if call.fault:
        parts.append(f"injected {call.fault}")
    if call.committed:
        parts.append("write committed")
    text = Text(printable(f"{name}: {', '.join(parts)}"), "yellow" if call.error else "dim")
    return call.started_s, ["  call", text]
