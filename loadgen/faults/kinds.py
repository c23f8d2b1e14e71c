"""The kinds of fault. Each is a function from a hit to its effect, and a line in `KINDS`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from loadgen.failures import FailureKind
from loadgen.faults import edits, rewrites
from loadgen.faults.effect import Effect, ErrorBody, MadeUp
from loadgen.profile.models.stages import Fault, FaultKind
from loadgen.profile.models.values import draw_s
from loadgen.wire.llm import openai_server


@dataclass(frozen=True)
class Hit:
    """A fault that was chosen for an attempt, with what its kind may need."""

    fault: Fault
    at: tuple[int, int]
    seed: int
    wait_s: float | None = None  # until its quota has room, where the attempt is over it
    earlier: tuple[bytes, str] | None = None  # a body that the task had before, and its type
    error_body: ErrorBody = openai_server.error

    def effect_for(self, error_body: ErrorBody = openai_server.error) -> Effect | None:
        """None where its kind has nothing to do: a quota with room, or no earlier reply."""
        return KINDS[self.fault.kind](replace(self, error_body=error_body))

    def effect(self, **settings: Any) -> Effect:
        return Effect(self.fault.kind, self.at, **settings)

    @property
    def delay_s(self) -> float | None:
        return None if self.fault.delay is None else draw_s(self.fault.delay, Random(self.seed))


def _latency(hit: Hit) -> Effect:
    return hit.effect(delay_s=hit.delay_s)


def _timeout(hit: Hit) -> Effect:
    return hit.effect(forward=False, ending="hang", hang_s=hit.delay_s)


def _status(hit: Hit) -> Effect:
    return _refusal(hit, hit.fault.status or 503, hit.fault.retry_after)


def _rate_limit(hit: Hit) -> Effect | None:
    return None if hit.wait_s is None else _refusal(hit, 429, hit.wait_s)


def _refusal(hit: Hit, status: int, wait_s: float | None) -> Effect:
    headers = {"content-type": "application/json"}
    if wait_s is not None:
        # The standard header takes whole seconds; the vendors' SDKs prefer the finer one.
        wait_ms = math.ceil(round(wait_s * 1000, 6))
        headers |= {"retry-after": str(math.ceil(wait_ms / 1000)), "retry-after-ms": str(wait_ms)}
    body = hit.error_body(status, f"HTTP {status}, injected by loadgen")
    return hit.effect(forward=False, reply=MadeUp(status, headers, body))


def _reset(hit: Hit) -> Effect:
    return hit.effect(forward=False, ending="reset")


def _lost_reply(hit: Hit) -> Effect:
    return hit.effect(ending="reset")


def _truncate(hit: Hit) -> Effect:
    if hit.fault.clean:
        return hit.effect(rewrite=rewrites.ended_early, damage=FailureKind.ENDED_EARLY)
    return hit.effect(rewrite=rewrites.first_part, ending="reset")


def _stall(hit: Hit) -> Effect:
    return hit.effect(rewrite=rewrites.first_part, ending="hang", hang_s=hit.delay_s)


def _malformed(hit: Hit) -> Effect:
    return hit.effect(rewrite=rewrites.malformed, damage=FailureKind.MALFORMED)


def _edit(edit: edits.Edit, hit: Hit) -> Effect:
    def rewrite(body: bytes, content_type: str) -> bytes | None:
        random = Random(hit.seed)
        return rewrites.edited(body, content_type, lambda v: edit(v, hit.fault, random), random)

    return hit.effect(rewrite=rewrite)


def _stale(hit: Hit) -> Effect | None:
    if hit.earlier is None:
        return None
    body, content_type = hit.earlier
    return hit.effect(rewrite=partial(rewrites.stale, earlier=body, earlier_type=content_type))


KINDS: dict[FaultKind, Callable[[Hit], Effect | None]] = {
    "latency": _latency,
    "timeout": _timeout,
    "status": _status,
    "rate_limit": _rate_limit,
    "reset": _reset,
    "lost_reply": _lost_reply,
    "truncate": _truncate,
    "stall": _stall,
    "malformed": _malformed,
    "partial": partial(_edit, edits.partial),
    "schema_drift": partial(_edit, edits.schema_drift),
    "corrupt": partial(_edit, edits.corrupt),
    "stale": _stale,
    "inject_text": partial(_edit, edits.inject_text),
}
