"""Runs the real sign-off programme and the real analysis against an agent on a virtual clock."""

import heapq
import json
import math
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import anyio

from benchmarks.virtual_agent import Traits, VirtualAgent
from loadgen import records
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.analysis.summary import Summary
from loadgen.control import Ready
from loadgen.profile.load import Loaded, Source, load
from loadgen.profile.models.stages import Stage
from loadgen.records import CallRecord, Event, Finished, Note, Purpose, StageStarted, TaskRecord
from loadgen.runs.folder import describe
from loadgen.runs.signoff.plan import Plan
from loadgen.runs.signoff.programme import SignOff
from loadgen.workload.arrivals import length_s, offsets_s

_NOWHERE = "http://127.0.0.1:1"  # nothing is sent
_REFUND = {"tool": "refund", "times": 1}
PROFILE: dict[str, Any] = {
    "deadline": "90s",
    "target": {"kind": "http", "url": _NOWHERE, "answer": "reply"},
    "tasks": [
        {"name": "track", "weight": 3, "turns": [{"say": "Where is my order?"}]},
        {"name": "refund", "turns": [{"say": "Refund it."}], "expect_calls": [_REFUND]},
    ],
    "dependencies": {
        "model": {"kind": "openai", "listen": 2, "upstream": _NOWHERE},
        "orders": {
            "kind": "http",
            "listen": 3,
            "upstream": _NOWHERE,
            "tools": {
                "lookup": {"route": "GET /orders/{order}"},
                "refund": {"route": "POST /refunds", "writes": True},
            },
        },
    },
    "signoff": {"rate": 0.7},
    "slo": {"success": 0.95, "p95": "30s", "recovery": "60s"},
}


def loaded_with(**changes: Any) -> Loaded:
    return load(Source("virtual.yaml", json.dumps(PROFILE | changes), "."))


class _Stopping:
    """Stands in for the session's event. A wait with a time limit moves the clock on instead."""

    def __init__(self, session: "VirtualSession") -> None:
        self._session, self.stopped = session, False

    def is_set(self) -> bool:
        return self.stopped

    async def wait(self) -> None:
        self._session.clock_s += round(anyio.current_effective_deadline() - anyio.current_time(), 1)


class VirtualSession:
    """What the programme sees of a run. `stop_if` is asked after each part."""

    def __init__(
        self,
        loaded: Loaded,
        traits: Traits,
        path: Path,
        stop_if: Callable[["VirtualSession"], bool] | None,
    ) -> None:
        self.folder = records.RunFolder(path)
        self.info = describe(loaded, "signoff", "key", Ready(), None, [])
        self.stopping = _Stopping(self)
        self.clock_s = 0.0
        self.issued: list[StageStarted] = []
        self.tasks: list[TaskRecord] = []
        self.calls: list[CallRecord] = []
        self.events: list[Event] = []
        self._profile, self._stop_if = loaded.profile, stop_if
        self._agent = VirtualAgent(traits, loaded.profile.seed)
        self._busy_until_s = 0.0

    def now_s(self) -> float:
        return self.clock_s

    def note(self, text: str) -> None:
        self.write(Note(text))

    def write(self, event: Event) -> None:
        self.events.append(event)
        records.append(self.folder.events, records.encode_lines([event]))

    async def issue(self, stage: Stage, purpose: Purpose | None = None) -> None:
        start_s, seed = self.clock_s, self._profile.seed
        spec = stage.model_dump(mode="json", exclude_none=True)
        issued = StageStarted(len(self.issued), start_s, spec, None, purpose)
        tasks, calls = list[TaskRecord](), list[CallRecord]()

        def play(at_s: float) -> float:
            deadline_s = stage.deadline or self._profile.deadline
            task, own = self._agent.play(issued, stage, len(tasks), at_s, deadline_s)
            tasks.append(task)
            calls.extend(own)
            return task.ended_s

        if stage.rate:
            for offset_s in offsets_s(stage, seed):
                play(start_s + offset_s)
            self.clock_s += length_s(stage, seed) or 0
        else:
            self._agent.rest(start_s)
            users_s, until_s = (
                [start_s] * int(stage.load[1]),
                start_s + (stage.duration or math.inf),
            )
            while len(tasks) < (stage.tasks or math.inf) and users_s[0] < until_s:
                heapq.heappush(users_s, play(heapq.heappop(users_s)))
            self.clock_s = min(max(users_s), until_s)
        issued.end_s = self.clock_s
        self.issued.append(issued)
        self.write(issued)
        self.tasks += tasks
        self.calls += calls
        self._busy_until_s = max([self._busy_until_s, *(task.ended_s for task in tasks)])
        records.append(self.folder.tasks, records.encode_lines(tasks))
        records.append(self.folder.calls, records.encode_lines(calls))

    async def drain(self) -> None:
        self.clock_s = max(self.clock_s, self._busy_until_s)
        if self._stop_if and self._stop_if(self):
            self.stopping.stopped = True

    def evidence(self) -> Evidence:
        events = [*self.events, Finished(self.clock_s)]
        return Evidence(assemble(self.info, self.tasks, self.calls, events))

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.evidence())


def sign_off(
    loaded: Loaded,
    traits: Traits,
    stop_if: Callable[[VirtualSession], bool] | None = None,
    fail_fast: bool = False,
) -> VirtualSession:
    """Run a whole sign-off, and return its session. `fail_fast` only chooses the plan."""
    assert loaded.profile.signoff
    with tempfile.TemporaryDirectory() as folder:
        session = VirtualSession(loaded, traits, Path(folder), stop_if)
        plan = Plan(loaded.profile, loaded.profile.signoff, fail_fast=fail_fast)
        programme = SignOff(session, plan)  # type: ignore[arg-type]
        anyio.run(programme.run)
    return session
