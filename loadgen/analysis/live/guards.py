"""What guards have done so far in a run that is still going."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from loadgen.records import CallRecord, GuardAction

_RESULTS = {
    GuardAction.QUEUE_FULL: "refused",
    GuardAction.OVER_BUDGET: "refused",
    GuardAction.DROPPED: "dropped",
    GuardAction.DEDUPED: "deduped",
}


class GuardCounts(msgspec.Struct, frozen=True):
    """One dependency's attempts under guards. They sum to those that the agent offered."""

    forwarded: int = 0
    refused: int = 0
    dropped: int = 0
    deduped: int = 0


class GuardTally:
    """Counts the attempts that met guards, by dependency."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, calls: Sequence[CallRecord]) -> None:
        for call in calls:
            if call.guard is not None:
                self._counts[call.dependency][_RESULTS.get(call.guard, "forwarded")] += 1
            elif call.guard_wait_s is not None:
                self._counts[call.dependency]["forwarded"] += 1

    def figures(self) -> dict[str, GuardCounts]:
        return {name: GuardCounts(**counts) for name, counts in sorted(self._counts.items())}
