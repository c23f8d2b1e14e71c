"""`loadgen audit`."""

from typing import TYPE_CHECKING, Annotated

import typer

from loadgen.cli import shared

if TYPE_CHECKING:
    from loadgen.profile.load import Loaded


def audit(
    profile: shared.ProfilePath,
    out: shared.Out = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print what it would send; send nothing.")
    ] = False,
) -> None:
    """Break each dependency for a few tasks, with no load, and report how the agent copes."""
    from loadgen.profile.load import load_file
    from loadgen.runs.audit import programme
    from loadgen.runs.audit.forecast import require_auditable
    from loadgen.runs.supervise import Options

    loaded = load_file(profile)
    require_auditable(loaded)
    _print_plan(loaded)
    if not plan:
        options = Options("audit", out)
        shared.report_and_exit(shared.run_with_progress(loaded, programme.audit, options))


def _print_plan(loaded: "Loaded") -> None:
    from loadgen.report.console import bullets, heading, new_console, table
    from loadgen.runs.audit.forecast import audit_notices, audit_steps

    steps, mask = audit_steps(loaded.profile), loaded.secrets.mask
    console = new_console()
    console.print(heading(f"The audit of {loaded.name}"))
    console.print(table(["", "tasks"], ((mask(step.what), str(step.tasks)) for step in steps)))
    console.print()
    console.print(bullets([mask(notice) for notice in audit_notices(loaded.profile, steps)]))
    console.print()
