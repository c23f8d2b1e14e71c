"""Runs the Python functions of logins, `setup`, `verify` and `cleanup` for one worker."""

import inspect
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import gevent
import msgspec
from gevent.event import AsyncResult
from gevent.lock import Semaphore

from loadgen.errors import BadInput
from loadgen.profile.load import Loaded, Source
from loadgen.swarm.engine.python_executor import execute
from loadgen.targets.kinds.python import Raised
from loadgen.targets.state.functions import Returned, plain, raised, returned

_SERVER = "loadgen.targets.state.function_server"
_START_S = 50.0
_GONE = Returned(error="the process that runs the profile's functions has died")


def call_in_worker(
    loaded: Loaded, reference: str, values: Mapping[str, Any], limit_s: float
) -> Returned:
    """For a `python` target, whose state is in this process. Raises CallError."""
    function = loaded.functions[reference]
    result = execute(
        partial(function, plain(values)), inspect.iscoroutinefunction(function), limit_s
    )
    return raised(result.error) if isinstance(result, Raised) else returned(result)


class FunctionProcess:
    """The worker's side of `function_server.py`."""

    def __init__(self, source: Source, references: list[str]) -> None:
        """Start the process, and wait until it has imported the functions. Raises BadInput."""
        self._link, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _SERVER, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C must leave it to run the cleanup
            )
        self._numbers = count()
        self._sending = Semaphore()
        self._pending: dict[int, AsyncResult[Returned]] = {}
        self._reader = gevent.spawn(self._read)
        code = {name: text for name, text in source.files.items() if name.endswith(".py")}
        hello = [Source(source.name, "", source.directory, code), references]
        if error := self._ask(next(self._numbers), hello, _START_S).error:
            self.close()
            raise BadInput(f"{references[0]} could not be loaded: {error}")

    def call(self, reference: str, values: Mapping[str, Any], limit_s: float) -> Returned:
        number = next(self._numbers)
        return self._ask(number, [number, reference, plain(values)], limit_s)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join(1)
        self._link.close()

    def _ask(self, number: int, message: object, limit_s: float) -> Returned:
        if self._reader.dead:
            return _GONE
        answer = self._pending[number] = AsyncResult()
        try:
            with self._sending, suppress(OSError):  # the reader sees that it has gone
                self._link.sendall(msgspec.json.encode(message) + b"\n")
            return answer.wait(limit_s) or Returned(error=f"it did not return within {limit_s:g} s")
        finally:
            del self._pending[number]

    def _read(self) -> None:
        with suppress(OSError, msgspec.DecodeError), self._link.makefile("rb") as lines:
            for line in lines:
                number, result = msgspec.json.decode(line, type=tuple[int, Returned])
                if number in self._pending:
                    self._pending[number].set(result)
        for answer in self._pending.values():
            answer.set(_GONE)
