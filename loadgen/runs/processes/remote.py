"""This machine's workers for a run elsewhere: finds the master, then keeps them until it ends."""

import errno
import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loadgen.errors import BadInput, Broken, Cancelled
from loadgen.launch_options import PARENT_PID
from loadgen.profile.models.dependencies import split_address
from loadgen.runs.processes.launch import locust_command, locust_environ
from loadgen.runs.processes.locustfile import require_loadable
from loadgen.watchdog import Watchdog, send_signal

_GREETING = b"\xff"  # how ZeroMQ, and so a Locust master, opens every connection
_ANSWER_S = 5.0
_ASK_EVERY_S = 2.0
_OUTLIVES_MASTER_S = 25.0  # an idle worker waits 20 s for its master before it quits by itself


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
    address = _await_master(host, port, wait_s)
    command += ["--master-host", address, "--master-port", str(port)]
    print(f"Working for {host}:{port} until its run ends.", flush=True)
    environ = locust_environ() | {PARENT_PID: str(os.getpid())}
    # Not Locust's --processes, whose parent passes no signal on: a container could not stop it.
    while len(workers) < processes and not stops:
        workers.append(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environ, start_new_session=True)
        )
    with Watchdog(*(-worker.pid for worker in workers)):
        ended = _await_workers(workers, address, port)
        for worker in workers:
            send_signal(-worker.pid, signal.SIGKILL)  # with whatever an agent has started
    codes = {worker.wait() for worker in workers}
    if not ended:
        raise Cancelled(
            "The master has gone, and a worker had to be killed: "
            "the agent's or the locustfile's code kept it busy."
        )
    if codes <= {0, BadInput.exit_code, Cancelled.exit_code}:
        return max(codes)
    if stops:
        return Cancelled.exit_code
    raise Broken("a worker failed or was killed; anything that it printed is above")


def _await_workers(workers: Sequence[subprocess.Popen[bytes]], address: str, port: int) -> bool:
    """Wait for the workers to end. Return False if one goes on long after the master has gone."""
    asked_s = answered_s = time.monotonic()
    while any(worker.poll() is None for worker in workers):
        time.sleep(0.1)
        if (now_s := time.monotonic()) - asked_s < _ASK_EVERY_S:
            continue
        asked_s = now_s
        with suppress(OSError):
            _master_address(address, port)
            answered_s = now_s
        if now_s - answered_s > _OUTLIVES_MASTER_S:
            return False
    return True


def _await_master(host: str, port: int, wait_s: float) -> str:
    """Wait for a master, and return the IP address that answered.

    Locust itself would retry in silence, whatever was listening there.
    """
    until_s, announced = time.monotonic() + wait_s, False
    while True:
        try:
            return _master_address(host, port)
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


def _master_address(host: str, port: int) -> str:
    """Return the IP address at which a master answers. Raises OSError if none does."""
    with socket.create_connection((host, port), _ANSWER_S) as probe:
        if probe.recv(1) != _GREETING:
            raise OSError(errno.EPROTO, "something else is listening there")
        return str(probe.getpeername()[0])
