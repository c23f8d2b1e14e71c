"""`loadgen worker`."""

from typing import Annotated

import typer

from loadgen.cli import shared


def worker(
    master: Annotated[
        str,
        typer.Option(metavar="ADDRESS", callback=shared.address, help="The run's --bind address."),
    ] = "127.0.0.1:5557",
    processes: Annotated[
        int, typer.Option(metavar="N", min=1, max=1024, help="Workers to start, a core each.")
    ] = 1,
    locustfile: shared.Locustfile = None,
) -> None:
    """Send load for a run on another machine. Secrets come from this environment."""
    import os

    from loadgen.profile.dependencies import split_address
    from loadgen.runs.children import locust_command, locust_environ

    host, port = split_address(master)
    command = [*locust_command(locustfile), "--worker", "--loglevel", "WARNING"]
    command += ["--master-host", host, "--master-port", str(port)]
    command += ["--processes", str(processes)] if processes > 1 else []
    print(f"Working for {host}:{port} until its run ends.", flush=True)
    os.execve(command[0], command, locust_environ())
