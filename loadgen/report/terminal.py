"""The report in a terminal or a CI log: the verdict first, and nothing wider than 80 columns."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.summary import Summary
from loadgen.report.console import STYLES, Cell, Verbatim, heading, table
from loadgen.report.headline import RUNGS
from loadgen.report.sections.table import sections_of


def print_summary(console: Console, summary: Summary, brief: bool = False) -> None:
    """Prints each section. `brief` leaves out the detail that a first look does not need."""
    for section in sections_of(summary):
        blocks = section.terminal if brief else section.terminal + section.terminal_detail
        for block in blocks:
            for part in block(console, summary):
                console.print(part, crop=not isinstance(part, Verbatim))


def print_side_by_side(console: Console, summaries: Sequence[Summary]) -> None:
    """Prints the demo's closing table, with a column for each run."""

    def column(summary: Summary) -> dict[str, Cell]:
        rungs: dict[str, Cell] = {RUNGS[r.rung]: words.percent(r.rate) for r in summary.ladder}
        sustained = sum(bool(storm.self_sustaining) for storm in summary.storms)
        return rungs | {
            "p95": words.latency(summary.latency_ms.p95, summary.deadline_ms),
            "duplicate writes": words.number(summary.duplicate_writes),
            "self-sustaining storms": str(sustained),
            "verdict": Text(summary.verdict.upper(), f"bold {STYLES[summary.verdict]}"),
        }

    columns = [column(summary) for summary in summaries]
    rows = ([name, *(each.get(name, words.NOTHING) for each in columns)] for name in columns[0])
    console.print(heading("Side by side (simulated)"))
    console.print(table(["", *(summary.name for summary in summaries)], rows))
