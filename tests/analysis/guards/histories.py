"""Guarded runs whose right figures are known."""

import heapq
from collections import Counter

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.failures import FailureKind
from loadgen.records import GuardAction, Uncounted
from tests.analysis.builders import build_run, call, task
from tests.analysis.resilience.simulator import Simulation

GUARDS = {"orders": {"concurrency": 2, "queue": 0, "retry_budget": 0.1, "cancel": True}}
_FAILURES = {
    GuardAction.QUEUE_FULL: FailureKind.GUARD,
    GuardAction.OVER_BUDGET: FailureKind.GUARD,
    GuardAction.DROPPED: FailureKind.TIMEOUT,
    GuardAction.CANCELLED: FailureKind.TIMEOUT,
}


def guarded(task_id, at_s, took_s=0.01, action=None, wait_s=0.0, **fields):
    """One attempt under guards, as the gateway records it."""
    if action is not None:
        action = GuardAction(action)
        if failure := _FAILURES.get(action):
            fields |= {"failure": failure, "error": failure.sentence()}
        if not action.reached_upstream:
            fields["uncounted"] = Uncounted.UNSENT
            if fields.get("writes"):
                fields["committed"] = False
    return call(task_id, at_s, took_s, guard=action, guard_wait_s=wait_s, **fields)


def summary_of(tasks, calls, guards=GUARDS, **fields):
    return summarise(Evidence(build_run(tasks, calls, guards=guards, **fields)))


def mixed():
    """100 tasks with one call each. The last 40 meet the guards, ten in each of four ways."""
    tasks, calls = [], []
    for n in range(100):
        name, at_s, outcome = f"t{n}", n / 2, "succeeded"
        if n < 60:
            calls.append(guarded(name, at_s + 0.1, 0.5, wait_s=0.2))
        elif n < 70:
            calls.append(guarded(name, at_s + 0.1, 0.1, "queue_full"))
            calls.append(guarded(name, at_s + 0.3, 0.3))
        elif n < 80:
            calls.append(guarded(name, at_s + 0.1, 0.3, error="HTTP 500", status=500))
            calls.append(guarded(name, at_s + 0.5, 0.1, "over_budget"))
            outcome = "errored"
        elif n < 90:
            calls.append(guarded(name, at_s + 0.1, 0.6, "dropped", wait_s=0.6))
            outcome = "errored"
        else:
            calls.append(guarded(name, at_s + 0.1, 0.6, "cancelled", wait_s=0.1))
            outcome = "errored"
        tasks.append(task(name, at_s, 1, outcome, index=n))
    return tasks, calls


class GuardedSimulation(Simulation):
    """The simulation behind guards. `served` is the server's own count of requests, by key.

    `limit` bounds the requests that the server holds. With `jams_s`, all later ones are refused.
    """

    def __init__(self, scenario, budget=None, limit=None, jams_s=None):
        self._budget, self._limit, self._jams_s = budget, limit, jams_s
        self._tokens, self._open_s = 3.0, []
        self._offered, self.served = Counter(), Counter()
        super().__init__(scenario)

    def summary(self, slo):
        own = {"concurrency": self._limit} if self._limit else {"retry_budget": self._budget}
        guards = {"api": own}
        return summary_of(self._tasks, self._calls, guards, stages=self._scenario.stages, slo=slo)

    def _serve(self, record):
        record.guard, record.guard_wait_s = self._refusal(record), 0.0
        if record.guard:
            record.failure, record.uncounted = FailureKind.GUARD, Uncounted.UNSENT
            return
        self.served[record.task, record.key] += 1
        super()._serve(record)
        heapq.heappush(self._open_s, max(self._free_s))

    def _refusal(self, record):
        self._offered[record.task, record.key] += 1
        while self._open_s and self._open_s[0] <= self._now_s:
            heapq.heappop(self._open_s)
        jammed = self._jams_s is not None and self._now_s >= self._jams_s
        if jammed or (self._limit and len(self._open_s) >= self._limit):
            return GuardAction.QUEUE_FULL
        if self._budget is None:
            return None
        if self._offered[record.task, record.key] == 1:
            self._tokens = min(self._tokens + self._budget, 3)
        elif self._tokens < 1:
            return GuardAction.OVER_BUDGET
        else:
            self._tokens -= 1
        return None
