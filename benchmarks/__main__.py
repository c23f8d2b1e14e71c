"""Runs the benchmarks and prints their table. Exits 1 if a target is missed or goes unmeasured.

    python -m benchmarks [NAME ...]

Run it on a quiet machine. docs/reference/benchmarks.md has the methods and the figures.
"""

import argparse
import compileall
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.table import Table

import loadgen
from benchmarks import gateway, kinds, memory, report, short_run, startup, streaming, worker
from benchmarks.commands import Failed
from benchmarks.figure import Figure

_RESULTS = {True: "[green]met", False: "[red]MISSED", None: ""}
BENCHMARKS: dict[str, Callable[[], Iterator[Figure]]] = {
    "cpu": streaming.cpu,
    "kinds": kinds.measure,
    "gateway": gateway.measure,
    "ttft": streaming.ttft,
    "next-turn": streaming.next_turn,
    "conversations": worker.conversations,
    "arrivals": worker.arrivals,
    "depth": worker.depth,
    "memory": memory.measure,
    "report": report.measure,
    "startup": startup.measure,
    "short-run": short_run.measure,
}


def main() -> int:
    known = ", ".join(BENCHMARKS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {known}")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {known}")
    # As pip does for the peers; a checkout may never have been allowed to write bytecode.
    compileall.compile_dir(loadgen.__path__[0], quiet=1)
    figures: list[Figure] = []
    for name in filter(names.__contains__, BENCHMARKS):
        print(f"Measuring {name}...", file=sys.stderr)
        try:
            figures += BENCHMARKS[name]()
        except Failed as error:
            print(error, file=sys.stderr)
            figures.append(Figure(name, "not measured", met=False))
    table = Table("Figure", "Measured", "Target", "", box=None)
    for figure in figures:
        table.add_row(figure.name, figure.measured, figure.target, _RESULTS[figure.met])
    Console(width=150).print(table)
    return int(any(figure.met is False for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
