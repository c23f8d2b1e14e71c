"""What the agent offered to each guarded dependency, and what the guards forwarded."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.guards.figures import GuardFigures
from loadgen.analysis.guards.settings import settings_words
from loadgen.analysis.summary import Summary
from loadgen.report.console import SHOWN, Parts, heading, line, table
from loadgen.report.sections.section import Link, Section

TITLE = "Guards"
COLUMNS = ["Offered", "Forwarded", "Refused", "Dropped", "Deduped", "p95 wait"]
_MOST_ROWS = 60


def cells(each: GuardFigures) -> list[str]:
    """The figures under `COLUMNS`."""
    counts = each.offered, each.forwarded, sum(each.refused.values()), each.dropped, each.deduped
    return [*(f"{count:,}" for count in counts), words.latency(each.wait_ms.p95)]


def rows(summary: Summary) -> list[list[str]]:
    """A row for each guarded dependency."""
    return [[name, *cells(each)] for name, each in (summary.guards or {}).items()]


def sentences(summary: Summary) -> Iterator[str]:
    """For each dependency whose guards acted, what that changed and what it cost."""
    for name, each in (summary.guards or {}).items():
        said = []
        if each.forwarded < each.offered:
            said.append(
                f"the agent offered {each.offered / each.calls:.2f} attempts a call, and "
                f"{each.forwarded / each.calls:.2f} were forwarded."
            )
        if refused := [f"`{key}` refused {n:,}" for key, n in each.refused.items() if n]:
            said.append(f"{words.joined(refused)}.")
        if each.refused_tasks:
            tasks = words.counted(each.refused_tasks, "task")
            said.append(f"{tasks} met a refusal, and {each.refused_tasks_failed:,} of them failed.")
        if each.cancelled:
            count = words.counted(each.cancelled, "forwarded attempt")
            said.append(f"`cancel` stopped {count} whose caller had left.")
        if said:
            yield f"At {name}, {' '.join(said)}"


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    by_stage = [
        [stage.name, name, settings_words(each.in_force[0]), *cells(each)]
        for stage in summary.stages
        for name, each in (stage.guards or {}).items()
        if each.offered
    ]
    in_force = {
        name: "; ".join(map(settings_words, each.in_force))
        for name, each in (summary.guards or {}).items()
    }
    return {
        "title": TITLE,
        "columns": [f">{column}" for column in COLUMNS],
        "rows": rows(summary),
        "in_force": in_force,
        "sentences": list(sentences(summary)),
        "by_stage": by_stage if len(by_stage) > len(in_force) else [],
        "most_rows": _MOST_ROWS,
    }


def _counts(console: Console, summary: Summary) -> Parts:
    yield heading(f"{TITLE} (attempts)")
    yield table(["", *(column.lower() for column in COLUMNS)], rows(summary))
    yield from map(line, list(sentences(summary))[:SHOWN])


SECTION = Section(
    applies=lambda summary: summary.guards is not None,
    template="sections/guards.html",
    page_values=_page_values,
    link=Link("guards", TITLE),
    terminal=(_counts,),
)
