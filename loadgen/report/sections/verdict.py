"""The first section: the verdict, its reasons, the key figures and the objectives."""

from typing import Any

from rich.console import Console
from rich.text import Text

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.console import (
    STYLES,
    Parts,
    bullets,
    heading,
    table,
    tick,
)
from loadgen.report.headline import (
    beyond_objectives,
    key_figures,
    worst_first,
)
from loadgen.report.sections.section import Section
from loadgen.report.text import printable


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {
        "key_figures": key_figures(evidence, summary),
        "objectives": worst_first(summary.objectives),
        "beyond_objectives": beyond_objectives(summary),
    }


def _verdict(console: Console, summary: Summary) -> Parts:
    word = "NO VERDICT" if summary.verdict == "none" else summary.verdict.upper()
    if summary.verdict == "none" and summary.exit_code:
        word += ", and the run is " + ("a failure" if summary.exit_code == 1 else "INCONCLUSIVE")
    yield Text.assemble(
        "\n",
        (f" {word} ", f"bold reverse {STYLES[summary.verdict]}"),
        (f" {printable(summary.name)}", "bold"),
        (" (simulated, not a real system)" if summary.simulated else "", "dim"),
    )
    yield bullets(summary.reasons)


def _objectives(console: Console, summary: Summary) -> Parts:
    if summary.objectives:
        yield heading("Objectives (with 95% intervals)")
        rows = [
            (tick(console, j.result), j.subject, j.stage or "", j.wanted, j.measured)
            for j in summary.objectives
        ]
        yield table([""] * 5, rows, left=5)


SECTION = Section(
    template="sections/verdict.html",
    page_values=_page_values,
    terminal=(_verdict, _objectives),
)
