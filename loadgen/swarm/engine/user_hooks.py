"""Runs a user class's `__init__`, `on_start` and `on_stop`, which may raise or never return."""

import traceback
from collections.abc import Callable
from pathlib import Path

import gevent

OnFailure = Callable[[gevent.Greenlet, str], None]


class _TooSlow(BaseException):
    """Ends a hook. It is no Exception, so that a retry loop in the hook does not swallow it."""


def run_hook(name: str, hook: Callable[[], object], limit_s: float, failed: OnFailure) -> bool:
    """Call a hook in this greenlet, and return whether it worked. If not, `failed` is told why."""
    greenlet = gevent.getcurrent()

    def give_up() -> None:
        # Told from here, as a hook with a bare `except` may never come back.
        timer.stop()
        failed(greenlet, f"{name} did not return within {limit_s:g} s.")
        greenlet.throw(_TooSlow)

    with gevent.get_hub().loop.timer(limit_s) as timer:
        timer.start(give_up, update=True)
        try:
            hook()
        except _TooSlow:
            return False
        except (Exception, SystemExit, gevent.Timeout) as error:
            failed(greenlet, f"{name} failed: {explain(error)}")
            return False
        return bool(timer.callback)  # a timer that has fired has none


def explain(error: BaseException) -> str:
    """An exception, with the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
