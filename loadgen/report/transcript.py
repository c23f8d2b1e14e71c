"""One task as it happened: each turn, call and check."""

from typing import Any

from rich.console import Console
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.calls.attempts import dependency_figures
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics import end_state
from loadgen.analysis.slo.caveats import blind_spots, warnings
from loadgen.analysis.slo.verdict import EXIT_CODES
from loadgen.records import Outcome
from loadgen.report.console import Cell, bullets, line, table, tick
from loadgen.report.examples.task import call_name, call_notes, histories, turn_timing, why_no_words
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
    (history,) = histories(evidence, [task_id])
    task, took = history.task, words.duration(history.took_s)
    console.print(
        Text.assemble(
            "\n",
            tick(console, "pass" if task.outcome == Outcome.SUCCEEDED else "fail"),
            (f" {printable(task.name)}: {task.outcome.replace('_', ' ')} in {took}", "bold"),
            (f"  {task.id}, {printable(history.stage)}", "dim"),
        )
    )
    steps = [step for turn in history.turns for step in _turn(console, turn)]
    steps += [_call(call, history.harms.get(call.Index)) for call in history.calls]
    rows: list[list[Cell]] = [list(fact) for fact in history.facts]
    rows += [row for _, row in sorted(steps, key=lambda step: step[0])]
    rows += [["expects", expected] for expected in history.expectations]
    if history.why:
        rows.append([Text("why", "red"), history.why])
    console.print(table(["", ""], rows, left=2))
    if history.turns and (why := why_no_words(evidence, history)):
        if all(turn.said is None for turn in history.turns) and (other := _alike(evidence, task)):
            why += f" Those of {other}, which ended the same way, were."
        console.print(line(why, "dim"))


def _alike(evidence: Evidence, task: Any) -> str | None:
    """A task of the same name and outcome whose words were kept."""
    tasks = evidence.whole.tasks
    alike = tasks[(tasks["name"] == task.name) & (tasks["outcome"] == task.outcome)]
    sampled = turns_of(alike, evidence.run.turns[["said"]]).dropna()
    if len(sampled):
        return str(alike["id"].iloc[sampled["owner"].iloc[0]])
    return next((other for other in alike["id"] if other in evidence.run.transcripts), None)


def _turn(console: Console, turn: Any) -> list[_Step]:
    answer = Text(f"{printable(turn.answer)} " if turn.answer else "")
    answer.append(f"({turn_timing(turn)})", "dim")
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


def _call(call: Any, harm: str | None) -> _Step:
    style = "yellow" if call.error else "dim"
    text = printable(f"{call_name(call)}: {', '.join(call_notes(call, harm))}")
    return call.started_s, ["  call", Text(text, "red" if harm else style)]
