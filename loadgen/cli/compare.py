"""`loadgen compare`."""

import secrets
from datetime import UTC, datetime
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated

import typer

from loadgen.errors import BadInput
from loadgen.records import RunFolder

# Halfway to 5 points, so that no change and a loss of 5 are equally far from the line.
DEFAULT_MARGIN_POINTS = 2.5
_MAX_DIFFERENCES = 30  # listed in a refusal


def compare(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR DIR...", help="Run folders. The first is the reference."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="The page; a new one under results/ if not."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Compare runs whose tasks, load or faults differ.")
    ] = False,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit 1 on a regression, 3 if one cannot be ruled out.")
    ] = False,
    margin: Annotated[
        float,
        typer.Option(metavar="POINTS", help="The loss to tolerate, in percentage points."),
    ] = DEFAULT_MARGIN_POINTS,
) -> None:
    """Compare runs with a reference, like for like."""
    from loadgen.analysis.compare import comparison as analysis
    from loadgen.analysis.compare.compared_run import ComparedRun
    from loadgen.analysis.data.tables import read_run
    from loadgen.analysis.slo.verdict import EXIT_CODES
    from loadgen.report.compare.html import comparison_html
    from loadgen.report.compare.terminal import print_comparison
    from loadgen.report.console import new_console
    from loadgen.report.text import printable

    if not 2 <= len(folders) <= len(ascii_uppercase):
        raise BadInput(
            f"compare takes 2 to {len(ascii_uppercase)} run folders, the reference first"
        )
    if not 0.01 <= margin < 100:
        raise BadInput(f"--margin {margin:g}: give points from 0.01 to under 100, such as 2.5")
    page = _page(out)
    sides = [
        ComparedRun(letter, str(folder), read_run(RunFolder(folder)))
        for letter, folder in zip(ascii_uppercase, folders, strict=False)
    ]
    comparison = analysis.compare(sides, margin / 100, gate)
    if (found := comparison.differences) and not force:
        lines = ["These runs were given different work, so they were not compared."]
        lines += [f"  {side.letter}: {side.folder}" for side in sides]
        lines += [f"- {text}" for text in found[:_MAX_DIFFERENCES]]
        if len(found) > _MAX_DIFFERENCES:
            lines.append(f"- and {len(found) - _MAX_DIFFERENCES} more")
        lines.append("Run them with the same tasks, load and faults, or add --force.")
        raise BadInput("\n".join(map(printable, lines)))
    _write(page, comparison_html(comparison))
    console = new_console()
    print_comparison(console, comparison)
    console.print(f"\nReport: {printable(page)}", soft_wrap=True)
    raise typer.Exit(EXIT_CODES[comparison.result] if gate else 0)


def _page(out: Path | None) -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    page = out or Path("results", f"{stamp}-compare-{secrets.token_hex(2)}.html")
    if page.suffix.lower() != ".html":
        raise BadInput(f"{page}: give --out a file whose name ends in .html")
    try:
        above = map(RunFolder, page.resolve().parents)
        run = next((f for f in above if f.info.exists() and f.tasks.exists()), None)
    except (OSError, RuntimeError) as error:  # a loop of links is the latter before Python 3.13
        raise BadInput(f"{page}: cannot be written ({error}); choose another --out") from None
    if run:
        raise BadInput(f"{page}: is inside the run folder {run.path}; choose another --out")
    return page


def _write(page: Path, html: str) -> None:
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise BadInput(
            f"{page}: cannot be written ({error.strerror}); choose another --out"
        ) from None
