"""`retry_budget`: lets through only so many retries for each first attempt.

An attempt is a retry if its SDK says so, or if its task goes back to a route where it has failed.
"""

from collections import defaultdict

import anyio

from loadgen.gateway.guards.base import Admission, Guard
from loadgen.gateway.guards.messages import Arrival
from loadgen.records import GuardAction
from loadgen.sandbox.recent import Recent
from loadgen.targets.core.retry import RetryBudget

_MAX_ROUTES = 100_000
_MAX_FAILURES = 256  # remembered for one route
# A retry can overtake the hang-up before it. It waits for that for this share of the earlier
# attempt's age, so attempts that are sent side by side hardly wait at all.
_HANG_UP_GRACE = 0.02
_ANY_REQUEST = ""


class RetryBudgetGuard(Guard):
    """Each stage has a budget of its own, so that none pays for the one before it."""

    def __init__(self) -> None:
        self._unanswered: defaultdict[str, dict[Admission, None]] = defaultdict(dict)
        self.forget()

    def forget(self) -> None:
        self._budgets: dict[int | None, RetryBudget] = {}
        # For each failure that is yet to be retried, the request that would count as its retry.
        self._failures = Recent[list[str]](_MAX_ROUTES)

    async def admit(self, admission: Admission) -> GuardAction | None:
        arrival, route = admission.arrival, _route_of(admission.arrival)
        if arrival.owner and not (arrival.sdk_retry or self._failures.get(route, [])):
            await self._await_hang_up(admission, route)
        if not admission.caller_done.is_set():
            self._unanswered[route][admission] = None
        if admission.stage not in self._budgets:
            self._budgets[admission.stage] = RetryBudget(admission.guards.retry_budget or 0)
        budget = self._budgets[admission.stage]
        if self._is_retry(arrival):
            return None if budget.withdraw() else GuardAction.OVER_BUDGET
        budget.deposit()
        return None

    def on_caller_done(self, admission: Admission) -> None:
        arrival, route = admission.arrival, _route_of(admission.arrival)
        self._stop_watching(admission)
        # With no task, the next such request may be anyone's. If refusing it made the one after
        # it a retry too, none would ever get through again.
        endless = arrival.owner is None and admission.action is GuardAction.OVER_BUDGET
        if admission.failed and not endless:
            request = _ANY_REQUEST if admission.transient else arrival.key
            self._failures.put(route, [*self._failures.get(route, []), request][-_MAX_FAILURES:])

    def on_release(self, admission: Admission) -> None:
        self._stop_watching(admission)

    def _stop_watching(self, admission: Admission) -> None:
        route = _route_of(admission.arrival)
        self._unanswered[route].pop(admission, None)
        if not self._unanswered[route]:
            del self._unanswered[route]

    async def _await_hang_up(self, admission: Admission, route: str) -> None:
        if oldest := next(iter(self._unanswered.get(route, ())), None):
            with anyio.move_on_after(_HANG_UP_GRACE * (anyio.current_time() - oldest.arrived_s)):
                await admission.wait_for(oldest.caller_done)

    def _is_retry(self, arrival: Arrival) -> bool:
        """Tell whether it is a retry. A failure makes one attempt a retry, and is used up."""
        if arrival.owner is None and arrival.sdk_retry == 0:
            return False
        failures = self._failures.get(_route_of(arrival), [])
        for request in (arrival.key, _ANY_REQUEST):
            if request in failures:
                failures.remove(request)
                return True
        return bool(arrival.sdk_retry)


def _route_of(arrival: Arrival) -> str:
    """Where a retry of this attempt would go. With no task, only the same request is one."""
    return f"{arrival.owner.id} {arrival.route}" if arrival.owner else arrival.key
