"""What one section of a run's report is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.console import Console

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.console import Parts

TerminalBlock = Callable[[Console, Summary], Parts]


class Link(NamedTuple):
    """An entry in the page's navigation bar."""

    anchor: str  # the id of an element in the section's template
    label: str


@dataclass(frozen=True, kw_only=True)
class Section:
    """One section of the report, for the HTML page, the terminal or both."""

    # Whether a run has this section. If not, it is left out of the page and the terminal.
    applies: Callable[[Summary], bool] = lambda summary: True
    # A file under templates/. It gets `summary`, `run`, `recommendation` and the page values.
    template: str | None = None
    page_values: Callable[[Evidence, Summary], dict[str, Any]] = lambda evidence, summary: {}
    link: Link | None = None
    # Printed in this order. A brief report, such as the demo's, leaves out the detail.
    terminal: tuple[TerminalBlock, ...] = ()
    terminal_detail: tuple[TerminalBlock, ...] = ()
