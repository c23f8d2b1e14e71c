"""What one fault does to one attempt, as data that the gateway and the built-in loop both apply.

    sleep(effect.delay_s)
    if effect.forward:
        reply = upstream()
        if effect.needs_reply:                # read it whole first
            body = effect.body_for(reply.body, reply.content_type) if reply is good else None
            if body is None:                  # the fault had nothing to act on
                return reply                  # ...so do not record it
    record effect.kind, effect.at and effect.damage
    send effect.reply, or the upstream's status and headers with `body`; nothing if effect.silent
    then, by effect.ending: finish; break the connection; or wait hang_s and then break it

Latency alone neither needs the reply nor makes one up: the reply streams through untouched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from loadgen.failures import FailureKind
from loadgen.profile.models.stages import FaultKind

# A whole good body and its content type, to the body to send; None where nothing would change.
Rewrite = Callable[[bytes, str], bytes | None]
# A status and a message, to the body of that error in the protocol that the caller speaks.
ErrorBody = Callable[[int, str], bytes]


class InjectedReply(NamedTuple):
    """A reply that a fault sends in place of the upstream's."""

    status: int
    headers: dict[str, str]  # with lower-case names
    body: bytes


@dataclass(frozen=True)
class Effect:
    kind: FaultKind
    at: tuple[int, int]  # for CallRecord.fault_at
    delay_s: float = 0.0
    forward: bool = True  # whether the upstream gets the request
    reply: InjectedReply | None = None
    rewrite: Rewrite | None = None
    ending: Literal["complete", "reset", "hang"] = "complete"
    hang_s: float | None = None  # None is until the caller gives up
    damage: FailureKind | None = None  # to a reply that is delivered, whose reader may not notice

    @property
    def silent(self) -> bool:
        """Whether the caller gets nothing, not even a status."""
        return self.ending != "complete" and self.rewrite is None

    @property
    def needs_reply(self) -> bool:
        """Whether the fault fires only after the upstream has given a complete, good reply."""
        return self.forward and (self.rewrite is not None or self.silent)

    def body_for(self, body: bytes, content_type: str) -> bytes | None:
        """Return the body to send in place of a good one, or None if the fault does not fire."""
        if self.rewrite is None:
            return b""
        try:
            changed = self.rewrite(body, content_type)
        except RecursionError:  # JSON nested too deep to walk
            return None
        return None if changed == body else changed
