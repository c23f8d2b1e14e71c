"""`loadgen run`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from loadgen import garbage
from loadgen.cli import shared
from loadgen.errors import BadInput


def run(
    profile: shared.ProfilePath,
    out: shared.Out = None,
    processes: shared.Processes = 1,
    workers: shared.Workers = 0,
    bind: shared.Bind = None,
    locustfile: shared.Locustfile = None,
    metrics: shared.Metrics = None,
    fail_fast: shared.FailFastFlag = False,
    web: Annotated[bool, typer.Option("--web", help="Start and steer it in the web UI.")] = False,
    web_bind: Annotated[
        str,
        typer.Option(metavar="ADDRESS", callback=shared.address, help="Where the web UI listens."),
    ] = shared.WEB_ADDRESS,
) -> None:
    """Run a profile's stages, and report."""
    from loadgen.runs.processes.launch import ahead

    if fail_fast and web:
        raise BadInput("--fail-fast does not go with --web, where you stop the run; remove one")
    asked = shared.swarm_of(locustfile, processes, workers, bind)
    with nullcontext(asked) if web else ahead(asked) as swarm:
        with garbage.importing():
            from loadgen.profile.load import load_file
            from loadgen.runs import programmes
            from loadgen.runs.supervise import Options

        loaded = load_file(profile)
        planned = [(None, stage) for stage in loaded.profile.stages]
        options = Options("run", out, swarm, metrics, fail_fast=fail_fast, planned=planned)
        if locustfile is None:
            loaded.required_tasks()
        if web:
            from loadgen.runs.processes.web import become_web_ui

            become_web_ui(profile, options, web_bind)
        programmes.require_stages(loaded)
        shared.report_and_exit(shared.run_with_progress(loaded, programmes.stages, options))


def supervise_locust(
    profile: shared.ProfilePath,
    fd: Annotated[int, typer.Option()],
    out: shared.Out = None,
    metrics: shared.Metrics = None,
    by_hand: bool = False,
    limit: float | None = None,
) -> None:
    """Supervise one run for a Locust that is already up. Not for use by hand."""
    import socket

    from loadgen.profile.load import load_file
    from loadgen.runs import programmes
    from loadgen.runs.processes.launch import Swarm
    from loadgen.runs.supervise import Options, Programme

    loaded = load_file(profile)
    if not by_hand:
        programmes.require_stages(loaded)
    options = Options("run", out, Swarm(link=socket.socket(fileno=fd)), metrics)
    programme: Programme = programmes.by_hand if by_hand else programmes.stages
    if limit:
        programme = programmes.limited(programme, limit)
    shared.report_and_exit(shared.run_with_progress(loaded, programme, options))
