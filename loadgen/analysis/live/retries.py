"""Amplification and storms over the last seconds of a run that is still going."""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.metrics.health import lagging_seconds
from loadgen.analysis.resilience.storm_detection import MIN_CALLERS
from loadgen.analysis.resilience.storms import find_storms
from loadgen.records import CallRecord

_OVER_S = 4.0  # a call or a storm with no attempt for this long is over


class RecentRetries:
    """The attempts of the last seconds, and their amplification and storms.

    Only repeated requests are grouped, as most are sent once and grouping is not cheap.
    """

    def __init__(self, run_of: Callable[[Sequence[CallRecord]], RunTables]) -> None:
        self._run_of = run_of
        self._calls: deque[CallRecord] = deque()
        self._attempts: Counter[str] = Counter()  # by dependency
        self._sent: dict[tuple[str | None, str], int] = {}  # how often each request was

    def add(self, calls: Sequence[CallRecord]) -> None:
        self._calls += calls
        self._attempts.update([call.dependency for call in calls])
        for call in calls:
            self._sent[call.task, call.key] = self._sent.get((call.task, call.key), 0) + 1

    def forget(self, before_s: float) -> None:
        while self._calls and self._calls[0].ended_s < before_s:
            call = self._calls.popleft()
            self._attempts[call.dependency] -= 1
            if left := self._sent.pop((call.task, call.key)) - 1:
                self._sent[call.task, call.key] = left

    def figures(self, now_s: float) -> tuple[dict[str, float], list[str]]:
        """Each dependency's amplification, and the dependencies that are in a storm now."""
        amplification = dict.fromkeys(sorted(+self._attempts), 1.0)
        if len(self._sent) == len(self._calls):
            return amplification, []
        repeated, active = [], Counter[str]()
        for call in self._calls:
            if self._sent[call.task, call.key] > 1:
                repeated.append(call)
            elif call.ended_s > now_s - _OVER_S:
                active[call.dependency] += 1
        for name, rows in group_calls(self._run_of(repeated)).groupby("dependency"):
            # Of the calls still active, or the calm before a storm would water its figure down.
            logical, once = rows["logical"], active[str(name)]
            going = logical[logical.isin(logical[rows["ended_s"] > now_s - _OVER_S])]
            if not once and going.empty:
                going = logical
                once = self._attempts[str(name)] - len(rows)
            amplification[str(name)] = (len(going) + once) / (going.nunique() + once)
        return amplification, self._storms(now_s) if self._may_storm(repeated) else []

    def _may_storm(self, repeated: list[CallRecord]) -> bool:
        """Whether a storm is possible, by a cheap test.

        A storm has many failures, and a second in which most attempts at a dependency fail.
        """
        failures = [call for call in repeated if call.failure is not None]
        if len(failures) < MIN_CALLERS:
            return False
        attempts = Counter((call.dependency, call.started_s // 1) for call in self._calls)
        failed = Counter(
            (c.dependency, c.started_s // 1) for c in self._calls if c.failure is not None
        )
        return any(2 * count > attempts[second] for second, count in failed.items())

    def _storms(self, now_s: float) -> list[str]:
        run = self._run_of(self._calls)
        calls = group_calls(run)
        # Attempts are written when they end, so a storm of slow ones is seen that much later.
        seen_s, late_s = (calls[name][calls["failed"]].max() for name in ("started_s", "ended_s"))
        if late_s <= now_s - _OVER_S:
            return []
        storms = find_storms(run, calls, lagging_seconds(run))
        return sorted({storm.dependency for storm in storms if storm.end_s > seen_s - 1})
