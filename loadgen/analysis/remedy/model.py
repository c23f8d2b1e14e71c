"""The shape of `remedies` and `remedy_search` in summary.json."""

from typing import Any, Literal

import msgspec

from loadgen.analysis.shipping.model import Shipping

GuardsByDependency = dict[str, dict[str, Any]]  # as a profile spells them


class RerunFigures(msgspec.Struct, frozen=True):
    """The stages that were rerun, with the guards or without."""

    tasks: int
    success: float | None
    p50_ms: float | None
    p95_ms: float | None
    deadline_ms: float | None  # as in the headline figures
    duplicate_writes: int | None
    self_sustaining_storms: int


class GuardPrice(msgspec.Struct, frozen=True):
    """What the guards cost the tasks of `after`."""

    tasks_refused: int | None  # failed after a refusal; None if refusals were tied to no task
    attempts_refused: int
    latency_added_ms: float | None  # the mean time that guards held a task's attempts


class FailureChange(msgspec.Struct, frozen=True):
    """One failure, without the guards and with them."""

    failure: str
    result: Literal["cured", "left", "new", "unproven"]
    before: str | None  # what was measured; None if its stages were not run
    after: str | None
    seen_without: int  # in how many of the `rounds`
    seen_with: int


class Remedy(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `remedies`: a set of guards that was tried."""

    guards: GuardsByDependency
    verdict: str  # with these guards: of the whole profile if confirmed, or else of `stages`
    confirmed: bool
    finding: str  # why it is confirmed, or is not
    stages: list[str]
    rounds: int  # of the confirmation; with none, `before` is the first run
    before: RerunFigures
    after: RerunFigures
    price: GuardPrice
    failures: list[FailureChange]
    leaves: list[str]  # the failures that are left or new
    shipping: list[Shipping] = []  # only if confirmed


class RemedySearch(msgspec.Struct, frozen=True, kw_only=True):
    """`remedy_search`: why these guards were tried, and what that took."""

    finding: str
    causes: list[str]  # what guards might cure
    beyond_guards: list[str]  # each failure that no guard can help, and why
    stopped: list[str]  # why the reruns ended early
    reruns: int
    tasks: int  # these two are beyond those of the agent as it is
    spent: float | None
