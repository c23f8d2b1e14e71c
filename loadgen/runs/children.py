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
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from loadgen import control
from loadgen.errors import BadInput
from loadgen.profile.dependencies import split_address
from loadgen.profile.model import Profile
from loadgen.runs.shipped import shipped

_MAX_MESSAGE_BYTES = 2**24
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


class Child:
    def __init__(self, name: str, stream: UNIXSocketStream, output: IO[bytes] | None) -> None:
        self.name = name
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
            return control.decode(await self._lines.receive_until(b"\n", _MAX_MESSAGE_BYTES))
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            return None

    def last_words(self) -> str:
        if self._output is None:
            return ""
        self._output.seek(0)
        return self._output.read().decode(errors="replace")[-_LAST_WORDS:].strip()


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
            async with _connected(name, ours, output) as child:
                yield child
        finally:
            with anyio.move_on_after(_EXIT_S, shield=True):
                await process.wait()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # the group has its forked workers too
            with anyio.CancelScope(shield=True):
                await process.aclose()


@asynccontextmanager
async def _connected(
    name: str, link: socket.socket, output: IO[bytes] | None = None
) -> AsyncIterator[Child]:
    async with await UNIXSocketStream.from_socket(link) as stream:
        yield Child(name, stream, output)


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
    if local == 1 and not swarm.remote_workers:
        return [], environ
    host, port = split_address(swarm.bind or ("5557" if swarm.remote_workers else "0"))
    port = free_port(host, port, "--bind")
    reach = "127.0.0.1" if host in ("0.0.0.0", "::") else host
    options = ["--master-bind-host", host, "--master-bind-port", str(port)]
    options += ["--master-host", reach, "--master-port", str(port)]
    options += ["--processes", str(local)] if local else ["--master"]
    return options, environ | {"LOADGEN_WORKERS": str(local + swarm.remote_workers)}


def free_port(host: str, port: int, option: str) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise BadInput(
            f"cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}); "
            f"stop what is using it, or give {option} another address"
        ) from None


@asynccontextmanager
async def swarm_child(swarm: Swarm) -> AsyncIterator[Child]:
    if swarm.link:
        async with _connected("load generator", swarm.link) as child:
            yield child
        return
    options, environ = worker_options(swarm)
    command = [*locust_command(swarm.locustfile), "--headless", "--loglevel", "WARNING", *options]
    link = socket.socketpair()
    environ["LOADGEN_CONTROL_FD"] = str(link[1].fileno())
    async with _spawned("load generator", command, environ, link) as child:
        yield child


@asynccontextmanager
async def gateway_child(profile: Profile) -> AsyncIterator[Child]:
    """The gateway that stands between runs if there is one, or else a new one."""
    from loadgen.gateway.address import socket_path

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
