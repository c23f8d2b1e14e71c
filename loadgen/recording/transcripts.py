"""The words of the tasks that turn out to matter, and the two files that hold them.

Only analysis can tell which tasks did harm. So during a run, masked transcripts go to a spool
file. At its end, those that the report needs move to transcripts.jsonl and the spool is deleted.
"""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from loadgen.records import CheckRecord, Record, RunFolder, Tail, append, encode_lines

KEPT, SPOOL = "transcripts.jsonl", ".transcripts.spool"
_SPARE_BYTES = 256 * 2**20  # of the disk, which the spool leaves to the run's records
_TASK = re.compile(rb'\{"task":"(\w+)"')


class TurnText(Record):
    """One turn's words, masked and shortened. The fields mean what they do in `TurnRecord`."""

    said: str | None = None  # None if the transcript had no room for this turn
    answer: str | None = None
    checks: list[CheckRecord] = []
    cited: dict[str, int] = {}


class Transcript(Record):
    """A line of transcripts.jsonl, or of the spool."""

    task: str
    turns: list[TurnText]


def append_to_spool(folder: RunFolder, lines: bytes) -> None:
    """Adds transcripts to the spool if the disk has room to spare. A run never fails for them."""
    with suppress(OSError):
        if shutil.disk_usage(folder.path).free > _SPARE_BYTES:
            append(folder.path / SPOOL, lines)


class TranscriptStore:
    """A run folder's transcripts by task id, whether kept or still in the spool.

    Nothing is read until it is asked for. With no folder, the store is empty.
    """

    def __init__(self, folder: RunFolder | None = None) -> None:
        self._folder = folder

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._kept or task_id in self._offsets

    def get(self, task_id: str) -> Transcript | None:
        if task_id in self._kept or task_id not in self._offsets:
            return self._kept.get(task_id)
        with suppress(OSError, ValueError), self._path(SPOOL).open("rb") as file:
            file.seek(self._offsets[task_id])
            found = msgspec.json.decode(file.readline(), type=Transcript)
            return found if found.task == task_id else None
        return None

    def example_among(self, task_ids: Iterable[str]) -> str:
        """The first of one or more tasks whose words are here, or else the first of all."""
        ids = list(task_ids)
        return next(filter(self.__contains__, ids), ids[0])

    @property
    def has_spool(self) -> bool:
        return self._folder is not None and self._path(SPOOL).exists()

    def keep_only(self, transcripts: Iterable[Transcript]) -> None:
        """Adds these to transcripts.jsonl, and deletes the spool with all the others."""
        new = {each.task: each for each in transcripts if each.task not in self._kept}
        self._kept.update(new)
        self._offsets.clear()
        with suppress(OSError):
            self._path(SPOOL).unlink()  # first, as the disk may be full
            if new:
                append(self._path(KEPT), encode_lines(new.values()))

    def _path(self, name: str) -> Path:
        assert self._folder
        return self._folder.path / name

    @cached_property
    def _kept(self) -> dict[str, Transcript]:
        if self._folder is None:
            return {}
        return {each.task: each for each in Tail[Transcript](self._path(KEPT), Transcript).read()}

    @cached_property
    def _offsets(self) -> dict[str, int]:
        """Where each task's line begins in the spool."""
        offsets: dict[str, int] = {}
        if self.has_spool:
            with suppress(OSError), self._path(SPOOL).open("rb") as file:
                offset = 0
                for line in file:
                    if line.endswith(b"\n") and (found := _TASK.match(line)):
                        offsets[found[1].decode()] = offset
                    offset += len(line)
        return offsets
