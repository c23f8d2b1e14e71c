"""One run in progress, as its programme sees it: issue stages, wait for them, stop."""

import math
import time
from collections.abc import Sequence
from typing import Any

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectReceiveStream

from loadgen import control
from loadgen.profile.load import Loaded
from loadgen.profile.models.profile import MAX_STAGES
from loadgen.profile.models.stages import Stage
from loadgen.records import (
    Event,
    Finished,
    Note,
    Problem,
    Purpose,
    RunFolder,
    RunInfo,
    StageEnded,
    StageStarted,
    append,
    encode_lines,
)
from loadgen.runs.folder import release_reserve
from loadgen.runs.processes.children import Child
from loadgen.workload.arrivals import length_s
from loadgen.workload.rows import DataFeeder

LEAD_S = 0.2  # for a stage to reach every worker before its first task is due


class Session:
    """A run in progress. It sends stages to the children, and writes the run's events."""

    def __init__(
        self,
        loaded: Loaded,
        folder: RunFolder,
        info: RunInfo,
        children: Sequence[Child],
        early: Sequence[control.ChangeLoad],
    ) -> None:
        """Take over the children, of which the first is the swarm.

        `early` holds the changes that the swarm asked for before the run was open.
        """
        self.loaded = loaded
        self.folder = folder
        self.info = info
        self.issued: list[StageStarted] = []
        self.drained = 0  # how many of those are over, with all their records on disk
        self.stopping = anyio.Event()
        self.aborted = False
        self.stages_done = False  # the profile's stages ran to their end
        self.problems: list[str] = []
        self._feeder = DataFeeder(loaded)
        self.origin_s = time.monotonic() + LEAD_S
        self._children = list(children)
        self._swarm = children[0]
        self._ends_s: list[float] = []  # of each stage issued; infinite where not yet known
        self._drains_due = dict.fromkeys(children, 0)  # asked for and not yet answered
        self._child_answered = anyio.Event()
        self._unwritten: list[Event] = []
        self._to_changes, changes = anyio.create_memory_object_stream[control.ChangeLoad](math.inf)
        self.changes: MemoryObjectReceiveStream[control.ChangeLoad] = changes
        for change in early:
            self._to_changes.send_nowait(change)

    def now_s(self) -> float:
        return time.monotonic() - self.origin_s

    async def begin(self) -> None:
        self.origin_s = time.monotonic() + (LEAD_S if self.info.workers > 1 else LEAD_S / 2)
        await self._broadcast(control.Begin(self.origin_s, bool(self.info.workflows)))

    async def issue(self, stage: Stage, purpose: Purpose | None = None) -> None:
        """Run a stage as soon as the one before it ends, with no pause between."""
        stage = self._feeder.with_end(stage)
        if self._ends_s and self._ends_s[-1] == math.inf:
            await self.drain()
        if len(self.issued) >= MAX_STAGES:
            await self.stop(f"The run was stopped at the limit of {MAX_STAGES} stages.")
        if self.stopping.is_set():
            return
        start_s = 0.0
        if self._ends_s:
            # Issued ahead of time, or after a drain: only then does it need the lead.
            ahead = self._ends_s[-1] >= self.now_s() + LEAD_S / 4
            start_s = self._ends_s[-1] if ahead else round(self.now_s() + LEAD_S, 3)
        elif self.now_s() > -LEAD_S / 4:
            start_s = round(self.now_s() + LEAD_S, 3)
        lasts_s = length_s(stage, self.loaded.profile.seed)
        end_s = None if lasts_s is None else start_s + lasts_s
        spec = stage.model_dump(mode="json", exclude_none=True)
        issued = StageStarted(len(self.issued), start_s, spec, end_s, purpose)
        self.issued.append(issued)
        self._ends_s.append(math.inf if end_s is None else end_s)
        self.write(StageStarted(issued.index, start_s, self._masked(spec), end_s, purpose))
        await self._broadcast(issued)

    def _masked(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Return a stage's spec with the secrets in its free text masked.

        Only free text can hold a secret, and the rest must stay readable as a stage.
        """
        masked = self.loaded.secrets.mask_json(spec)
        faults = [
            fault | {key: hidden[key] for key in ("text", "field") if key in fault}
            for fault, hidden in zip(spec["faults"], masked["faults"], strict=True)
        ]
        if isinstance(replay := spec["arrivals"], dict):
            names = {key: masked["arrivals"][key] for key in ("trace", "column") if key in replay}
            spec = spec | {"arrivals": replay | names}
        return (
            spec
            | {key: masked[key] for key in ("name", "draws") if key in spec}
            | {"faults": faults}
        )

    async def drain(self, final: bool = False) -> None:
        """Wait until the stages issued are over and all their records are on disk."""
        issued = len(self.issued)
        if self._ends_s and self._ends_s[-1] != math.inf:
            # The last task may be due well before the stage's end, and the next must not start.
            with anyio.move_on_after(self._ends_s[-1] - self.now_s()):
                await self.stopping.wait()
        for child in self._children.copy():
            self._drains_due[child] += 1
            await child.send(control.Drain(final))
            while child in self._children and self._drains_due[child]:
                await self._child_answered.wait()
        if self._ends_s and self._ends_s[-1] == math.inf:
            self._end(len(self.issued) - 1, self.now_s())
        self.drained = issued

    async def cut(self) -> None:
        """End every stage issued, a moment from now. The next one issued starts then."""
        at_s = round(self.now_s() + LEAD_S / 2, 3)
        if not self.issued:
            return
        for index, end_s in enumerate(self._ends_s):
            if end_s > at_s:
                self._end(index, at_s)
        await self._broadcast(control.Cut(at_s))

    async def stop(self, problem: str | None) -> None:
        """Start no more tasks. With a `problem` the run is void."""
        if problem:
            self.report(problem)
        if not self.stopping.is_set():
            self.stopping.set()
            self._to_changes.close()
            await self.cut()

    async def stop_by_hand(self) -> None:
        """Stop the run. The first call lets tasks in flight finish; the second does not."""
        if self.stopping.is_set():
            self.aborted = True
            await self._swarm.send(control.Abort())
            return
        unfinished = not self.issued or any(
            issued.purpose != "manual" and end_s > self.now_s()
            for issued, end_s in zip(self.issued, self._ends_s, strict=True)
        )
        planned = unfinished or self.info.command == "signoff"
        await self.stop("The run was stopped before its stages had ended." if planned else None)

    async def close_dependencies(self, dependencies: list[str]) -> None:
        """Interrupt the tasks in flight, and have the gateway refuse calls to these."""
        for child in self._children.copy():
            if child is not self._swarm:
                await child.send(control.CutOff(dependencies))
        await self._swarm.send(control.Abort())

    async def listen(self, child: Child) -> None:
        """Handle a child's messages. If it dies, void the run."""
        while (message := await child.receive()) is not None:
            if isinstance(message, control.Drained):
                self._drains_due[child] -= 1
                self._wake()
            elif isinstance(message, control.Learned):
                await child.pass_on(message, self._children)
            elif isinstance(message, Problem):
                await self.stop(message.text)
            elif isinstance(message, control.Stop | control.Abort):
                # A Stop may cross with the run's own, at its time limit or its spend cap.
                if isinstance(message, control.Abort) or not self.stopping.is_set():
                    await self.stop_by_hand()
            elif isinstance(message, control.ChangeLoad) and not self.stopping.is_set():
                self._to_changes.send_nowait(message)
        if child in self._children:
            killer, words = await child.fatal_signal(), child.output_tail().splitlines()[-1:]
            said = f" Its last words: {self.loaded.secrets.excerpt(words[0])}" if words else ""
            how = f"was killed by {killer} during the run." if killer else f"died in mid-run.{said}"
            await self.give_up(child, how)

    async def give_up(self, child: Child, how: str) -> None:
        """Void the run, and go on without a child that is dead or as good as dead."""
        if child in self._children:
            self._children.remove(child)
            self.report(f"The {child.name} {how}")
            await child.abandon()
            await self.stop(None)
            self._wake()

    def _wake(self) -> None:
        heard, self._child_answered = self._child_answered, anyio.Event()
        heard.set()

    async def show(self, figures: msgspec.Struct) -> None:
        finishing = self.stopping.is_set() or self.stages_done
        folder = str(self.folder.path.resolve())
        await self._swarm.send(control.Live(folder, msgspec.to_builtins(figures), finishing))

    def note(self, not_tested: str) -> None:
        self.write(Note(not_tested))

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            release_reserve(self.folder)  # the problem may be that the disk is full
            self.write(Problem(round(self.now_s(), 3), problem))

    def finish(self, tasks: int, calls: int) -> None:
        release_reserve(self.folder)
        self.write(Finished(round(self.now_s(), 6), tasks, calls))

    def write(self, event: Event) -> None:
        """Append an event to the run's folder, after any that could not be written before.

        The order matters: a run must never read as finished with a problem missing.
        """
        self._unwritten.append(event)
        # The leading line break parts this from a line that another writer left unfinished.
        start = b"\n" if self.problems else b""
        try:
            while self._unwritten:
                append(self.folder.events, start + encode_lines(self._unwritten[:1]))
                del self._unwritten[0]
        except OSError as error:
            self.report(f"Records could not be written: {error.strerror}.")

    def _end(self, index: int, end_s: float) -> None:
        self._ends_s[index] = end_s
        self.write(StageEnded(index, round(end_s, 6)))

    async def _broadcast(self, message: control.ControlMessage) -> None:
        # The gateway first, so that it knows of a stage before that stage's first call.
        for child in reversed(self._children.copy()):
            await child.send(message)
