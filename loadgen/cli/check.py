"""`loadgen check`."""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import shared

_SIGNOFF_ONLY = (
    "It has no `stages`, so it can only be audited or signed off. `loadgen run` needs `stages`."
)
_AUDIT_ONLY = (
    "It has no `stages` and no `signoff`, so it can only be audited. `loadgen run` needs "
    "`stages`, and `loadgen signoff` needs `signoff`."
)


def check(
    profile: shared.ProfilePath,
    locustfile: shared.Locustfile = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Only validate; send nothing.")
    ] = False,
) -> None:
    """Validate a profile, run each task once, and show every turn, call and check."""
    import tempfile

    from loadgen.cassettes.sources import recordings_of
    from loadgen.profile.load import load_file
    from loadgen.report.console import new_console
    from loadgen.report.text import printable
    from loadgen.runs import programmes
    from loadgen.runs.audit.plan import audited_dependencies
    from loadgen.runs.claim import read_claim
    from loadgen.runs.processes.launch import Swarm
    from loadgen.runs.supervise import Options
    from loadgen.workload.echo import echo_warnings

    loaded, console = load_file(profile), new_console()
    if locustfile is None:
        loaded.required_tasks()
    if not loaded.profile.signoff and not audited_dependencies(loaded.profile):
        programmes.require_stages(loaded)  # or else no command could use it
    warnings = list(loaded.source.warnings)
    read_claim(loaded, warnings.append)
    recordings_of(loaded)
    console.print(printable(f"{profile} is valid."), soft_wrap=True)
    if not loaded.profile.stages:
        console.print(_SIGNOFF_ONLY if loaded.profile.signoff else _AUDIT_ONLY, soft_wrap=True)
    if offline:
        if locustfile is None:
            warnings += echo_warnings(loaded, functions={})
        for warning in warnings:
            console.print(printable(loaded.secrets.mask(f"Warning: {warning}")), soft_wrap=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        options = Options("check", Path(folder), Swarm(locustfile), checking=True)
        evidence = shared.run_with_progress(loaded, programmes.each_task_once, options).evidence

    from loadgen.report.transcript import print_check

    raise typer.Exit(print_check(console, evidence))
