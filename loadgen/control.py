"""What the processes of a run say to each other: one JSON message a line, over a Unix socket.

The supervisor owns the run folder and the order of stages. The swarm and the gateway each hold
one socket to it, append their own records to the folder, and stop when that socket closes.

    Open -> Ready | Refused,  Begin,  StageStarted..., [Cut],  Drain -> Drained,  ...,  close
"""

import resource
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from loadgen.profile.accounts import Login
from loadgen.profile.load import Source
from loadgen.records import Problem, StageStarted

FLUSH_S = 0.25  # how often records go to disk
TICK_S = 0.02
MAX_BYTES = 256 * 2**20  # of one message; JSON may take six bytes for one of a data file
_MOST_DESCRIPTORS = (2**20, 10_240)  # tried where the hard limit is "none", as on macOS


class Open(msgspec.Struct, tag="open"):
    """Asks a child to get ready for a run."""

    folder: str
    source: Source
    key: str
    checking: bool = False  # take the tasks in order, not by weight, and keep what was said
    recording: bool = False  # the gateway keeps the requests and replies, for `replay`


class Ready(msgspec.Struct, tag="ready"):
    """A child's answer to `Open`: it can begin."""

    workers: int = 1
    tasks: list[str] = []  # the names of the tasks that the locustfile runs
    workflow_hash: str | None = None  # of their source, where they are written in Python


class Refused(msgspec.Struct, tag="refused"):
    """A child's answer to `Open`: it found bad input, such as a taken port."""

    text: str
    broken: bool = False  # not bad input after all: one of the child's own processes failed


class Begin(msgspec.Struct, tag="begin"):
    """Starts the run's clock."""

    origin_s: float  # `time.monotonic()` on this machine at second 0 of the run
    python_tasks: bool = False  # a locustfile has tasks that the profile does not describe


class Cut(msgspec.Struct, tag="cut"):
    """Ends every stage issued so far at `at_s`, unless it has ended by then."""

    at_s: float


class Abort(msgspec.Struct, tag="abort"):
    """Record the tasks in flight as interrupted, now."""


class CutOff(msgspec.Struct, tag="cut_off"):
    """The spend cap is reached: the gateway refuses further calls to these dependencies."""

    dependencies: list[str]


class Drain(msgspec.Struct, tag="drain"):
    """Asks for `Drained` once the stages issued have ended and all records are on disk."""

    final: bool = False  # no stage follows: the gateway gives up on what is still unanswered


class Drained(msgspec.Struct, tag="drained"):
    """A child's answer to `Drain`."""

    pass


class ChangeLoad(msgspec.Struct, tag="change"):
    """A new load, set with Locust's own controls. None leaves a setting as it is."""

    users: int | None = None
    rate: float | None = None
    spawn_rate: float | None = None
    faults: list[dict[str, Any]] | None = None


class Stop(msgspec.Struct, tag="stop"):
    """A stop made with Locust's own controls: drain, and then report."""


class Live(msgspec.Struct, tag="live"):
    """Figures for the web UI."""

    folder: str
    figures: dict[str, Any]  # analysis.live.LiveFigures
    finishing: bool  # no stage will follow, so a change would do nothing


class Learned(msgspec.Struct, tag="learned"):
    """Secrets to mask from now on, and new logins.

    It goes from a worker to the supervisor, and from there to the gateway and then to every worker.
    So the gateway knows of a token before any request holds it.
    """

    secrets: list[str]
    logins: list[Login] = []


class LoginWanted(msgspec.Struct, tag="login_wanted"):
    """From a worker that met a 401, by way of the master, to the one that logs that account in."""

    account: int
    number: int


class Written(msgspec.Struct, tag="written"):
    """From the master to a worker: its next line of cleanup.jsonl is on disk."""


ControlMessage = (
    Open | Ready | Refused | Begin | StageStarted | Cut | CutOff | Abort | Drain | Drained | Problem
    | ChangeLoad | Stop | Live | Learned | LoginWanted | Written
)  # fmt: skip

_decoder = msgspec.json.Decoder(ControlMessage)


def encode(message: ControlMessage) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> ControlMessage:
    message: ControlMessage = _decoder.decode(line)
    return message


def raise_descriptor_limit() -> None:
    """Let this process open as many files and sockets as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (hard, *(most for most in _MOST_DESCRIPTORS if most > soft)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return


class LagMeter:
    """Measures how late an event loop is for a steady timer: sleep for `tick()`, and repeat.

    A stall counts every tick that it swallowed, so the counts are shares of time.
    """

    def __init__(self) -> None:
        self._due_s = time.monotonic() + TICK_S
        self._lag_ms: Counter[int] = Counter()

    def tick(self) -> float:
        """Count the ticks that are due, and return the seconds until the next."""
        now_s = time.monotonic()
        while self._due_s <= now_s:
            self._lag_ms[int((now_s - self._due_s) * 1000)] += 1
            self._due_s += TICK_S
        return self._due_s - now_s

    def take(self) -> dict[int, int]:
        """Return the number of ticks by their lag in milliseconds, and start again."""
        counts, self._lag_ms = dict(self._lag_ms), Counter()
        return counts
