"""The arguments that several commands take, and how a run ends on the command line."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from loadgen.errors import BadInput, Broken

if TYPE_CHECKING:
    from loadgen.profile.load import Loaded
    from loadgen.runs.processes.launch import Swarm
    from loadgen.runs.supervise import Options, Programme, Ran


WEB_ADDRESS = "127.0.0.1:8089"


def address(value: str | None) -> str | None:
    if value is not None and value != WEB_ADDRESS:  # or pydantic would load before Locust starts
        from loadgen.profile.models.dependencies import is_address

        if not is_address(value):
            raise typer.BadParameter("write it like 127.0.0.1:9100, or give a port alone")
    return value


ProfilePath = Annotated[Path, typer.Argument(metavar="PROFILE", help="A profile, in YAML.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The run folder; a new one under results/ if not."),
]
Locustfile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Run the Locust users in this file in place of the tasks."),
]
Processes = Annotated[
    int, typer.Option(metavar="N", min=0, max=1024, help="Workers on this machine, a core each.")
]
Workers = Annotated[
    int, typer.Option(metavar="N", min=0, help="Also wait for this many from `loadgen worker`.")
]
Bind = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", callback=address, help="Where those connect; 127.0.0.1:5557 if not."
    ),
]
Metrics = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", callback=address, help="Serve Prometheus metrics here."),
]
FailFastFlag = Annotated[
    bool, typer.Option("--fail-fast", help="Stop as soon as FAIL is certain, and report.")
]


def swarm_of(locustfile: Path | None, processes: int, workers: int, bind: str | None) -> "Swarm":
    from loadgen.runs.processes.launch import Swarm

    if not processes and not workers:
        raise BadInput("--processes 0 leaves nothing to send the load; add --workers N")
    return Swarm(locustfile, processes, workers, bind)


def run_with_progress(loaded: "Loaded", programme: "Programme", options: "Options") -> "Ran":
    """Runs a programme while showing its progress."""
    from loadgen.report.console import new_console
    from loadgen.report.progress import ProgressDisplay
    from loadgen.runs import supervise

    with ProgressDisplay(new_console()) as progress:
        return supervise.run(loaded, programme, options, progress)


def report_and_exit(ran: "Ran") -> NoReturn:
    """Prints the report, and exits with the verdict's code."""
    from loadgen.report.console import new_console
    from loadgen.report.terminal import print_summary
    from loadgen.report.text import printable

    console = new_console()
    print_summary(console, ran.summary)
    console.print()
    for text in ran.unwritten or [f"Report: {ran.folder.html}"]:
        console.print(printable(text), soft_wrap=True)
    # A pass that left no evidence is no pass.
    lost = ran.unwritten and not ran.summary.exit_code
    raise typer.Exit(Broken.exit_code if lost else ran.summary.exit_code)
