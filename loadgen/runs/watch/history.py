"""A watch's history: one JSON Lines file that only grows, held by one watch at a time.

As with a run's records, fields are only ever added, each with a default, so that a history written
by any release opens in every later one.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from loadgen.analysis.drift.checks import DriftCheck, Pin, Trend
from loadgen.errors import BadInput, Broken
from loadgen.records import Record, RunFolder, Tail, append, encode_lines

FORMAT = 1


class Header(Record, tag="history"):
    format: int


class Delivery(Record, tag="delivery"):
    """One try at telling the webhook of the drift that began at this check."""

    check: int
    delivered: bool


Entry = Header | Pin | DriftCheck | Delivery


class History:
    """The checks, baselines and webhook deliveries of one watch."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trend = Trend()
        self._last_delivered = 0  # the last check that the webhook has heard of
        self._failed: DriftCheck | None = None
        self._has_header = False
        tail = Tail[Entry](path, Entry)
        for entry in tail.read():
            self._apply(entry)
        if tail.torn:  # or the next line would be lost with it
            self._append(b"\n")
            for entry in tail.read():
                self._apply(entry)
        self.damaged = tail.damaged
        if not self._has_header:
            self.add(Header(FORMAT))

    @property
    def pending_alarm(self) -> DriftCheck | None:
        """The alarm that the webhook has yet to hear of, even if that drift has ended since."""
        alarm = self.trend.alarm
        return alarm if alarm and alarm.number != self._last_delivered else self._failed

    def add(self, *entries: Entry) -> None:
        self._append(encode_lines([self._apply(entry) for entry in entries]))

    def _apply(self, entry: Entry) -> Entry:
        if isinstance(entry, DriftCheck):
            return self.trend.add(entry)
        if isinstance(entry, Pin):
            self.trend.repin(entry)
            self._failed = None
        elif isinstance(entry, Delivery):
            self._failed = None if entry.delivered else self.pending_alarm
            self._last_delivered = entry.check if entry.delivered else self._last_delivered
        elif entry.format > FORMAT:
            raise BadInput(f"{self.path}: format {entry.format} is from a newer loadgen; upgrade")
        else:
            self._has_header = True
        return entry

    def _append(self, lines: bytes) -> None:
        try:
            append(self.path, lines)
        except OSError as error:
            raise Broken(f"{self.path} could not be written ({error.strerror}).") from None


@contextmanager
def opened(folder: Path) -> Iterator[History]:
    """Lock and open a folder's history. A killed watch leaves no lock behind."""
    if RunFolder(folder).info.exists():
        raise BadInput(f"{folder}: holds a run; give --out a folder for the watch alone")
    path = folder / "history.jsonl"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"{folder}: another watch is using it; wait for that one, or choose another --out"
            ) from None
        except OSError as error:
            raise BadInput(
                f"{folder}: cannot be written ({error.strerror}); choose another --out"
            ) from None
        yield History(path)
