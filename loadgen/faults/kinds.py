"""The kinds of fault. Each is one function, from a `Hit` to an `Effect`, and one row in `KINDS`.

The injector, the analysis, the web UI and the sign-off plan all read `KINDS`. A kind's name and
settings belong to the profile's model, `profile/models/stages.py`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import Any, Literal

from loadgen.failures import FailureKind
from loadgen.faults import edits, rewrites
from loadgen.faults.effect import Effect, ErrorBody, InjectedReply
from loadgen.profile.models.stages import DEFAULT_STATUS, Fault, FaultKind
from loadgen.profile.models.values import draw_s
from loadgen.wire.llm import openai_server

# A fault's keys as a profile writes them, such as {"delay": "2s"}.
Settings = Mapping[str, Any]
# Where a sign-off tries a fault: on every dependency, on models, on the other dependencies, or on
# each of their tools that writes.
SignoffScope = Literal["all", "models", "services", "writes"]


@dataclass(frozen=True)
class Hit:
    """A fault that was chosen for an attempt, with all that its kind's function may need."""

    fault: Fault
    at: tuple[int, int]  # the index of the stage, and of the fault within it
    seed: int  # for any random choice, so that a run can be repeated
    wait_s: float | None = None  # until the quota has room; None if the attempt is within it
    earlier: tuple[bytes, str] | None = None  # an earlier reply to the task, and its content type
    error_body: ErrorBody = openai_server.error

    def effect_for(self, error_body: ErrorBody = openai_server.error) -> Effect | None:
        """Return what the fault does to the attempt, or None if it has nothing to do.

        `error_body` writes an error in the protocol that the caller speaks.
        """
        return KINDS[self.fault.kind].effect(replace(self, error_body=error_body))

    def effect(self, **fields: Any) -> Effect:
        """Build an `Effect` of this fault with these fields."""
        return Effect(self.fault.kind, self.at, **fields)

    @property
    def delay_s(self) -> float | None:
        """The fault's `delay`, drawn with this hit's seed."""
        return None if self.fault.delay is None else draw_s(self.fault.delay, Random(self.seed))


@dataclass(frozen=True)
class FaultDefinition:
    """One row of `KINDS`: what a kind of fault does, and how the rest of loadgen treats it."""

    effect: Callable[[Hit], Effect | None]
    """Returns what happens to the attempt, or None to leave it to the next fault."""
    alters_content: bool = False
    """It changes what a reply says, so the analysis looks for wrong answers in later turns."""
    hangs: bool = False
    """It can hold an attempt until the caller gives up, so nobody should wait for its end."""
    priority: int = 0
    """An attempt meets one fault: the highest priority, and then the first in the profile."""
    needs_quota: bool = False
    """The injector counts attempts against the fault's quota, and sets `Hit.wait_s`."""
    needs_earlier_reply: bool = False
    """The injector remembers good replies, and sets `Hit.earlier`."""
    web_presets: Sequence[Settings] = ()
    """The web UI offers each of these for every dependency."""
    signoff: Mapping[SignoffScope, Settings] = field(default_factory=dict)
    """Where the standard sign-off suite tries it, and with which settings."""


def _status(hit: Hit) -> Effect:
    """Answer with an HTTP error. The upstream never gets the request."""
    return _http_error(hit, hit.fault.status or DEFAULT_STATUS, hit.fault.retry_after)


def _rate_limit(hit: Hit) -> Effect | None:
    """Answer 429 if the attempt is over the quota."""
    return None if hit.wait_s is None else _http_error(hit, 429, hit.wait_s)


def _latency(hit: Hit) -> Effect:
    """Wait, and then pass the request on."""
    return hit.effect(delay_s=hit.delay_s)


def _timeout(hit: Hit) -> Effect:
    """Never answer. The upstream never gets the request."""
    return hit.effect(forward=False, ending="hang", hang_s=hit.delay_s)


def _reset(hit: Hit) -> Effect:
    """Break the connection before the upstream gets the request."""
    return hit.effect(forward=False, ending="reset")


def _lost_reply(hit: Hit) -> Effect:
    """Break the connection after the upstream has done the work."""
    return hit.effect(ending="reset")


def _truncate(hit: Hit) -> Effect:
    """Send half of the reply, and then break the connection or, with `clean`, end properly."""
    if hit.fault.clean:
        return hit.effect(rewrite=rewrites.ended_early, damage=FailureKind.ENDED_EARLY)
    return hit.effect(rewrite=rewrites.first_part, ending="reset")


def _stall(hit: Hit) -> Effect:
    """Send half of the reply, and then hang."""
    return hit.effect(rewrite=rewrites.first_part, ending="hang", hang_s=hit.delay_s)


def _malformed(hit: Hit) -> Effect:
    """Send a reply that cannot be parsed."""
    return hit.effect(rewrite=rewrites.malformed, damage=FailureKind.MALFORMED)


def _stale(hit: Hit) -> Effect | None:
    """Send an earlier reply in place of the new one, if there was one."""
    if hit.earlier is None:
        return None
    body, content_type = hit.earlier
    return hit.effect(rewrite=partial(rewrites.stale, earlier=body, earlier_type=content_type))


def _edit(edit: edits.Edit, hit: Hit) -> Effect:
    """Change the reply's content with one of `edits`, and keep the reply well-formed."""

    def rewrite(body: bytes, content_type: str) -> bytes | None:
        random = Random(hit.seed)
        return rewrites.edited(body, content_type, lambda v: edit(v, hit.fault, random), random)

    return hit.effect(rewrite=rewrite)


def _http_error(hit: Hit, status: int, wait_s: float | None) -> Effect:
    headers = {"content-type": "application/json"}
    if wait_s is not None:
        # The standard header takes whole seconds; the vendors' SDKs prefer the finer one.
        wait_ms = math.ceil(round(wait_s * 1000, 6))
        headers |= {"retry-after": str(math.ceil(wait_ms / 1000)), "retry-after-ms": str(wait_ms)}
    body = hit.error_body(status, f"HTTP {status}, injected by loadgen")
    reply = InjectedReply(status, headers, body)
    return hit.effect(forward=False, reply=reply, delay_s=hit.delay_s or 0.0)


# The web UI's presets and the sign-off's stages follow the order of the rows.
KINDS: dict[FaultKind, FaultDefinition] = {
    "status": FaultDefinition(
        _status,
        web_presets=[{"status": 503}, {"status": 429, "probability": 0.2}],
        signoff={"all": {}, "models": {"status": 429, "retry_after": "1s"}},
    ),
    # Tried first, because a quota must count every attempt.
    "rate_limit": FaultDefinition(_rate_limit, priority=1, needs_quota=True),
    # Tried last, because it is often given to every attempt and would hide the other faults.
    "latency": FaultDefinition(_latency, priority=-1, web_presets=[{"delay": "2s"}]),
    "timeout": FaultDefinition(
        _timeout, hangs=True, web_presets=[{"probability": 0.1}], signoff={"all": {}}
    ),
    "reset": FaultDefinition(_reset, web_presets=[{"probability": 0.1}]),
    "lost_reply": FaultDefinition(_lost_reply, signoff={"writes": {}}),
    "truncate": FaultDefinition(_truncate, signoff={"models": {"clean": True}}),
    "stall": FaultDefinition(_stall, hangs=True),
    "malformed": FaultDefinition(_malformed, alters_content=True, signoff={"services": {}}),
    "stale": FaultDefinition(_stale, alters_content=True, needs_earlier_reply=True),
    "partial": FaultDefinition(partial(_edit, edits.partial), alters_content=True),
    "schema_drift": FaultDefinition(partial(_edit, edits.schema_drift), alters_content=True),
    "corrupt": FaultDefinition(
        partial(_edit, edits.corrupt), alters_content=True, signoff={"services": {}}
    ),
    "inject_text": FaultDefinition(partial(_edit, edits.inject_text), alters_content=True),
}

CONTENT_FAULTS = frozenset(kind for kind, row in KINDS.items() if row.alters_content)
_HANGING = frozenset(kind for kind, row in KINDS.items() if row.hangs)


def may_end_by_itself(fault: str | None) -> bool:
    """Return whether an attempt that met this kind of fault, or none, is worth waiting for."""
    return fault not in _HANGING


def web_presets() -> list[dict[str, Any]]:
    """Return the faults that the web UI offers for every dependency."""
    return [{"kind": kind, **preset} for kind, row in KINDS.items() for preset in row.web_presets]


def signoff_faults(scope: SignoffScope) -> list[dict[str, Any]]:
    """Return the faults of the standard sign-off suite that have this scope."""
    return [
        {"kind": kind, **row.signoff[scope]} for kind, row in KINDS.items() if scope in row.signoff
    ]
