"""How the agent fails: at each dependency, in retry storms, under faults and in single tasks."""

from typing import Any

from rich.console import Console
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.summary import Summary
from loadgen.report.charts.timeline import close_up_chart
from loadgen.report.console import SHOWN, Cell, Parts, heading, line, table
from loadgen.report.examples import selection
from loadgen.report.facts import harm_facts
from loadgen.report.headline import failures_cover
from loadgen.report.sections.section import Link, Section
from loadgen.report.text import printable

_UNDER_GUARDS = (
    "Attempts and amplification are what the agent offered. What guards kept back is no failure "
    "of a dependency, and counts only in the share of tool calls that failed."
)


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {
        "harm_facts": harm_facts(evidence, summary),
        "recoveries": _recoveries(summary),
        "failures_cover": failures_cover(summary),
        "close_up_chart": close_up_chart(evidence),
        "harms": selection.harm_groups(evidence),
        "selection": selection,
        "under_guards": _UNDER_GUARDS,
        "total_loops": evidence.outcomes.total_loops,
    }


def _recoveries(summary: Summary) -> list[Recovery]:
    """The recoveries that the verdict judges, the failed ones first.

    Those of a capacity search are left out, as it overloads the target on purpose.
    """
    exploring = {stage.name for stage in summary.stages if stage.role == "explore"}
    judged = [recovery for recovery in summary.recoveries if recovery.stage not in exploring]
    return sorted(judged, key=lambda recovery: recovery.recovery_s is not None)


def _dependencies(console: Console, summary: Summary) -> Parts:
    if not summary.dependencies:
        return
    yield heading("Dependencies")
    yield table(
        ["", "calls", "attempts", "amplification", "failed calls", "tied to no task"],
        (
            (
                name,
                f"{each.calls:,}",
                f"{each.attempts:,}",
                f"{each.amplification:.2f}",
                f"{each.failed_calls:,}",
                words.percent(each.unattributed),
            )
            for name, each in summary.dependencies.items()
        ),
    )
    tools = summary.tool_failures
    if tools.attempts.rate is not None:
        yield line(
            f"Under load {words.percent(tools.attempts.rate)} of tool attempts failed, and "
            f"{words.percent(tools.calls.rate)} of tool calls after retries."
        )
    if summary.guards:
        yield line(_UNDER_GUARDS)
    for name, each in summary.dependencies.items():
        if how := each.how_retries_were_recognised():
            yield line(f"Retries at {name} were recognised {how}.")
    if summary.duplicate_writes is not None:
        others = {
            "Forbidden": summary.forbidden_writes,
            "Unasked-for": summary.unasked_writes,
            "Late": summary.late_writes,
            "Unconfirmed": summary.unconfirmed_writes,
        }
        listed = "".join(f" {name}: {count:,}." for name, count in others.items() if count)
        leaks = summary.leaks or 0
        yield line(f"Duplicate writes: {summary.duplicate_writes:,}.{listed} Leaks: {leaks:,}.")


def _storms(console: Console, summary: Summary) -> Parts:
    kinds = {True: "self-sustaining", False: "ended by itself", None: "not seen to end"}
    if summary.storms or summary.recoveries or summary.loops:
        yield heading("Retry storms and recovery")
    for storm in summary.storms[:SHOWN]:
        guarded = ""
        if storm.forwarded is not None:
            guarded = f" Guards forwarded {storm.forwarded:,} of its {storm.attempts:,} attempts."
        yield line(
            f"Storm on {storm.dependency} from {words.duration(storm.start_s)} to "
            f"{words.duration(storm.end_s)}: {kinds[storm.self_sustaining]}. It reached "
            f"{words.amplification(storm.peak_amplification)}.{guarded}",
            "red",
        )
    yield from _more(len(summary.storms), "storm")
    if not summary.storms and summary.recoveries:
        yield line("No storm.")
    for recovery in summary.recoveries[:SHOWN]:
        yield line(f"After {recovery.trigger}: {recovery.finding}.")
    yield from _more(len(summary.recoveries), "trigger")
    for loop in summary.loops[:1]:
        called = loop.tool or loop.dependency
        yield line(f"Longest loop: task {loop.task} called {called} {loop.repeats} times.")


def _failure_modes(console: Console, summary: Summary) -> Parts:
    if not summary.failure_modes:
        return
    yield heading("What each fault did to the tasks that it hit")
    columns = ("tasks", "recovered", "failed_cleanly", "silently_wrong", "timed_out", "looped")
    yield table(
        ["", "hit", "recovered", "errored", "wrong", "timed out", "looped"],
        (
            [mode.fault] + [words.number(getattr(mode, column)) for column in columns]
            for mode in summary.failure_modes
        ),
    )


def _failures(console: Console, summary: Summary) -> Parts:
    if not summary.failures:
        return
    yield heading(f"Commonest failures ({failures_cover(summary)})")
    rows: list[list[Cell]] = []
    for failure in summary.failures[:SHOWN]:
        text = Text(printable(f"{failure.outcome.replace('_', ' ')}: {failure.reason}"))
        detail = (failure.detail or "").removeprefix(failure.reason).removeprefix(": ")
        detail = detail and f": {detail}"
        text.append("\n" + printable(f"{failure.example} in {failure.stage}{detail}"), "dim")
        rows.append([f"{failure.count:,}", text])
    yield table(["", ""], rows, left=2)
    yield from _more(summary.failure_kinds, "kind")


def _more(total: int, noun: str) -> Parts:
    if total > SHOWN:
        yield line(f"And {words.counted(total - SHOWN, f'more {noun}')}. See report.html.", "dim")


SECTION = Section(
    template="sections/failures.html",
    page_values=_page_values,
    link=Link("failure-modes", "Failure modes"),
    terminal=(_dependencies, _storms, _failure_modes, _failures),
)
