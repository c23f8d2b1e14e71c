"""`loadgen init`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from loadgen.errors import BadInput


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path(),
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Write agent.yaml for the agent at this URL."),
    ] = None,
    curl: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="The same, from a curl command; - reads it from stdin."
        ),
    ] = None,
) -> None:
    """Write starter files, or a profile for your own agent. A file that exists is left alone."""
    if url is not None and curl is not None:
        raise BadInput("--url and --curl each name the agent; give only one")
    if url is None and curl is None:
        _write_shipped(folder)
    else:
        _write_for_server(folder / "agent.yaml", url, curl)


def _write_for_server(path: Path, url: str | None, curl: str | None) -> None:
    from loadgen.discovery.curl import Example, read_curl
    from loadgen.discovery.starter import write_starter
    from loadgen.report.text import printable

    def say(text: str) -> None:
        print(printable(text), flush=True)

    if curl == "-" and sys.stdin.isatty():
        say("Paste the curl command, then press Enter and Ctrl-D.")
    example = (
        Example(url)
        if url is not None
        else read_curl(sys.stdin.read() if curl == "-" else str(curl))
    )
    to_export = write_starter(example, path, os.environ, say)
    if to_export:
        print("\nThese credentials were kept out of it; read it for any others. Export them first:")
    for name, what in to_export.items():
        say(f"  export {name}=...   # {what}")
    quoted = shlex.quote(str(path))
    print("\nPut a task of your own in it, and then:")
    say(f"  loadgen check {quoted}   # one task, with every word shown")
    say(f"  loadgen run {quoted}     # 100 tasks, 4 at a time, and a verdict")


def _write_shipped(folder: Path) -> None:
    from loadgen.runs.shipped import shipped

    for kind in ("profiles", "locustfiles", "examples"):
        for source in sorted(path for path in shipped(kind).iterdir() if path.is_file()):
            path = folder / kind / source.name
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                kept = path.exists()
                if not kept:
                    path.write_bytes(source.read_bytes())
            except OSError as error:
                raise BadInput(
                    f"{path}: cannot be written ({error.strerror}); choose another DIR"
                ) from None
            print(f"{'kept ' if kept else 'wrote'} {path}")
    smoke = folder / "profiles" / "smoke.yaml"
    print(f"\nTry them: start `loadgen sandbox`, then run `loadgen check {smoke}`.")
    print("For your own agent, change `target` and `tasks` in that file.")
