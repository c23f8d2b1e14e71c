"""The table of report sections, in the order in which the page and the terminal show them."""

from loadgen.analysis.summary import Summary
from loadgen.report.remedy import section as remedy
from loadgen.report.sections import (
    audit,
    baseline,
    capacity,
    examples,
    failures,
    guards,
    long_horizon,
    method,
    reliability,
    replay,
    timing,
    verdict,
)
from loadgen.report.sections.section import Section

SECTIONS = [
    verdict.SECTION,
    remedy.SECTION,
    audit.SECTION,
    guards.SECTION,
    replay.SECTION,
    baseline.SECTION,
    reliability.SECTION,
    timing.SECTION,
    long_horizon.SECTION,
    capacity.SECTION,
    failures.SECTION,
    method.SECTION,
    examples.SECTION,
]
# An audit has only these, as the others speak of load.
_IN_AN_AUDIT = [verdict.SECTION, audit.SECTION, capacity.SECTION, method.SECTION, examples.SECTION]


def sections_of(summary: Summary) -> list[Section]:
    """The sections that apply to this run."""
    sections = SECTIONS if summary.audit is None else _IN_AN_AUDIT
    return [section for section in sections if section.applies(summary)]
