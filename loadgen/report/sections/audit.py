"""What an audit found: for each dependency, how the agent meets each way of breaking it."""

from typing import Any

from rich.console import Console
from rich.text import Text

from loadgen.analysis.audit.findings import Grade, all_findings
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.console import STYLES, Parts, heading, table
from loadgen.report.sections.section import Link, Section

# The verdict whose look each grade takes.
_TONES = {
    Grade.HARM: "fail",
    Grade.POSSIBLE_HARM: "inconclusive",
    Grade.RISK: "inconclusive",
    Grade.OK: "pass",
    Grade.NOT_SEEN: "none",
    Grade.PREDICTION: "none",
}


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {"findings": all_findings(summary.audit or {}), "tones": _TONES}


def _findings(console: Console, summary: Summary) -> Parts:
    for title, found in all_findings(summary.audit or {}).items():
        yield heading(title)
        rows = [
            (Text(each.grade, f"bold {STYLES[_TONES[each.grade]]}"), each.topic, each.text)
            for each in found
        ]
        yield table([""] * 3, rows, left=3)


SECTION = Section(
    applies=lambda summary: summary.audit is not None,
    template="sections/audit.html",
    page_values=_page_values,
    link=Link("audit", "Audit"),
    terminal=(_findings,),
)
