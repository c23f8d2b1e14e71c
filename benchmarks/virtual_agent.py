"""An agent on a virtual clock. It makes the records that a run against it would hold."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from random import Random
from typing import Any

from loadgen.profile.models.stages import Fault, Stage
from loadgen.records import CallRecord, Outcome, StageStarted, TaskRecord

_SPREAD = 0.25  # of the logarithm of a task's length
_TOOL_SHARE = 0.02  # of a task's length, for each call to a tool
_MINUTE_S = 60
_BREAKER_CALLS, _BREAKER_FAILURES = 20, 6
_BACKED_UP = 1.0  # task lengths of waiting, at which a fragile agent is set off
_MODEL, _LOOKUP, _REFUND = ("model", None), ("orders", "lookup"), ("orders", "refund")
_ERRORS = {
    "status": "HTTP 503",
    "timeout": "caller gave up",
    "malformed": "malformed reply",
    "lost_reply": "the connection broke",
}


@dataclass(frozen=True)
class Traits:
    """How an agent behaves. With the defaults it is a good one."""

    task_s: float = 10.0
    limit: float = 2.0  # tasks a second that its workers can serve
    fails: float = 0.005  # this share of tasks are wrong
    clump: float = 1.0  # the mean number of those that come together
    stalls: float = 0.0  # this share of tasks take `stalled_for` times as long
    stalled_for: float = 4.0
    down_after_outage_s: float = 0.0
    relapses_after_s: float = math.inf  # so long after an outage, the model is down for a minute
    storms: bool = False  # after an outage or a backlog, its retries keep the model down
    repeats_writes: float = 0.0  # the share of tasks that send a write with no key
    worn_after: float = math.inf  # tasks, after which a fifth of them are wrong
    attempts: int = 3  # for each call
    refunds: float = 0.25  # the share of tasks that write
    quota: float = math.inf  # tasks a second, of which it may save up a minute's worth
    breaker_s: float = 0.0  # it refuses tasks for so long, once 6 of 20 calls to a tool have failed


class VirtualAgent:
    """A fixed number of workers behind one queue. Tasks must be played in the order of time."""

    def __init__(self, traits: Traits, seed: int) -> None:
        self._traits, self._random = traits, Random(seed)
        self._free_s = [0.0] * max(1, round(traits.limit * traits.task_s))
        self._played = 0
        self._failing = self._random.random() < traits.fails
        self._down_s = (math.inf, math.inf)  # from when until when the model is of no use
        self._spent_until_s = -math.inf  # the quota that accrues until then has been used
        self._tool_failures = deque[bool](maxlen=_BREAKER_CALLS)
        self._open_until_s = -math.inf

    def rest(self, at_s: float) -> None:
        """A pause in the load ends a storm."""
        if self._traits.storms and self._down_s[0] < at_s:
            self._down_s = (math.inf, math.inf)

    def play(
        self, issued: StageStarted, stage: Stage, index: int, at_s: float, deadline_s: float
    ) -> tuple[TaskRecord, list[CallRecord]]:
        traits, random = self._traits, self._random
        self._played += 1
        id = f"{issued.index}-{index}"
        refunds = Random(f"{stage.draws or stage.name}/{index // stage.trials}").random()
        steps: list[tuple[str, str | None]] = [_MODEL, _LOOKUP, _MODEL]
        if refunds < traits.refunds:
            steps += [_REFUND, _MODEL]
        length_s = traits.task_s * random.lognormvariate(-(_SPREAD**2) / 2, _SPREAD)
        if random.random() < traits.stalls:
            length_s *= traits.stalled_for
        keyed = random.random() >= traits.repeats_writes
        models = steps.count(_MODEL)
        model_s = length_s * (1 - _TOOL_SHARE * (len(steps) - models)) / models

        name = "refund" if refunds < traits.refunds else "track"
        if self._refuses(at_s):
            ended_s = at_s + _TOOL_SHARE * length_s
            return TaskRecord(
                id, issued.index, index, name, Outcome.ERRORED, at_s, ended_s, deadline_s, at_s
            ), []
        now_s = max(at_s, heapq.heappop(self._free_s))
        if traits.storms and stage.role == "drill" and now_s - at_s > _BACKED_UP * traits.task_s:
            self._go_down(now_s, math.inf)
        until_s, calls = at_s + deadline_s, list[CallRecord]()
        outcome = Outcome.WRONG if self._is_wrong() else Outcome.SUCCEEDED
        for place, (dependency, tool) in enumerate(steps * (stage.depth or 1)):
            fields: dict[str, Any] = {"task": id, "dependency": dependency, "tool": tool}
            fields |= {"key": f"{id}/{place}", "model": tool is None}
            if tool == "refund":
                fields |= {"writes": True, "args": {"order": f"{id}/{place}"}}
                fields |= {"idempotency": f"{id}/{place}" if keyed else None}
            usual_s = _TOOL_SHARE * length_s if tool else model_s
            now_s, spoilt = self._call(issued, stage, fields, now_s, usual_s, until_s, calls)
            outcome = spoilt or outcome
            if spoilt in (Outcome.ERRORED, Outcome.TIMED_OUT):
                break
        heapq.heappush(self._free_s, now_s)
        self._tool_failures.extend(bool(call.error) for call in calls if call.tool)
        record = TaskRecord(
            id, issued.index, index, name, outcome, at_s, min(now_s, until_s), deadline_s, at_s
        )
        record.depth = stage.depth or 1
        return record, calls

    def _refuses(self, at_s: float) -> bool:
        """Whether its breaker is open or its quota is used up."""
        if self._traits.breaker_s and sum(self._tool_failures) >= _BREAKER_FAILURES:
            self._tool_failures.clear()
            self._open_until_s = at_s + self._traits.breaker_s
        until_s = max(self._spent_until_s, at_s - _MINUTE_S) + 1 / self._traits.quota
        if until_s > at_s or at_s < self._open_until_s:
            return True
        self._spent_until_s = until_s
        return False

    def _is_wrong(self) -> bool:
        traits, chance = self._traits, self._random.random()
        fails = 0.2 if self._played > traits.worn_after else traits.fails
        if traits.clump == 1:
            return chance < fails
        if self._failing:
            self._failing = chance > 1 / traits.clump
        else:
            self._failing = chance < fails / (1 - fails) / traits.clump
        return self._failing

    def _call(
        self,
        issued: StageStarted,
        stage: Stage,
        fields: dict[str, Any],
        now_s: float,
        usual_s: float,
        until_s: float,
        calls: list[CallRecord],
    ) -> tuple[float, Outcome | None]:
        """Make one call, with retries. Return when it ended, and the outcome if it spoilt that."""
        unit_s = self._traits.task_s
        for attempt in range(self._traits.attempts):
            if now_s + usual_s > until_s:
                return max(now_s, until_s), Outcome.TIMED_OUT
            place, fault = self._fault(issued, stage, fields, now_s)
            kind = fault.kind if fault else None
            if not fault and fields["model"] and self._down_s[0] <= now_s < self._down_s[1]:
                kind = "status"
            took_s = {"status": 0.01 * unit_s, "timeout": 2 * usual_s}.get(kind or "", usual_s)
            more: dict[str, Any] = {"error": _ERRORS.get(kind or "")}
            if fault:
                more |= {"fault": fault.kind, "fault_at": (issued.index, place)}
            if fields.get("writes"):
                more["committed"] = kind not in ("status", "timeout", "malformed")
            calls.append(CallRecord(started_s=now_s, ended_s=now_s + took_s, **fields | more))
            now_s += took_s
            if not more["error"]:
                return now_s, Outcome.WRONG if kind else None
            now_s += 0.05 * unit_s * 2**attempt * self._random.uniform(0.5, 1)
        return now_s, Outcome.ERRORED

    def _fault(
        self, issued: StageStarted, stage: Stage, fields: dict[str, Any], now_s: float
    ) -> tuple[int, Fault | None]:
        for place, fault in enumerate(stage.faults):
            from_s = issued.start_s + (fault.after or 0)
            until_s = from_s + (fault.lasts or math.inf)
            aimed = fault.dependency == fields["dependency"] and fault.tool in (
                None,
                fields["tool"],
            )
            if not aimed or not from_s <= now_s < until_s:
                continue
            if fault.lasts:
                down_s = math.inf if self._traits.storms else self._traits.down_after_outage_s
                if (relapse_s := until_s + self._traits.relapses_after_s) < math.inf:
                    self._go_down(relapse_s, relapse_s + _MINUTE_S)
                self._go_down(until_s, until_s + down_s)
            if self._random.random() < fault.probability:
                return place, fault
        return 0, None

    def _go_down(self, from_s: float, until_s: float) -> None:
        if self._down_s[0] == math.inf:
            self._down_s = (from_s, until_s)
