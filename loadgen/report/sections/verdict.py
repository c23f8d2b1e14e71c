"""The first section: the verdict, why, what to do next, the key figures and the objectives."""

from typing import Any

from rich.console import Console
from rich.text import Text

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report import headline
from loadgen.report.console import STYLES, Cell, Parts, bullets, heading, line, table, tick
from loadgen.report.headline import (
    beyond_objectives,
    key_figures,
    recommendation_of,
    worst_first,
)
from loadgen.report.sections.section import Section
from loadgen.report.text import printable


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {
        "headline": headline,
        "key_figures": key_figures(evidence, summary),
        "objectives": worst_first(summary.objectives),
        "beyond_objectives": beyond_objectives(summary),
    }


def _verdict(console: Console, summary: Summary) -> Parts:
    word = "NO VERDICT" if summary.verdict == "none" else summary.verdict.upper()
    if summary.verdict == "none" and summary.exit_code:
        word += ", and the run is " + ("a failure" if summary.exit_code == 1 else "INCONCLUSIVE")
    if summary.verdict == "none" and summary.audit is not None:
        word = "AUDITED"
    yield Text.assemble(
        "\n",
        (f" {word} ", f"bold reverse {STYLES[summary.verdict]}"),
        (f" {printable(summary.name)}", "bold"),
        (" (simulated, not a real system)" if summary.simulated else "", "dim"),
    )
    recommendation = recommendation_of(summary)
    yield line(f"{recommendation.advice}.", f"bold {STYLES[recommendation.tone]}")
    if summary.guards_note:
        yield line(summary.guards_note, "bold")


def _why(console: Console, summary: Summary) -> Parts:
    shown, folded = headline.why(summary)
    yield heading(headline.WHY)
    yield bullets([reason.finding for reason in shown + folded], len(shown), "report.html")


def _next_steps(console: Console, summary: Summary) -> Parts:
    shown, folded = headline.next_steps(summary)
    yield heading(headline.NEXT)
    if not shown:
        yield line(headline.without_advice(summary))
        return
    rows: list[list[Cell]] = []
    for number, step in enumerate(shown, 1):
        link = printable(f"{step.label}: report.html#{step.anchor}")
        rows.append([f"{number}.", Text.assemble(printable(step.text), "\n", (link, "dim"))])
    yield table(["", ""], rows, left=2)
    if folded:
        yield line(f"And {len(folded):,} more, in report.html.", "dim")


def _objectives(console: Console, summary: Summary) -> Parts:
    if summary.objectives:
        yield heading("Objectives (with 95% intervals)")
        result = recommendation_of(summary).result
        rows = [
            (tick(console, result(j)), j.subject, j.stage or "", j.wanted, j.measured)
            for j in summary.objectives
        ]
        yield table([""] * 5, rows, left=5, unbroken=3)


SECTION = Section(
    template="sections/verdict.html",
    page_values=_page_values,
    terminal=(_verdict, _why, _next_steps, _objectives),
)
