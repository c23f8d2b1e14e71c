"""`loadgen import`."""

from pathlib import Path
from typing import Annotated

import typer


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="OTLP, Tempo, Jaeger or Phoenix traces; ShareGPT; BFCL."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The profile; one under profiles/ if not.")
    ] = None,
    answers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="BFCL's answers, if they are not beside it.")
    ] = None,
) -> None:
    """Turn traces, conversations or a benchmark's tasks into a profile."""
    from loadgen.importers.detect import draft_from
    from loadgen.report.text import printable

    draft = draft_from(file, out or Path("profiles", f"{file.stem}.yaml"), answers)
    lines = [*draft.found, *(f"wrote {path}" for path in draft.write())]
    lines += [f"Warning: {warning}" for warning in draft.warnings]
    lines.append(f"Point its `target` at your own, then run `loadgen check {draft.path}`.")
    print("\n".join(map(printable, lines)))
