"""Each task that the page names: what was said, what came back, and a timeline of its calls."""

from typing import Any

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.examples.page import examples_of
from loadgen.report.examples.selection import tasks_on_page
from loadgen.report.sections.section import Link, Section


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    return {"examples": examples_of(evidence, tasks_on_page(evidence, summary))}


SECTION = Section(
    template="sections/examples.html",
    page_values=_page_values,
    link=Link("examples", "Examples"),
)
