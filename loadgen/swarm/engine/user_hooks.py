"""Runs a user class's `__init__`, `on_start` and `on_stop`, which may raise or never return."""

import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path

import gevent

from loadgen.profile.models.profile import Profile

_SHORTEST_LIMIT_S = 10.0  # a login may well take longer than a task is allowed
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1] / "ordinary"),
    "src/gevent",  # as its compiled modules name themselves
)

OnFailure = Callable[[gevent.Greenlet, str], None]


class _TooSlow(BaseException):
    """Ends a hook. It is no Exception, so that a retry loop in the hook does not swallow it."""


def hook_limit_s(profile: Profile) -> float:
    return max(profile.deadline, _SHORTEST_LIMIT_S)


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
    return f"{type(error).__name__}: {error} ({own_frame(error)[0]})"


def own_frame(error: BaseException) -> tuple[str, traceback.FrameSummary]:
    """The last frame of an exception that is in no library, and its place as `file.py:12`."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    frame = (own or frames)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}", frame
