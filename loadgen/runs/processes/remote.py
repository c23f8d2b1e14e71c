"""This machine's workers for a run elsewhere: finds the master, then keeps them until it ends."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from loadgen.errors import BadInput, Broken, Cancelled
from loadgen.launch_options import PARENT_PID
from loadgen.profile.models.dependencies import split_address
from loadgen.runs.processes.launch import locust_command, locust_environ
from loadgen.runs.processes.locustfile import require_loadable

_GREETING = b"\xff"  # how ZeroMQ, and so a Locust master, opens every connection
_ANSWER_S = 5.0


def work_for(master: str, processes: int, locustfile: Path | None, wait_s: float) -> int:
    """Run workers for a master until its run ends. Return the worst of their exit codes."""
    host, port = split_address(master)
    command = [*locust_command(locustfile), "--worker", "--loglevel", "ERROR"]
    workers: list[subprocess.Popen[bytes]] = []
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        if not workers:
            raise Cancelled("stopped before any load was sent")
        for worker in workers:
            worker.send_signal(signal.SIGKILL if stops else signal.SIGTERM)
        stops.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    require_loadable(locustfile)
    command += ["--master-host", _await_master(host, port, wait_s), "--master-port", str(port)]
    print(f"Working for {host}:{port} until its run ends.", flush=True)
    environ = locust_environ() | {PARENT_PID: str(os.getpid())}
    # Not Locust's --processes, whose parent passes no signal on: a container could not stop it.
    while len(workers) < processes and not stops:
        workers.append(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environ, start_new_session=True)
        )
    codes = {worker.wait() for worker in workers}
    if codes <= {0, BadInput.exit_code, Cancelled.exit_code}:
        return max(codes)
    if stops:
        return Cancelled.exit_code
    raise Broken("a worker failed or was killed; anything that it printed is above")


def _await_master(host: str, port: int, wait_s: float) -> str:
    """Wait for a master, and return the IP address that answered.

    Locust itself would retry in silence, whatever was listening there.
    """
    until_s, announced = time.monotonic() + wait_s, False
    while True:
        try:
            with socket.create_connection((host, port), _ANSWER_S) as probe:
                if probe.recv(1) == _GREETING:
                    return str(probe.getpeername()[0])
            why = "something else is listening there"
        except OSError as error:
            why = error.strerror or "nothing there answers as one"
        if time.monotonic() >= until_s:
            raise BadInput(
                f"found no master at {host}:{port} ({why}); give --master the --bind address of "
                "a `loadgen run --workers N`"
            )
        if not announced:
            print(f"Waiting up to {wait_s:g} s for a master at {host}:{port} ({why}).", flush=True)
            announced = True
        time.sleep(0.5)
