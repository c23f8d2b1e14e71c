"""Which dependencies were replayed, how many requests matched, and what that cannot show."""

from typing import Any

from rich.console import Console

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.replay.figures import limits
from loadgen.analysis.summary import Summary
from loadgen.report.console import Parts, heading, table
from loadgen.report.sections.section import Link, Section

_HEADINGS = ["Dependency", "Recording", "Recorded on", ">Tasks in it", ">Matched", ">Missed"]


def _rows(summary: Summary) -> list[list[str]]:
    rows = []
    for name, each in (summary.replay or {}).items():
        counts = (each.recorded_tasks, each.matched, each.missed)
        rows.append([name, each.recording, each.recorded[:10], *(f"{n:,}" for n in counts)])
    return rows


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {"headings": _HEADINGS, "rows": _rows(summary), "limits": list(limits(evidence))}


def _counts(console: Console, summary: Summary) -> Parts:
    yield heading("Replayed from a recording")
    yield table([text.lstrip(">").lower() for text in _HEADINGS], _rows(summary), left=3)


SECTION = Section(
    applies=lambda summary: summary.replay is not None,
    template="sections/replay.html",
    page_values=_page_values,
    link=Link("replay", "Replay"),
    terminal=(_counts,),
)
