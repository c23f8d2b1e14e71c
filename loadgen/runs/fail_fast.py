"""`--fail-fast`: follows a run's records, and stops the run once FAIL is certain.

A look analyses the whole folder, as the report does. To keep that cheap, one is taken only when it
could show something new, and never so soon that looks take over a tenth of the time.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence

import anyio
import msgspec
from anyio import to_thread

from loadgen.analysis.stopping.certain import Lookout
from loadgen.analysis.stopping.progress import RunSoFar
from loadgen.analysis.stopping.rule import next_look
from loadgen.control import FLUSH_S
from loadgen.profile.models.stages import Stage
from loadgen.records import CallRecord, Event, Purpose, StoppedEarly, Tail, TaskRecord
from loadgen.runs.session import Session
from loadgen.runs.signoff.plan import CLOSING_CHECK

_REST = 9  # after a look, in multiples of the CPU time that it took


class _Glimpse(msgspec.Struct, gc=False):
    """The few fields of a task or a call that tell whether to take a look."""

    stage: int = 0
    writes: bool = False
    leaked: list[str] = []


class FailFast:
    """Watches one run. `planned` has the stages that its programme means to issue."""

    def __init__(
        self,
        session: Session,
        planned: Sequence[tuple[Purpose | None, Stage]],
        say: Callable[[str], None],
    ) -> None:
        self._session, self._planned, self._say = session, planned, say
        self._lookout = Lookout()
        self._tasks = Tail[_Glimpse](session.folder.tasks, _Glimpse)
        self._calls = Tail[_Glimpse](session.folder.calls, _Glimpse)
        self._counts = Counter[int]()  # of each stage's task records
        self._may_harm = False  # a write or a leak has been seen
        self._new_write = False  # since the last look
        self._drained = 0  # stages, at the last look

    async def watch(self) -> None:
        """Look until the run stops, for this reason or another."""
        session = self._session
        while not session.stopping.is_set():
            await anyio.sleep(FLUSH_S / 2)
            self._read()
            if not self._look_is_due():
                continue
            self._new_write, self._drained = False, session.drained
            found, cpu_s = await to_thread.run_sync(self._look, abandon_on_cancel=True)
            if found and not session.stopping.is_set():
                await self._stop(found)
                return
            await anyio.sleep(_REST * cpu_s)

    def _read(self) -> None:
        for task in self._tasks.read():
            self._counts[task.stage] += 1
            self._may_harm |= bool(task.leaked)
        self._new_write |= sum(call.writes or bool(call.leaked) for call in self._calls.read()) > 0
        self._may_harm |= self._new_write

    def _look_is_due(self) -> bool:
        session = self._session
        if self._new_write or session.drained > self._drained:
            return True
        for index, count in self._counts.items():
            judged, stage = self._lookout.judged.get(index, 0), session.issued[index]
            is_over = index < session.drained or (stage.end_s or math.inf) < session.now_s()
            if count > judged and (is_over or self._may_harm):
                return True
            has_objectives = stage.spec["role"] == "load" or stage.purpose == "fault"
            if has_objectives and count >= next_look(judged):
                return True
        return False

    def _look(self) -> tuple[StoppedEarly | None, float]:
        """Return why FAIL is certain, if it is, and the CPU time that finding out took."""
        began_s, folder = time.thread_time(), self._session.folder
        so_far = RunSoFar(
            self._session.info,
            Tail[TaskRecord](folder.tasks, TaskRecord).read(),
            Tail[CallRecord](folder.calls, CallRecord).read(),
            list(Tail[Event](folder.events, Event).read()),
            self._drained,
        )
        return self._lookout.look(so_far), time.thread_time() - began_s

    async def _stop(self, found: StoppedEarly) -> None:
        session, unissued = self._session, self._unissued()
        if not unissued and not self._has_tasks_to_start():
            return  # the run is about to end whole
        session.write(msgspec.structs.replace(found, at_s=session.now_s(), unissued=unissued))
        with anyio.CancelScope(shield=True):  # the stop must reach every process
            await session.stop(None)
        self._say(f"FAIL is certain: {found.cause}. No more tasks start.")

    def _has_tasks_to_start(self) -> bool:
        session = self._session
        last = session.issued[-1]
        self._read()
        if last.index < session.drained or self._counts[last.index] == last.spec.get("tasks"):
            return False
        return last.end_s is None or last.end_s > session.now_s()

    def _unissued(self) -> list[str]:
        """Name the planned stages that were not issued.

        They are counted by purpose, as a sign-off decides some names only as it goes.
        """
        session, names = self._session, []
        issued = Counter(stage.purpose for stage in session.issued)
        for purpose, stage in self._planned:
            if purpose == "search" or (purpose and stage.role == "warmup"):
                continue
            issued[purpose] -= 1
            if issued[purpose] < 0:
                names.append(f'"{session.loaded.secrets.mask(stage.name)}"')
        if session.info.command == "signoff":
            began = any(stage.purpose == "search" for stage in session.issued)
            if all(stage.spec["name"] != CLOSING_CHECK for stage in session.issued):
                names.append("the rest of the capacity search" if began else "the capacity search")
        return names
