"""`loadgen watch`."""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import shared
from loadgen.errors import BadInput, Broken


def watch(
    profile: shared.ProfilePath,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The history's folder; results/watch-NAME if not."),
    ] = None,
    every: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Check this often, such as 15m; once if not."),
    ] = None,
    times: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="With --every, end after this many.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Pin this run folder as the baseline.")
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="LOADGEN_WEBHOOK",
            help="POST here when drift begins; LOADGEN_WEBHOOK if not.",
        ),
    ] = None,
) -> None:
    """Repeat a small run, and flag drift from a baseline."""
    from loadgen.analysis.drift.checks import EXIT_CODES
    from loadgen.profile.load import load_file
    from loadgen.report.console import line, new_console
    from loadgen.report.drift import print_trend, write_trend
    from loadgen.report.text import printable
    from loadgen.runs import programmes
    from loadgen.runs.watch import history
    from loadgen.runs.watch import webhook as watch_webhook
    from loadgen.runs.watch.watcher import Watch, default_folder

    if times and every is None:
        raise BadInput("--times goes with --every; add one like --every 15m")
    every_s = 0.0 if every is None else _interval_s(every)
    if webhook:
        watch_webhook.require_url(webhook)
    loaded = load_file(profile)
    programmes.require_stages(loaded)
    folder, console, code = out or default_folder(loaded.name), new_console(), 0
    with history.opened(folder) as past:
        if past.damaged:
            damage = f"{past.damaged} line(s) of {past.path} are damaged and were left out."
            console.print(printable(damage), soft_wrap=True)
        watching = Watch(loaded, past, baseline)
        for check, ran in watching.checks(shared.run_with_progress, every_s, times if every else 1):
            print_trend(console, past.trend, ran.summary)
            if webhook and (told := watching.notify(webhook)):
                console.print(line(told, "bold"))
            page = folder / "trend.html"
            unwritten = ran.unwritten + write_trend(page, past.trend, ran.summary)
            console.print()
            for text in unwritten or [f"Report: {ran.folder.html}", f"Trend: {page}"]:
                console.print(printable(text), soft_wrap=True)
            code = EXIT_CODES[check.state] or (Broken.exit_code if unwritten else 0)
    raise typer.Exit(code)


def _interval_s(every: str) -> float:
    from loadgen.profile.models.values import seconds

    try:
        every_s = seconds(every)
    except ValueError:
        every_s = 0
    if not every_s:
        raise BadInput(f'--every: "{every}" is not an interval; write it like 30s, 15m or 1h')
    return every_s
