"""Runs a `python` target's code, sync or async, and cancels it when its time is up.

Sync code gets a greenlet for each call. Async code shares one asyncio loop, itself in a greenlet.
"""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import Any

import anyio
import gevent
from gevent.event import Event

from loadgen.control import LagMeter
from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.targets.core.caller import CLOSE_S
from loadgen.targets.kinds.python import Raised

_STALLED_S = 1.0


class _Loop(asyncio.SelectorEventLoop):
    """The process's one asyncio loop. It is never replaced, as users' clients are bound to it."""

    def __init__(self) -> None:
        super().__init__()
        self._meter = LagMeter()
        self._beat_s = time.monotonic()

    def serve(self) -> None:
        self.call_soon(self._beat)
        self._unlimited = self.create_task(_lift_thread_limit())
        while True:
            with suppress(SystemExit):  # from a task that the agent started
                self.run_forever()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """Run `func` in a greenlet, unless an executor is given.

        The default pool has few threads, and the wait for one would be timed as the agent's.
        """
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        outcome: Future[Any] = Future()

        def work() -> None:
            result = _caught(partial(func, *args))
            if outcome.cancelled():
                return
            if isinstance(result, Raised):
                outcome.set_exception(result.error)
            else:
                outcome.set_result(result)

        greenlet = gevent.spawn(work)
        outcome.add_done_callback(lambda _: outcome.cancelled() and greenlet.kill(block=False))
        return asyncio.wrap_future(outcome, loop=self)

    def take_lag(self) -> dict[int, int]:
        stalled_s = time.monotonic() - self._beat_s
        if stalled_s < _STALLED_S:
            return self._meter.take()
        self._meter.tick()  # a stall that never ended would never be counted
        return {int(stalled_s * 1000): sum(self._meter.take().values())}

    def _beat(self) -> None:
        self._beat_s = time.monotonic()
        self.call_later(self._meter.tick(), self._beat)


async def _lift_thread_limit() -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf


@cache
def _loop() -> _Loop:
    """Return the asyncio loop, and start it on first use.

    It is not started sooner, because sync code behaves differently if it finds a loop running.
    """
    loop = _Loop()
    gevent.spawn(loop.serve)
    return loop


def warm_loop() -> None:
    asyncio.run_coroutine_threadsafe(anyio.sleep(0), _loop()).result()


def worst_lag(own: dict[int, int]) -> dict[int, int]:
    """Return a second's lag of gevent's loop, or of the asyncio loop if that was worse.

    `time.sleep` or a sync request in a coroutine holds up every async task, and gevent not at all.
    """
    if not _loop.cache_info().currsize:
        return own
    return max(own, _loop().take_lag(), key=lambda lag: sum(ms * n for ms, n in lag.items()))


def execute(job: Callable[[], Any], is_async: bool, timeout_s: float) -> Any:
    """Run the job. Return its result or `Raised`, and raise CallError once the time is up."""
    until_s = time.monotonic() + timeout_s
    if is_async:
        return _on_loop(job, until_s)
    result = _in_greenlet(job, until_s)
    return _on_loop(lambda: result, until_s) if inspect.isawaitable(result) else result


def _caught(job: Callable[[], Any]) -> Any:
    try:
        return job()
    except BaseException as error:  # gevent would end the process for a SystemExit
        return Raised(error)


def _in_greenlet(job: Callable[[], Any], until_s: float) -> Any:
    """Run a sync job in a new greenlet.

    In the user's own greenlet, a bare `except` could swallow the deadline.
    """
    greenlet, done = gevent.spawn(_caught, job), Event()
    greenlet.rawlink(lambda _: done.set())
    try:
        _wait(done, until_s)
    finally:
        greenlet.kill(block=False)
    return greenlet.value


def _on_loop(job: Callable[[], Awaitable[Any]], until_s: float) -> Any:
    future, done = asyncio.run_coroutine_threadsafe(_bounded(job, until_s), _loop()), Event()
    future.add_done_callback(lambda _: done.set())
    try:
        _wait(done, until_s)
    except CallError:
        # Not yet: unlike `fail_after`, this breaks into the code that closes connections.
        gevent.spawn_later(CLOSE_S, future.cancel)
        raise
    except BaseException:
        future.cancel()
        raise
    return future.result()


async def _bounded(job: Callable[[], Awaitable[Any]], until_s: float) -> Any:
    try:
        with anyio.fail_after(until_s - time.monotonic()):
            await anyio.lowlevel.checkpoint_if_cancelled()
            return await job()
    except BaseException as error:
        return Raised(error)


def _wait(done: Event, until_s: float) -> None:
    """Wait for `done`, and raise CallError if the time is up first.

    Only the clock decides, so whatever cancelled code returns or raises is ignored.
    """
    while (left_s := until_s - time.monotonic()) > 0:
        if done.is_set():
            return
        done.wait(left_s)
    raise CallError(FailureKind.TIMEOUT, "no answer came in the time allowed")
