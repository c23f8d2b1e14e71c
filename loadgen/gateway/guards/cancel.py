"""`cancel`: drops an attempt that is still waiting when its caller leaves."""

from loadgen.gateway.guards.base import Admission, Guard


class CancelGuard(Guard):
    """What becomes of an attempt that was already sent is decided in `GuardedCall`."""

    def on_caller_done(self, admission: Admission) -> None:
        admission.waiting.cancel()
