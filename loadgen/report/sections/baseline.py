"""The success rate at each step: the benchmark's claim, unloaded, under load and with faults."""

from typing import Any

from msgspec.structs import asdict
from rich.console import Console
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Counts
from loadgen.analysis.summary import Summary
from loadgen.report.charts.ladder import ladder_chart
from loadgen.report.console import Cell, Parts, glyph, heading, line, table
from loadgen.report.headline import RUNGS, ladder_sentences, with_fault_note
from loadgen.report.sections.section import Link, Section

_BAR = 28


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {
        "rungs": RUNGS,
        "changes": ladder_sentences(summary.ladder),
        "ladder_chart": ladder_chart(summary.ladder),
    }


def _ladder(console: Console, summary: Summary) -> Parts:
    if not summary.ladder:
        return
    yield heading("Success rate")
    rows: list[list[Cell]] = []
    for rung in summary.ladder:
        filled = int(rung.rate * _BAR)
        bar = Text(glyph(console, "█", "#") * filled, "cyan" if rung.tasks else "dim")
        bar.append(glyph(console, "░", ".") * (_BAR - filled), "dim")
        spread = f"{words.percent(rung.low)} to {words.percent(rung.high)}"
        name = RUNGS[rung.rung]
        rows.append([name, bar, words.percent(rung.rate), spread if rung.tasks else "claimed"])
    yield table([""] * 4, rows, left=2)
    yield from map(line, ladder_sentences(summary.ladder))
    if summary.tasks.scheduled:
        tasks = words.counted(summary.tasks.scheduled, "task")
        where = with_fault_note("the load stages", summary)
        yield line(f"{tasks} in {where}: {_outcomes(summary.tasks)}.")
    for data in summary.data:
        yield line(data.sentence)


def _outcomes(counts: Counts) -> str:
    named = {name.replace("_", " "): n for name, n in asdict(counts).items() if name != "scheduled"}
    return ", ".join(f"{count:,} {name}" for name, count in named.items() if count)


SECTION = Section(
    template="sections/baseline.html",
    page_values=_page_values,
    link=Link("baseline", "Baseline"),
    terminal=(_ladder,),
)
