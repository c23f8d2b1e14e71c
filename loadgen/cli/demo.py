"""`loadgen demo`."""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import shared
from loadgen.cli.signoff import run_remedy
from loadgen.errors import Cancelled


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds a run folder for each candidate.")
    ] = None,
    remedy: Annotated[
        bool, typer.Option("--remedy", help="Find guards that cure the agent that fails.")
    ] = False,
) -> None:
    """Watch a benchmark score become a success rate under load, against a simulated agent."""
    if remedy:
        _remedy(out)
        return
    from loadgen.report.console import heading, line, new_console
    from loadgen.runs import folder, programmes
    from loadgen.runs.demo import CANDIDATES, QUIET_S, candidate
    from loadgen.runs.supervise import Options, Ran

    console, home = new_console(), folder.choose(out, "demo").path
    folders = {policy: folder.choose(home / policy, policy) for policy in CANDIDATES}
    console.print(
        "Two simulated agents share a model, their tools and a benchmark score of 91%.\n"
        "Like real agents, they never send the same request twice: prompts hold the\n"
        "time, and a retried refund is reworded. They differ in how they retry and when\n"
        "they stop. Each gets the same tasks: alone, at peak load, with flaky tools,\n"
        "and through a few seconds of a slow model."
    )
    runs: list[Ran] = []
    for policy, habit in CANDIDATES.items():
        console.print(heading(f"Candidate {len(runs) + 1}: {policy}"))
        console.print(line(f"It {habit}."))
        with candidate(policy) as loaded:
            options = Options("demo", folders[policy].path, quiet_s=QUIET_S)
            ran = shared.run_with_progress(loaded, programmes.stages, options)
        from loadgen.report.terminal import print_side_by_side, print_summary

        print_summary(console, ran.summary, brief=True)
        if ran.stopped:
            raise Cancelled(f"The demo was stopped; what ran is in {home}")
        runs.append(ran)
    print_side_by_side(console, [ran.summary for ran in runs])
    console.print(heading("Reports"))
    for ran in runs:
        console.print(f"  {ran.folder.html}", soft_wrap=True)
    console.print("\nFor your own agent, start with `loadgen init`.")


def _remedy(out: Path | None) -> None:
    from loadgen.report.console import new_console
    from loadgen.runs.demo import BLIND_QUIET_S, CANDIDATES, candidate

    console = new_console()
    console.print(f"A simulated agent {CANDIDATES['blind']}.")
    with candidate("blind", short=True) as loaded:
        ran = run_remedy(loaded, out, BLIND_QUIET_S)
    assert ran
    from loadgen.report.terminal import print_summary

    print_summary(console, ran.summary, brief=True)
    if ran.stopped:
        raise Cancelled(f"The demo was stopped; what ran is in {ran.folder.path}")
    console.print(f"\nReport: {ran.folder.html}", soft_wrap=True)
