"""What long tasks showed: probe scores, where success starts to fall, and error cascades."""

from typing import Any

from rich.console import Console

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.horizon_figures import has_findings
from loadgen.analysis.summary import Summary
from loadgen.report import horizon
from loadgen.report.charts.horizon import horizon_charts
from loadgen.report.console import (
    Parts,
    heading,
    line,
    table,
)
from loadgen.report.sections.section import Link, Section


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {"horizon": horizon, "horizon_charts": horizon_charts(evidence, summary)}


def _findings(console: Console, summary: Summary) -> Parts:
    rows, sentences = horizon.figure_rows(summary), list(horizon.sentences(summary))
    if summary.probes:
        yield heading("Probes")
        header = ("", "tasks", "score", "95% interval", "control", "knee")
        yield table(header, horizon.probe_rows(summary))
    if rows:
        yield heading("Long horizon (with 95% intervals)")
        yield table([""] * 3, rows)
    elif sentences and not summary.probes:
        yield heading("Long horizon")
    yield from map(line, sentences)


SECTION = Section(
    applies=has_findings,
    template="sections/long_horizon.html",
    page_values=_page_values,
    link=Link("horizon", "Long horizon"),
    terminal_detail=(_findings,),
)
