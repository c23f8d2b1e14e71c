"""How far the figures can be trusted: warnings, what was not tested, and how the run was made."""

from typing import Any

from rich.console import Console

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.console import Parts, bullets, heading
from loadgen.report.sections.section import Link, Section

_MOST_STAGES = 50


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    """The table of loadgen's own delay, with only the columns that were measured."""
    stages = [stage for stage in summary.stages if stage.purpose != "settle"][:_MOST_STAGES]
    delays = [stage.loadgen_delay_ms for stage in stages]
    columns = {
        "Latency, generator": [each.latency.generator for each in delays],
        "Latency, gateway": [each.latency.gateway for each in delays],
        "TTFT, generator": [each.ttft.generator for each in delays],
        "TTFT, gateway": [each.ttft.gateway for each in delays],
    }
    columns = {name: own for name, own in columns.items() if own.count(None) < len(own)}
    rows = [
        (stage.name, [words.latency(own[place]) for own in columns.values()])
        for place, stage in enumerate(stages)
    ]
    return {"delay_headings": [f">{name}" for name in columns], "delay_rows": rows}


def _caveats(console: Console, summary: Summary) -> Parts:
    if summary.warnings:
        yield heading("Warnings")
        yield bullets(summary.warnings, most=10, rest_in="report.html")
    if summary.not_tested:
        yield heading("Not tested")
        yield bullets(summary.not_tested, most=10, rest_in="report.html")


SECTION = Section(
    template="sections/method.html",
    page_values=_page_values,
    link=Link("method", "Method"),
    terminal_detail=(_caveats,),
)
