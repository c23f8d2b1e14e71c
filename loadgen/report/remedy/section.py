"""The remedy's section of the page and the terminal."""

from typing import Any

from markupsafe import escape
from rich.console import Console
from rich.text import Text

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.console import STYLES, Cell, Parts, Verbatim, bullets, heading, line, table
from loadgen.report.remedy.content import (
    CHANGES_TITLE,
    FAILURE_HEADINGS,
    TITLE,
    agent_changes,
    config_files,
    confirmed_remedy,
    failure_rows,
    figure_rows,
    other_rows,
    profile_yaml,
    remedy_sentences,
    search_sentences,
    shipping_sentences,
)
from loadgen.report.sections.section import Link, Section
from loadgen.report.text import printable

# The verdict whose look each result takes.
_TONES = {"cured": "pass", "left": "fail", "new": "fail", "unproven": "inconclusive"}


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    assert summary.remedy_search
    remedy = confirmed_remedy(summary)
    values: dict[str, Any] = {
        "remedy": remedy,
        "others": other_rows(summary),
        "about_search": search_sentences(summary, summary.remedy_search),
    }
    if remedy:
        # As markup, these keep their line breaks and their length.
        configs = [config for each in remedy.shipping for config in each.configs]
        paths = [path for path, _ in config_files(summary)]
        values |= {
            "yaml": escape(profile_yaml(remedy.guards)),
            "failure_headings": FAILURE_HEADINGS,
            "failures": failure_rows(remedy),
            "figures": figure_rows(remedy),
            "tones": _TONES,
            "sentences": remedy_sentences(remedy),
            "shipping": shipping_sentences(summary, remedy),
            "changes": agent_changes(remedy),
            "configs": [(p, escape(c.text)) for p, c in zip(paths, configs, strict=True)],
        }
    return values


def _remedy(console: Console, summary: Summary) -> Parts:
    assert summary.remedy_search
    remedy = confirmed_remedy(summary)
    yield heading(TITLE)
    yield line(summary.remedy_search.finding, f"bold {STYLES['pass']}" if remedy else "bold")
    if remedy:
        yield Verbatim(f"\n{profile_yaml(remedy.guards)}\n")
        rows: list[list[Cell]] = [
            [*cells, Text(result, f"bold {STYLES[_TONES[result]]}")]
            for *cells, result in failure_rows(remedy)
        ]
        yield table(
            ["", "without guards", "with guards", ""], [*rows, *figure_rows(remedy)], left=4
        )
        yield Text()
        yield bullets(remedy_sentences(remedy))
    search = summary.remedy_search
    if obstacles := [*search.stopped, *search.beyond_guards]:
        yield bullets(obstacles, len(obstacles))
    if others := other_rows(summary):
        yield heading("Tried and not confirmed")
        texts = (Text("\n".join(map(printable, row))) for row in others)
        yield table(["", ""], (["-", text] for text in texts), left=2)


def _shipping(console: Console, summary: Summary) -> Parts:
    assert summary.remedy_search
    lists = {}
    if remedy := confirmed_remedy(summary):
        lists["How to ship the guards"] = shipping_sentences(summary, remedy)
        lists[CHANGES_TITLE] = agent_changes(remedy)
    lists["The search"] = search_sentences(summary, summary.remedy_search)
    for title, items in lists.items():
        if items:
            yield heading(title)
            yield bullets(items, len(items))


SECTION = Section(
    applies=lambda summary: summary.remedy_search is not None,
    template="sections/remedy.html",
    page_values=_page_values,
    link=Link("remedy", TITLE),
    terminal=(_remedy, _shipping),
)
