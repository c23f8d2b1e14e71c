"""Reads the records of a run that is under way, for a programme that plans from them."""

from loadgen.analysis.data.reruns import RunRecords
from loadgen.records import CallRecord, Event, RunFolder, Tail, TaskRecord


class RecordTail:
    """Follows a run folder's tasks, calls and events together."""

    def __init__(self, folder: RunFolder) -> None:
        self._tasks = Tail[TaskRecord](folder.tasks, TaskRecord)
        self._calls = Tail[CallRecord](folder.calls, CallRecord)
        self._events = Tail[Event](folder.events, Event)

    def read(self) -> RunRecords:
        """The records written since the last read."""
        events = list(self._events.read())
        return RunRecords(list(self._tasks.read()), list(self._calls.read()), events)
