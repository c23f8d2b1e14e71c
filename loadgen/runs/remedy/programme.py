"""Runs the agent as it is, and then each rerun that the search for a remedy asks for."""

import textwrap
from collections.abc import Callable

import anyio
from anyio import to_thread

from loadgen.analysis import words
from loadgen.analysis.data.reruns import RemedyRecords, RunRecords
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.live.late_work import LateWork
from loadgen.analysis.remedy.recovered import has_recovered
from loadgen.analysis.remedy.results import RerunReader
from loadgen.analysis.remedy.search import PlannedRerun, RemedyTrial, RerunResult
from loadgen.faults.isolation import could_harm_earlier_tasks
from loadgen.profile.models.stages import Stage
from loadgen.records import (
    Health,
    Note,
    RerunEnded,
    RerunsBegan,
)
from loadgen.runs.record_tail import RecordTail
from loadgen.runs.remedy import plan
from loadgen.runs.remedy.stages import PROBE_TASKS, guards_with, probe, repeated, rows_last_for
from loadgen.runs.session import Session
from loadgen.runs.supervise import Programme

_WIDTH, _INDENT = 80, " " * 5
_POLL_S = 0.25
_FIRST_PAUSE_S, _LEAST_PATIENCE_S = 0.5, 120.0  # circuit breakers stay open for up to a minute
_PAUSES = 5  # at least, within the time that the target is given to recover


class _Halted(Exception):
    """Ends the reruns early. Its text, if it has one, says why."""


class RemedyProgramme:
    """`first` runs the agent as it is. `quiet_s` is as in the run's options.

    `say` shows a line, and is first called when the reruns begin.
    """

    def __init__(
        self,
        session: Session,
        first: Programme,
        say: Callable[[str], None],
        quiet_s: float | None = None,
    ) -> None:
        self._session = session
        self._profile = session.loaded.profile
        self._first = first
        self._show = say
        self._quiet_s = quiet_s
        self._tail = RecordTail(session.folder)
        self._records = RunRecords([], [], [])
        self._late_work = LateWork()
        self._probes = 0
        self._probe_users = PROBE_TASKS

    async def run(self) -> None:
        session = self._session
        await self._first(session)
        await session.drain()
        if self._profile.dependencies:
            await self._await_rest()
        session.write(RerunsBegan(round(session.now_s(), 6), len(session.issued)))
        try:
            await self._search()
        except _Halted as halted:
            if str(halted):
                session.write(Note(session.loaded.secrets.mask(str(halted))))

    def _say(self, text: str, indent: str = "") -> None:
        text = self._session.loaded.secrets.mask(text)
        for line in textwrap.wrap(text, _WIDTH - len(indent), break_long_words=False):
            self._show(indent + line)

    async def _search(self) -> None:
        await self._pause(0)
        info, own = self._session.info, RemedyRecords(self._read()).first_run()
        reader = await to_thread.run_sync(lambda: RerunReader(Evidence(assemble(info, *own))))
        evidence, results = reader.own.evidence, list[RerunResult]()
        for cause in reader.diagnosis.causes:
            self._probe_users = min(self._probe_users, cause.capacity or PROBE_TASKS)
        while rerun := (trial := RemedyTrial(reader.diagnosis, results, info.seed)).next_rerun():
            if not results:
                for text in plan.after_diagnosis(
                    evidence.run, reader.diagnosis, trial.candidates()
                ):
                    self._say(text)
            await self._rerun(rerun, evidence)
            records = RemedyRecords(self._read())
            read = await to_thread.run_sync(reader.read, records, len(results))
            results.append(read.result)
            self._say(plan.outcome(read), _INDENT)

    async def _rerun(self, rerun: PlannedRerun, own: Evidence) -> None:
        session, profile = self._session, self._profile
        issued = [session.issued[index] for index in rerun.repeats]
        stages = [repeated(profile, Stage.model_validate(each.spec), rerun) for each in issued]
        self._require_rows([probe(0), *stages])
        await self._await_recovery(own)
        self._say(plan.announcement(rerun))
        first, start_s = len(session.issued), session.now_s()
        for place, stage in enumerate(stages):
            if place and issued[place].index > issued[place - 1].index + 1:
                await session.drain()
                await self._await_rest()
                await self._await_recovery(own)
            elif place and could_harm_earlier_tasks(profile, stages[place - 1], stage):
                await session.drain()
            self._require_rows([stage])
            await session.issue(stage, issued[place].purpose)
        await session.drain()
        await self._await_rest()
        await self._pause(0)
        event = RerunEnded(
            rerun.step,
            rerun.round,
            round(start_s, 6),
            round(session.now_s(), 6),
            list(range(first, len(session.issued))),
            rerun.repeats,
            rerun.added,
            guards_with(profile, rerun.added),
        )
        session.write(event)

    def _require_rows(self, stages: list[Stage]) -> None:
        so_far = [Stage.model_validate(each.spec) for each in self._session.issued]
        if not rows_last_for(self._session.loaded, so_far + stages):
            raise _Halted(
                "The `order: once` data has too few rows left for another rerun. Add rows, and "
                "give `tasks` to each stage that has `users`."
            )

    async def _await_rest(self) -> None:
        """Wait for work that outlives its task, for as long as `loadgen run` would."""
        session = self._session
        while not session.aborted and not session.problems:
            self._read()
            left_s = self._late_work.watch_until_s(self._quiet_s) - session.now_s()
            if left_s <= 0:
                return
            await anyio.sleep(min(left_s, _POLL_S))

    async def _await_recovery(self, own: Evidence) -> None:
        """Probe with a few tasks until they do as well as the agent did at its best."""
        session, signoff = self._session, self._profile.signoff
        allowed_s = max(_LEAST_PATIENCE_S, 2 * self._profile.deadline)
        if signoff and signoff.settle:
            allowed_s = signoff.settle
        if await self._probe(own, self._probe_users):
            return
        until_s, pause_s = session.now_s() + allowed_s, _FIRST_PAUSE_S
        await self._pause(min(pause_s, allowed_s))
        while not await self._probe(own, 1):  # a few at once may be too many for a small agent
            if session.now_s() >= until_s:
                raise _Halted(
                    f"The target had not recovered after {words.duration(allowed_s)} without "
                    "load, so a rerun would show nothing. If it needs longer, set `signoff.settle`."
                )
            await self._pause(min(pause_s, until_s - session.now_s()))
            pause_s = min(2 * pause_s, allowed_s / _PAUSES)

    async def _probe(self, own: Evidence, users: int) -> bool:
        session = self._session
        self._probes += 1
        stage = probe(self._probes, users)
        self._require_rows([stage])
        await session.issue(stage, "settle")
        await session.drain()
        await self._pause(0)
        index = len(session.issued) - 1
        return has_recovered([task for task in self._read().tasks if task.stage == index], own)

    async def _pause(self, length_s: float) -> None:
        """Sleep. Raises _Halted if the run is stopped."""
        with anyio.move_on_after(length_s):
            await self._session.stopping.wait()
        if self._session.stopping.is_set() or self._session.problems:
            raise _Halted

    def _read(self) -> RunRecords:
        """All the records so far."""
        tasks, calls, events = self._tail.read()
        self._late_work.add(tasks, calls)
        for event in events:
            if isinstance(event, Health):
                self._late_work.add_health(event)
        self._records.tasks.extend(tasks)
        self._records.calls.extend(calls)
        self._records.events.extend(events)
        return self._records
