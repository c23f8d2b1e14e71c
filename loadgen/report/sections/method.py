"""How far the figures can be trusted: warnings, what was not tested, and how the run was made."""

from rich.console import Console

from loadgen.analysis.summary import Summary
from loadgen.report.console import Parts, bullets, heading
from loadgen.report.sections.section import Link, Section


def _caveats(console: Console, summary: Summary) -> Parts:
    if summary.warnings:
        yield heading("Warnings")
        yield bullets(summary.warnings, most=10)
    if summary.not_tested:
        yield heading("Not tested")
        yield bullets(summary.not_tested, most=10)


SECTION = Section(
    template="sections/method.html",
    link=Link("method", "Method"),
    terminal_detail=(_caveats,),
)
