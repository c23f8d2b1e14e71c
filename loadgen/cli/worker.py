"""`loadgen worker`."""

from typing import Annotated

import typer

from loadgen.cli import shared


def worker(
    master: Annotated[
        str,
        typer.Option(metavar="ADDRESS", callback=shared.address, help="The run's --bind address."),
    ] = "127.0.0.1:5557",
    processes: Annotated[
        int, typer.Option(metavar="N", min=1, max=1024, help="Workers to start, a core each.")
    ] = 1,
    locustfile: shared.Locustfile = None,
    wait: Annotated[
        int, typer.Option(metavar="SECONDS", min=0, help="How long to wait for the master.")
    ] = 300,
) -> None:
    """Send load for a run on another machine. Secrets come from this environment."""
    from loadgen.runs.processes.remote import work_for

    raise typer.Exit(work_for(master, processes, locustfile, wait))
