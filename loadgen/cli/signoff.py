"""`loadgen signoff` and `loadgen remedy`, which plan their own stages."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loadgen.cli import shared
from loadgen.errors import BadInput

if TYPE_CHECKING:
    from loadgen.profile.load import Loaded
    from loadgen.runs.signoff.forecast import ForecastRow
    from loadgen.runs.signoff.plan import Plan
    from loadgen.runs.supervise import Ran


def signoff(
    profile: shared.ProfilePath,
    out: shared.Out = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the stages, time and spend; send nothing.")
    ] = False,
    earlier: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="For --plan: a run or a recording to measure a task in."
        ),
    ] = None,
    processes: shared.Processes = 1,
    workers: shared.Workers = 0,
    bind: shared.Bind = None,
    locustfile: shared.Locustfile = None,
    metrics: shared.Metrics = None,
    fail_fast: shared.FailFastFlag = False,
) -> None:
    """Plan and run the pre-release programme, from unloaded tasks to a capacity search."""
    from loadgen.profile.load import load_file
    from loadgen.runs.signoff.forecast import forecast
    from loadgen.runs.signoff.plan import Plan
    from loadgen.runs.signoff.programme import SignOff, require_rows
    from loadgen.runs.supervise import Options
    from loadgen.workload.rows import data_files

    if earlier and not plan:
        raise BadInput("--from goes with --plan; a sign-off measures its own tasks")
    loaded = load_file(profile)
    if loaded.profile.signoff is None:
        raise loaded.document.error((), 'missing key "signoff"; add one like {rate: 2}')
    if locustfile is None:
        loaded.required_tasks()
    planned = Plan(loaded.profile, loaded.profile.signoff, data_files(loaded), fail_fast)
    if plan:
        _print_plan(loaded, planned, earlier)
        return
    require_rows(loaded, planned)
    if locustfile is None:
        _warn(loaded, forecast(planned).unsettled)
    swarm = shared.swarm_of(locustfile, processes, workers, bind)
    parts = [part for part in planned.foreseen() if part.purpose != "early"]
    stages = [(part.purpose, stage) for part in parts for stage in part.stages]
    options = Options("signoff", out, swarm, metrics, fail_fast=fail_fast, planned=stages)
    shared.report_and_exit(
        shared.run_with_progress(loaded, lambda session: SignOff(session, planned).run(), options)
    )


def remedy(
    profile: shared.ProfilePath,
    out: shared.Out = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print what it would send; send nothing.")
    ] = False,
) -> None:
    """Run a profile, rerun what failed under guards, and confirm the guards that cure it."""
    from loadgen.profile.load import load_file

    ran = run_remedy(load_file(profile), out, plan_only=plan)
    if ran:
        shared.report_and_exit(ran)


def run_remedy(
    loaded: "Loaded", out: Path | None, quiet_s: float | None = None, plan_only: bool = False
) -> "Ran | None":
    """Print the plan of a search for a remedy, and then run it."""
    from loadgen.report.console import bullets, heading, new_console, table
    from loadgen.report.progress import ProgressDisplay
    from loadgen.runs import folder, supervise
    from loadgen.runs.remedy import plan
    from loadgen.runs.remedy.first_run import first_run
    from loadgen.runs.remedy.programme import RemedyProgramme

    first, mask, console = first_run(loaded), loaded.secrets.mask, new_console()
    if not plan_only:
        folder.choose(out, loaded.name)  # refuses a used folder before anything is printed
    steps = enumerate(plan.steps(loaded.profile, first.stages), 1)
    console.print(heading(f"The search for a remedy for {loaded.name}"))
    console.print(table(["", ""], ((f"{number}.", mask(step)) for number, step in steps), left=2))
    if notices := [mask(text) for text in plan.notices(loaded.profile, first.stages)]:
        console.print()
        console.print(bullets(notices, len(notices)))
    console.print()
    if plan_only:
        return None
    with ProgressDisplay(console) as progress:
        return supervise.run(
            loaded,
            lambda session: RemedyProgramme(
                session, first.programme, progress.narrate, quiet_s
            ).run(),
            supervise.Options(first.command, out, quiet_s=quiet_s),
            progress,
        )


def _print_plan(loaded: "Loaded", plan: "Plan", earlier: Path | None) -> None:
    from loadgen.analysis import words
    from loadgen.report.console import bullets, heading, new_console, table
    from loadgen.runs.signoff.forecast import forecast
    from loadgen.runs.signoff.measured import find_measured, measure

    found = forecast(plan, measure(loaded, earlier) if earlier else find_measured(loaded))
    mask, console = loaded.secrets.mask, new_console()
    stages = (
        (
            mask(row.stage),
            row.load,
            "-" if row.lasts_s is None else words.duration(row.lasts_s),
            _tasks(row),
            "-" if row.spend is None else _bounded(row, words.number(row.spend)),
        )
        for row in found.rows + found.search
    )
    console.print(heading(f"The sign-off of {loaded.name}"))
    time = "least time" if found.least_times else "time"
    console.print(table(["stage", "load", time, "tasks", "spend"], stages))
    console.print()
    console.print(bullets([mask(sentence) for sentence in found.totals], len(found.totals)))
    if found.needs:
        needs = (
            (
                mask(row.objective),
                row.stage,
                f"{row.needs:,}" if row.needs else "-",
                _tasks(row.planned) if row.planned else "0",
            )
            for row in found.needs
        )
        console.print(heading("The tasks that a flawless agent needs"))
        console.print(table(["objective", "in", "needs", "planned"], needs, left=2))
    _warn(loaded, found.unsettled)


def _tasks(row: "ForecastRow") -> str:
    return "-" if row.tasks is None else _bounded(row, f"{row.tasks:,.0f}")


def _bounded(row: "ForecastRow", figure: str) -> str:
    return f"{row.bound} {figure}" if row.bound else figure


def _warn(loaded: "Loaded", unsettled: list[str]) -> None:
    from loadgen.report.console import bullets, heading, new_console

    if unsettled:
        console = new_console()
        console.print(heading("This plan cannot settle every objective"))
        console.print(bullets([loaded.secrets.mask(text) for text in unsettled], len(unsettled)))
