"""The command line: one thin module per command, which imports what it needs when it runs."""

import io
import os
import sys
from typing import Annotated, Any

import typer

from loadgen import garbage
from loadgen.cli import (
    audit,
    check,
    compare,
    demo,
    gateway,
    importing,
    init,
    report,
    run,
    sandbox,
    signoff,
    watch,
    worker,
)
from loadgen.errors import BadInput, Broken, Cancelled
from loadgen.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    init.init,
    check.check,
    audit.audit,
    run.run,
    signoff.signoff,
    signoff.remedy,
    gateway.record,
    report.report,
    report.show,
    compare.compare,
    watch.watch,
    worker.worker,
    gateway.gateway,
    sandbox.sandbox,
):
    app.command()(command)
app.command("import")(importing.import_)
app.command("attend", hidden=True)(run.supervise_locust)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"loadgen {__version__}")
        raise typer.Exit


@app.callback()
def _loadgen(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Load testing for AI agents: what share of tasks is done right and on time under load?

    Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 loadgen itself broke.
    """


class _QuietOutput(io.FileIO):
    """Standard output that ignores write errors.

    A closed pipe or terminal must neither end a run nor change its exit code.
    """

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def main() -> None:
    garbage.own_process()
    # numpy's thread pool would spin on the cores that the load needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    output = io.BufferedWriter(_QuietOutput(sys.stdout.fileno(), "w", closefd=False))
    sys.stdout = io.TextIOWrapper(
        output, sys.stdout.encoding, "backslashreplace", line_buffering=True
    )
    try:
        app(prog_name="loadgen")
    except (BadInput, Cancelled, Broken) as error:
        from loadgen.report.text import printable

        print("\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception:
        import traceback

        traceback.print_exc()
        print("loadgen itself broke; any records written so far are kept.", file=sys.stderr)
        sys.exit(Broken.exit_code)
