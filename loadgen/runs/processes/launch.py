"""Starts Locust and other children. It imports little, so that they can start before we have."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from loadgen.errors import BadInput, Cancelled
from loadgen.launch_options import CHILD_FLAG, CONTROL_FD, HELD_BACK, WORKERS
from loadgen.runs.shipped import default_locustfile
from loadgen.watchdog import Watchdog, send_signal

_TAIL_CHARS = 2000  # characters of a failed child's output


class Launched:
    """A child process, which has the second socket of `pair`."""

    def __init__(
        self, command: Sequence[str], environ: Mapping[str, str], pair: tuple[socket.socket, ...]
    ) -> None:
        self.link, theirs = pair
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # In its own session: Ctrl-C is for the supervisor, which decides how the run ends.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env=environ,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._watchdog = Watchdog(-self.process.pid)

    @property
    def closed(self) -> bool:
        return self._output.closed

    def output_tail(self) -> str:
        self._output.seek(0)
        return self._output.read().decode(errors="replace")[-_TAIL_CHARS:].strip()

    def kill(self) -> None:
        send_signal(-self.process.pid, signal.SIGKILL)  # the group has its forked workers too

    def close(self) -> None:
        if not self.closed:
            self.kill()
            self._watchdog.close()
            self.process.wait()
            self.link.close()
            self._output.close()


@dataclass(frozen=True)
class Swarm:
    """How the load is generated."""

    locustfile: Path | None = None
    processes: int = 1
    remote_workers: int = 0
    bind: str | None = None  # where remote workers connect
    link: socket.socket | None = None  # to a Locust that is already running, and started us
    launched: Launched | None = None  # one that was started ahead of the run
    interrupted: Event = field(default_factory=Event)  # by Ctrl-C, while that one was starting

    @property
    def address(self) -> tuple[str, int]:
        """Where the master listens; port 0 is any."""
        from loadgen.profile.models.dependencies import split_address

        return split_address(self.bind or ("5557" if self.remote_workers else "0"))


def locust_command(locustfile: Path | None) -> list[str]:
    if locustfile and not locustfile.is_file():
        raise BadInput(f"{locustfile}: no such locustfile; check the path")
    path = locustfile or default_locustfile()
    return [
        sys.executable,
        "-P",
        "-m",
        "loadgen.runs.processes.locust_main",
        "-f",
        str(path.resolve()),
    ]


def locust_environ() -> dict[str, str]:
    """Return this process's environment with the LOCUST_ options, another run's, held back."""
    return {
        HELD_BACK + name if name.startswith("LOCUST_") else name: value
        for name, value in os.environ.items()
    }


def worker_options(swarm: Swarm) -> tuple[list[str], dict[str, str]]:
    """Return Locust's options and environment for this many workers."""
    environ, local = locust_environ(), swarm.processes
    if swarm.bind and not swarm.remote_workers:
        raise BadInput("--bind is where remote workers connect; add --workers N, or leave it out")
    if local == 1 and not swarm.remote_workers:
        return [], environ
    host, port = _free_address(*swarm.address, "--bind")  # ZeroMQ binds to no host name
    reach = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    options = ["--master-bind-host", host, "--master-bind-port", str(port)]
    options += ["--master-host", reach, "--master-port", str(port)]
    options += ["--processes", str(local)] if local else ["--master"]
    return options, environ | {WORKERS: str(local + swarm.remote_workers)}


def free_port(host: str, port: int, option: str) -> int:
    return _free_address(host, port, option)[1]


def _free_address(host: str, port: int, option: str) -> tuple[str, int]:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            bound = probe.getsockname()
            return bound[0], bound[1]
    except OSError as error:
        raise BadInput(
            f"cannot listen on {host}:{port} ({error.strerror}); "
            f"give {option} a free address of this machine"
        ) from None


def launch(swarm: Swarm) -> Launched:
    options, environ = worker_options(swarm)
    command = [*locust_command(swarm.locustfile), "--headless", "--loglevel=WARNING", *options]
    pair = socket.socketpair()
    environ[CONTROL_FD] = str(pair[1].fileno())
    return Launched([*command, CHILD_FLAG], environ, pair)


@contextmanager
def ahead(swarm: Swarm) -> Iterator[Swarm]:
    """Start Locust for one run now, so that it loads while the caller reads the profile."""
    launched = None

    def interrupt(*_: object) -> None:
        # Python drops an exception that is raised in a finaliser, and imports run many of those.
        swarm.interrupted.set()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        launched = launch(swarm)
        yield replace(swarm, launched=launched)
    except KeyboardInterrupt:
        if launched and launched.closed:  # the run is over
            raise
        raise Cancelled("stopped before any load was sent") from None
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if launched:
            launched.close()
