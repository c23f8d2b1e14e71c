"""Calls the Python function of a step, and puts what came of it in a form that can be sent."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec


class Returned(msgspec.Struct):
    """What came of one call."""

    truth: bool | None = None  # None unless it returned one plain value, such as True or 0
    value: Any = None  # as JSON has it
    type_name: str = "NoneType"
    failed_assert: str | None = None
    error: str | None = None


# Given a `python:` reference, the variables and the seconds allowed.
CallFunction = Callable[[str, Mapping[str, Any], float], Returned]


def plain(value: Any) -> Any:
    """The value as JSON has it. What JSON has no type for becomes text."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return float(value) if isinstance(value, float) else str(value)


def returned(value: Any) -> Returned:
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        return Returned(error="its body never ran, as it has a `yield`; use `return`")
    try:
        sendable = msgspec.json.decode(msgspec.json.encode(plain(value)))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        return Returned(error=f"what it returned cannot be written as JSON: {error}")
    return Returned(_truth(value), sendable, type(value).__name__)


def _truth(value: Any) -> bool | None:
    """Whether a boolean or a number is true. None for anything else.

    Python takes far more for true: `(False, "why")`, an HTTP 500, a method that was never called.
    """
    if value is None or isinstance(value, Iterable) or not hasattr(type(value), "__bool__"):
        return None
    return bool(value) if value == value else None


def raised(error: BaseException) -> Returned:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    if isinstance(error, AssertionError):
        return Returned(failed_assert=f"{str(error) or frame.line or 'assert failed'} ({where})")
    return Returned(error=f"{type(error).__name__}: {error} ({where})")


def call_here(
    function: Callable[..., Any],
    values: Mapping[str, Any],
    wait_for: Callable[[Any], Any] = asyncio.run,
) -> Returned:
    """Call it in this thread. `wait_for` runs the coroutine of an async function."""
    try:
        value = function(plain(values))
        return returned(wait_for(_awaited(value)) if inspect.isawaitable(value) else value)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return raised(error)


async def _awaited(value: Awaitable[Any]) -> Any:
    try:
        return await value
    except SystemExit as error:  # it would stop the loop that other functions share
        raise RuntimeError("it called sys.exit") from error
