"""`concurrency` and `queue`: a limit on the attempts at a dependency, with a queue before it."""

from collections import OrderedDict

import anyio

from loadgen.gateway.guards.base import Admission, Guard
from loadgen.records import GuardAction


class ConcurrencyGuard(Guard):
    """Slots outlast a stage and a run, as the upstream's work does.

    Each attempt is held to the limit of its own stage.
    """

    def __init__(self) -> None:
        self._holders: set[Admission] = set()
        self._queue: OrderedDict[Admission, anyio.Event] = OrderedDict()

    async def admit(self, admission: Admission) -> GuardAction | None:
        if not self._queue and self._has_slot_for(admission):
            self._holders.add(admission)
            return None
        room = admission.guards.queue
        if room is not None and len(self._queue) >= room:
            return GuardAction.QUEUE_FULL
        turn = self._queue[admission] = anyio.Event()
        await admission.wait_for(turn)
        return None

    def on_release(self, admission: Admission) -> None:
        self._holders.discard(admission)
        self._queue.pop(admission, None)
        while self._queue and self._has_slot_for(next(iter(self._queue))):
            following, turn = self._queue.popitem(last=False)
            self._holders.add(following)
            turn.set()

    def _has_slot_for(self, admission: Admission) -> bool:
        return len(self._holders) < (admission.guards.concurrency or 0)
