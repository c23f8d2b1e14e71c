"""`loadgen signoff`."""

from typing import TYPE_CHECKING, Annotated

import typer

from loadgen.cli import shared

if TYPE_CHECKING:
    from loadgen.profile.load import Loaded
    from loadgen.runs.signoff.plan import Plan


def signoff(
    profile: shared.ProfilePath,
    out: shared.Out = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the stages, time and spend; send nothing.")
    ] = False,
    processes: shared.Processes = 1,
    workers: shared.Workers = 0,
    bind: shared.Bind = None,
    locustfile: shared.Locustfile = None,
    metrics: shared.Metrics = None,
    fail_fast: shared.FailFastFlag = False,
) -> None:
    """Plan and run the pre-release programme, from unloaded tasks to a capacity search."""
    from loadgen.profile.load import load_file
    from loadgen.runs.signoff.plan import Plan
    from loadgen.runs.signoff.programme import SignOff, require_rows
    from loadgen.runs.supervise import Options

    loaded = load_file(profile)
    if loaded.profile.signoff is None:
        raise loaded.document.error((), 'missing key "signoff"; add one like {rate: 40, stage: 5m}')
    if locustfile is None:
        loaded.required_tasks()
    planned = Plan(loaded.profile, loaded.profile.signoff)
    if plan:
        _print_plan(loaded, planned)
        return
    require_rows(loaded, planned)
    swarm = shared.swarm_of(locustfile, processes, workers, bind)
    stages = [(part.purpose, stage) for part in planned.foreseen() for stage in part.stages]
    options = Options("signoff", out, swarm, metrics, fail_fast=fail_fast, planned=stages)
    shared.report_and_exit(
        shared.run_with_progress(loaded, lambda session: SignOff(session, planned).run(), options)
    )


def _print_plan(loaded: "Loaded", plan: "Plan") -> None:
    from loadgen.analysis import words
    from loadgen.report.console import bullets, heading, new_console, table
    from loadgen.runs.signoff.forecast import forecast

    rows, totals = forecast(plan)
    cells = (
        (
            row.stage,
            row.load,
            words.duration(row.lasts_s),
            f"{row.tasks:,.0f}",
            words.number(row.spend),
        )
        for row in rows
    )
    console = new_console()
    console.print(heading(f"The sign-off of {loaded.name}"))
    console.print(table(["stage", "load", "time", "tasks", "spend"], cells))
    console.print()
    console.print(bullets([loaded.secrets.mask(sentence) for sentence in totals]))
