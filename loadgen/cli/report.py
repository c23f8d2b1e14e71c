"""`loadgen report` and `loadgen show`."""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import shared
from loadgen.errors import BadInput

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]


def report(folder: Folder) -> None:
    """Rebuild every report from a run's records."""
    from loadgen.records import RunFolder
    from loadgen.runs.supervise import report_on

    shared.report_and_exit(report_on(RunFolder(folder)))


def show(
    folder: Folder,
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's id, or one of its marks.")],
) -> None:
    """Show one task's turns, calls, faults, cited sources and checks."""
    from loadgen.analysis.data.tables import read_run
    from loadgen.analysis.evidence import Evidence
    from loadgen.records import RunFolder
    from loadgen.report.console import new_console
    from loadgen.report.transcript import print_task
    from loadgen.workload.marks import Marks

    run = read_run(RunFolder(folder))
    owners = Marks(run.info.key).owners(task.encode(errors="replace"))
    if not owners or not (run.tasks["id"] == owners[0].id).any():
        raise BadInput(f'{folder}: has no task "{task}"; copy an id from its report or tasks.csv')
    print_task(new_console(), Evidence(run), owners[0].id)
