"""Amplification and storms in the latest attempts of a run that is still going.

What counts as "latest" is measured in attempts and in task lengths, so that it suits an agent of
any pace.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import islice

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.metrics.health import lagging_seconds
from loadgen.analysis.resilience.storm_detection import CALM_FAILURES, MIN_CALLERS
from loadgen.analysis.resilience.storms import Storm, find_storms
from loadgen.records import CallRecord, TaskRecord

_TIMED_TASKS = 50  # the longest of this many latest tasks is the length of a task
_FEWEST_KEPT, _MOST_KEPT = 1000, 10_000  # attempts at each dependency
_TASK_LENGTHS_KEPT = 2
_FEWEST_LATEST = 20  # attempts


class RecentRetries:
    """The latest attempts at each dependency, and their amplification and storms."""

    def __init__(self, run_of: Callable[[Sequence[CallRecord]], RunTables]) -> None:
        self._run_of = run_of
        self._calls: defaultdict[str, deque[CallRecord]] = defaultdict(
            lambda: deque(maxlen=_MOST_KEPT)
        )
        self._heard_s: dict[str, float] = {}  # when each dependency's last attempt was read
        self._tasks_s: deque[float] = deque([0.0], maxlen=_TIMED_TASKS)

    def add(self, tasks: Sequence[TaskRecord], calls: Sequence[CallRecord], now_s: float) -> None:
        """Takes in the records just read, and forgets the attempts that are no longer needed."""
        self._tasks_s += [task.ended_s - task.scheduled_s for task in tasks[-_TIMED_TASKS:]]
        for call in calls:
            self._calls[call.dependency].append(call)
            self._heard_s[call.dependency] = now_s
        kept_s = _TASK_LENGTHS_KEPT * max(self._tasks_s)
        for own in self._calls.values():
            while len(own) > _FEWEST_KEPT and own[0].ended_s < own[-1].ended_s - kept_s:
                own.popleft()

    def figures(self, now_s: float) -> tuple[dict[str, float], list[str]]:
        """Each dependency's amplification, and the dependencies that are in a storm now."""
        amplification, stormy = {}, []
        for name, calls in sorted(self._calls.items()):
            latest = self._latest(calls)
            amplification[name] = self._amplification(calls, latest)
            if storm := self._storm(calls, latest, now_s - self._heard_s[name]):
                amplification[name] = max(amplification[name], storm.peak_amplification)
                stormy.append(name)
        return amplification, stormy

    def _latest(self, calls: deque[CallRecord]) -> list[CallRecord]:
        """The last tenth of the attempts at least, and all that ended within a task's length."""
        since_s = calls[-1].ended_s - max(self._tasks_s)
        recent = sum(call.ended_s >= since_s for call in calls)
        return list(islice(reversed(calls), max(recent, len(calls) // 10, _FEWEST_LATEST)))

    def _amplification(self, calls: deque[CallRecord], latest: list[CallRecord]) -> float:
        """Attempts a call, of the calls that have an attempt among the latest.

        Grouping is not cheap, so only the attempts of tasks that met a failure are grouped.
        """
        troubled = {call.task for call in calls if call.failure is not None}
        troubled &= {call.task for call in latest}
        if not troubled:
            return 1.0
        rows = group_calls(self._run_of([call for call in calls if call.task in troubled]))
        since_s = min(call.ended_s for call in latest)
        logical = rows["logical"]
        going = logical[logical.isin(logical[rows["ended_s"] >= since_s])]
        once = sum(call.task not in troubled for call in latest)
        return float((len(going) + once) / max(going.nunique() + once, 1))

    def _storm(
        self, calls: deque[CallRecord], latest: list[CallRecord], silent_s: float
    ) -> Storm | None:
        """The storm that reaches into the latest attempts, unless all has been quiet since."""
        failures = [call for call in latest if call.failure is not None]
        if len(failures) < MIN_CALLERS or not _often_fail(
            latest[: len(calls) // 10 + _FEWEST_LATEST]
        ):
            return None
        run = self._run_of(calls)
        storms = find_storms(run, group_calls(run), lagging_seconds(run))
        if not storms:
            return None
        storm = storms[-1]
        since = sum(call.failure is None and call.started_s > storm.end_s for call in calls)
        # Attempts are written when they end, so a storm of slow ones is heard of less often.
        attempt_s = max(call.ended_s - call.started_s for call in failures)
        quiet_s = max(*self._tasks_s, attempt_s, (storm.end_s - storm.start_s) / 2)
        over = since >= max(_FEWEST_LATEST, storm.attempts / 10) or silent_s > quiet_s
        return None if over else storm


def _often_fail(calls: list[CallRecord]) -> bool:
    """A cheap test that spares a calm run the search for storms."""
    return sum(call.failure is not None for call in calls) > CALM_FAILURES * len(calls)
