"""A comparison in a terminal or a CI log: the conclusion first."""

from rich.console import Console
from rich.text import Text

from loadgen.analysis.compare.comparison import Comparison, Contrast
from loadgen.report.compare import tables
from loadgen.report.console import SHOWN, STYLES, Parts, bullets, heading, line, table

_PAGE = "the HTML report"


def print_comparison(console: Console, comparison: Comparison) -> None:
    for part in _conclusions(comparison):
        console.print(part)
    for contrast in comparison.contrasts:
        if len(comparison.contrasts) > 1:
            title = f" {contrast.after.letter} against {contrast.before.letter} "
            console.print(Text.assemble("\n", (title, "bold reverse")))
        for part in _detail(contrast):
            console.print(part)


def _conclusions(comparison: Comparison) -> Parts:
    if comparison.gated:
        style = f"bold reverse {STYLES[comparison.result]}"
        yield Text.assemble("\n", (f" {tables.GATE_WORDS[comparison.result]} ", style))
    if comparison.differences:
        yield Text("\nNOT LIKE FOR LIKE: these runs were given different work", "bold yellow")
        yield bullets(comparison.differences, rest_in=_PAGE)
    for contrast in comparison.contrasts:
        yield Text(f"\n{contrast.conclusion}", f"bold {STYLES[contrast.result]}")
        yield bullets(contrast.reasons, rest_in=_PAGE)
        if contrast.remarks:
            yield line("Also, though it decides nothing here:", "dim")
            yield bullets(contrast.remarks, rest_in=_PAGE)
    yield from _table(tables.runs_table(comparison))
    if simulated := tables.simulated_words(comparison):
        yield line(simulated, "bold")
    if comparison.ceiling:
        yield line(comparison.ceiling, "yellow")


def _table(shown: tables.TextTable) -> Parts:
    yield heading(shown.title)
    yield table(shown.header, shown.rows)


def _detail(contrast: Contrast) -> Parts:
    for title, lapses in contrast.worse_failures.items():
        yield heading(title)
        yield bullets(lapses, rest_in=_PAGE)
    yield from _table(tables.main_table(contrast))
    yield from _table(tables.harms_table(contrast))
    if (long := tables.horizon_table(contrast, points=False)).rows:
        yield from _table(long)
    for title, groups, total in tables.breakdowns(contrast, SHOWN):
        rows = [(group.name, *group.rows[0][1:]) for group in groups]
        some = f", the worst {SHOWN} of {total}" if total > SHOWN else ""
        yield from _table(
            tables.TextTable(f"{title}: success{some}", tables.header(contrast), rows)
        )
    if contrast.set_up_changes:
        yield heading("How the set-ups differ")
        yield bullets(contrast.set_up_changes, rest_in=_PAGE)
    yield heading("Method")
    yield bullets([contrast.basis, *contrast.caveats], 2 * SHOWN, _PAGE)
