"""Starts the swarm and the gateway, and gives the supervisor a line to each."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import anyio
from anyio.abc import Process, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from loadgen import control
from loadgen.errors import BadInput
from loadgen.gateway.address import socket_path
from loadgen.profile.dependencies import split_address
from loadgen.profile.model import Profile
from loadgen.runs.shipped import shipped

# Locust knows this option only once a file has imported loadgen.swarm, so it runs no other file.
NEEDS_LOADGEN = "--loadgen-child"
_EXIT_S = 5.0
_LAST_WORDS = 2000  # characters of a failed child's output


@dataclass(frozen=True)
class Swarm:
    """How the load is generated."""

    locustfile: Path | None = None
    processes: int = 1
    remote_workers: int = 0
    bind: str | None = None  # where remote workers connect
    link: socket.socket | None = None  # to a Locust that is already running, and started us

    @property
    def address(self) -> tuple[str, int]:
        """Where the master listens; port 0 is any."""
        return split_address(self.bind or ("5557" if self.remote_workers else "0"))


class Child:
    def __init__(
        self,
        name: str,
        stream: UNIXSocketStream,
        process: Process | None,
        output: IO[bytes] | None,
    ) -> None:
        self.name = name
        self._process = process
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)
        self._output = output
        self._sending = anyio.Lock()

    async def send(self, message: control.Message) -> None:
        """Whoever is receiving learns that the child has gone, so this need not say."""
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async with self._sending:
                await self._stream.send(control.encode(message))

    async def receive(self) -> control.Message | None:
        """None once the child has gone."""
        try:
            return control.decode(await self._lines.receive_until(b"\n", control.MAX_BYTES))
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            return None

    async def abandon(self) -> None:
        """End a child that no longer answers."""
        if self._process:
            _kill(self._process)
        await self._stream.aclose()

    async def fatal_signal(self) -> str | None:
        """The name of the signal that killed a child that has gone, if one did."""
        with anyio.move_on_after(1):
            if self._process and (code := await self._process.wait()) < 0:
                return next((each.name for each in signal.Signals if each == -code), None)
        return None

    def last_words(self) -> str:
        if self._output is None:
            return ""
        self._output.seek(0)
        return self._output.read().decode(errors="replace")[-_LAST_WORDS:].strip()


def _kill(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # the group has its forked workers too


@asynccontextmanager
async def _spawned(
    name: str, command: Sequence[str], environ: Mapping[str, str], link: tuple[socket.socket, ...]
) -> AsyncIterator[Child]:
    ours, theirs = link
    with tempfile.TemporaryFile() as output:
        with theirs:
            # In its own session: Ctrl-C is for the supervisor, which decides how the run ends.
            process = await anyio.open_process(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environ,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            async with _connected(name, ours, process, output) as child:
                yield child
        finally:
            with anyio.move_on_after(_EXIT_S, shield=True):
                await process.wait()
            _kill(process)
            with anyio.CancelScope(shield=True):
                await process.aclose()


@asynccontextmanager
async def _connected(
    name: str, link: socket.socket, process: Process | None = None, output: IO[bytes] | None = None
) -> AsyncIterator[Child]:
    async with await UNIXSocketStream.from_socket(link) as stream:
        yield Child(name, stream, process, output)


def locust_command(locustfile: Path | None) -> list[str]:
    if locustfile and not locustfile.is_file():
        raise BadInput(f"{locustfile}: no such locustfile; check the path")
    path = locustfile or shipped("locustfiles") / "profile_tasks.py"
    return [sys.executable, "-P", "-m", "locust", "-f", str(path.resolve())]


def locust_environ() -> dict[str, str]:
    """Locust reads its options from the environment too, and these are for another run."""
    return {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}


def worker_options(swarm: Swarm) -> tuple[list[str], dict[str, str]]:
    """Locust's options and environment for this many workers."""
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
    return options, environ | {"LOADGEN_WORKERS": str(local + swarm.remote_workers)}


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


@asynccontextmanager
async def swarm_child(swarm: Swarm) -> AsyncIterator[Child]:
    if swarm.link:
        async with _connected("load generator", swarm.link) as child:
            yield child
        return
    options, environ = worker_options(swarm)
    command = [*locust_command(swarm.locustfile), "--headless", "--loglevel=WARNING", *options]
    command.append(NEEDS_LOADGEN)
    link = socket.socketpair()
    environ["LOADGEN_CONTROL_FD"] = str(link[1].fileno())
    async with _spawned("load generator", command, environ, link) as child:
        yield child


@asynccontextmanager
async def gateway_child(profile: Profile) -> AsyncIterator[Child]:
    """The gateway that stands between runs if there is one, or else a new one."""
    standing = socket.socket(socket.AF_UNIX)
    if standing.connect_ex(str(socket_path(profile))) == 0:
        async with _connected("gateway", standing) as child:
            yield child
        return
    standing.close()
    link = socket.socketpair()
    command = [sys.executable, "-P", "-m", "loadgen.gateway", "--fd", str(link[1].fileno())]
    async with _spawned("gateway", command, os.environ, link) as child:
        yield child
