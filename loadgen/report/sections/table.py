"""The table of report sections, in the order in which the page and the terminal show them."""

from loadgen.analysis.summary import Summary
from loadgen.report.sections import (
    baseline,
    capacity,
    examples,
    failures,
    long_horizon,
    method,
    reliability,
    verdict,
)
from loadgen.report.sections.section import Section

SECTIONS = [
    verdict.SECTION,
    baseline.SECTION,
    reliability.SECTION,
    long_horizon.SECTION,
    capacity.SECTION,
    failures.SECTION,
    method.SECTION,
    examples.SECTION,
]


def sections_of(summary: Summary) -> list[Section]:
    """The sections that apply to this run."""
    return [section for section in SECTIONS if section.applies(summary)]
