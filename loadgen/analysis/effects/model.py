"""The one model of side effects, from which every finding about a write comes.

An *attempt* is one request to a tool. It committed, did not, or nobody can tell, and it belongs to
a task or to none. An *effect* is one thing that happened or may have: a read that succeeded, or a
write with all its replays under one idempotency key, or from a guard's store.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from loadgen.failures import FailureKind
from loadgen.records import ExpectedCall, Outcome


class Harm(StrEnum):
    """The values are the keys of `slo.allow` and summary.json. The gravest comes first."""

    FORBIDDEN = "forbidden_writes"
    DUPLICATE = "duplicate_writes"
    UNASKED = "unasked_writes"
    LATE = "late_writes"

    @property
    def noun(self) -> str:
        """One of them in words, such as "late write"."""
        return self.removesuffix("s").replace("unasked", "unasked-for").replace("_", " ")


class Doubt(StrEnum):
    """Why a harm could be neither shown nor ruled out."""

    FATE_UNKNOWN = "fate_unknown"
    KEY_IGNORED = "key_ignored"  # one idempotency key got two different replies
    LOOKS_ALIKE = "looks_alike"  # it may be the same call in other words
    KEY_REUSED = "key_reused"  # for another write, with the same reply
    IDEMPOTENT_METHOD = "idempotent_method"  # a PUT or DELETE was retried
    UNDECLARED_ROUTE = "undeclared_route"
    UNTIED = "untied"
    ENDED_EARLY = "ended_early"  # before the expectation's arguments were known


class ToolAttempt(NamedTuple):
    """One row of the table of calls. A digest that is missing is None."""

    row: int
    task: str | None
    dependency: str
    tool: str
    writes: bool
    args: dict[str, str]
    started_s: float
    ended_s: float
    landed_s: float  # when the upstream answered
    committed: bool | None  # for a read, whether it succeeded
    failed: bool  # as its caller saw it
    failure: FailureKind | None
    logical: int
    uncertain: bool  # its logical call is a guess
    key: int
    intent: Hashable
    subject: Hashable | None
    marks: list[str]
    folded: dict[str, str]
    idempotency: int | None
    result: Hashable | None
    idempotent_method: bool  # its tool's route is a PUT or a DELETE
    deduped: bool = False  # a guard answered it with the reply to an earlier one

    def matches(self, call: ExpectedCall) -> bool:
        return call.args.items() <= self.args.items()

    def is_about_something_else(self, other: "ToolAttempt") -> bool:
        """Whether each holds a mark that the other lacks."""
        ours, theirs = set(self.marks), set(other.marks)
        return bool(ours - theirs and theirs - ours)


@dataclass(slots=True, eq=False)
class SideEffect:
    attempt: ToolAttempt  # the one that committed, or else the first that may have
    doubt: Doubt | None  # None if it certainly happened
    began_s: float  # when its first attempt was sent
    answered: bool  # its caller got a success, so had no reason to try again


@dataclass(slots=True)
class TaskFacts:
    id: str
    name: str
    outcome: str  # as the generator saw it
    started_s: float
    ended_s: float
    deadline_s: float  # a duration
    due_s: float  # when the deadline passed
    left_s: float  # when loadgen stopped waiting: then, or sooner for the target's `timeout`
    expected: list[ExpectedCall]
    rounds_s: list[float]
    turns_s: list[float]
    attempts: list[ToolAttempt] = field(default_factory=list)
    failures_s: list[float] = field(default_factory=list)  # when any call of its own failed

    @property
    def ran_to_its_end(self) -> bool:
        return self.outcome in (Outcome.SUCCEEDED, Outcome.WRONG)


class HarmfulCall(NamedTuple):
    harm: Harm
    attempt: ToolAttempt
    task: str | None
    doubt: Doubt | None  # None if it is certain


class Finding(NamedTuple):
    """Why a task is wrong."""

    reason: str  # the same words for every failure of a kind
    detail: str


@dataclass
class Review:
    """All that was found, in one task or in a whole run."""

    harms: list[HarmfulCall] = field(default_factory=list)
    unmet: dict[str, Finding] = field(default_factory=dict)  # expectations, by task
    missing: set[str] = field(default_factory=set)  # tools that a task was wrong not to call
    unlisted: list[ToolAttempt] = field(default_factory=list)  # not expected, but no known harm
    # Writes that `dedupe` kept back, and that their tasks may have asked for.
    merged: list[ToolAttempt] = field(default_factory=list)


def effects_of(attempts: Iterable[ToolAttempt]) -> list[SideEffect]:
    """The effects of attempts at one tool, in the order in which they began."""
    groups: dict[Hashable, list[ToolAttempt]] = {}
    latest: dict[Hashable, Hashable] = {}  # the last group that may have run, by intent
    for attempt in attempts:
        group: Hashable
        if not attempt.writes:
            group = "read", attempt.logical
        elif attempt.deduped and latest:  # the repeat may give another reason
            group = latest.get(attempt.intent, latest[None])
        elif attempt.idempotency is None:
            group = "write", attempt.row
        else:
            group = "key", attempt.idempotency
        groups.setdefault(group, []).append(attempt)
        if attempt.committed is not False:
            latest[attempt.intent] = latest[None] = group
    effects = [effect for own in groups.values() for effect in _effects_under_one_key(own)]
    effects.sort(key=lambda effect: effect.began_s)
    _doubt_idempotent_retries(effects)
    return effects


def _doubt_idempotent_retries(effects: list[SideEffect]) -> None:
    """HTTP says that a PUT or DELETE sent again changes nothing, though a service may differ."""
    unanswered = set[Hashable]()
    for effect in effects:
        attempt = effect.attempt
        if attempt.writes and attempt.idempotent_method and effect.doubt is None:
            if attempt.intent in unanswered:
                effect.doubt = Doubt.IDEMPOTENT_METHOD
            if effect.answered:
                unanswered.discard(attempt.intent)
            else:
                unanswered.add(attempt.intent)


def _effects_under_one_key(attempts: list[ToolAttempt]) -> list[SideEffect]:
    possible = [attempt for attempt in attempts if attempt.committed is not False]
    if not possible:
        return []
    answered = not all(attempt.failed for attempt in attempts)
    commits = [attempt for attempt in possible if attempt.committed]
    if not commits:
        return [SideEffect(possible[0], Doubt.FATE_UNKNOWN, possible[0].started_s, answered)]
    first = commits[0]
    effects = [SideEffect(first, None, possible[0].started_s, answered)]
    results = {first.result}
    intents = {first.intent}
    for later in commits[1:]:
        if not first.writes:
            break
        # A service that honours a key replays its reply.
        if None not in (first.result, later.result) and later.result not in results:
            doubt = None if _is_another_write(later, first) else Doubt.KEY_IGNORED
            effects.append(SideEffect(later, doubt, later.started_s, answered))
        elif not first.failed and later.intent not in intents and _is_another_write(later, first):
            effects.append(SideEffect(later, Doubt.KEY_REUSED, later.started_s, answered))
        results.add(later.result)
        intents.add(later.intent)
    return effects


def _is_another_write(later: ToolAttempt, first: ToolAttempt) -> bool:
    if later.marks and first.marks:
        return later.is_about_something_else(first)
    # After a failure, the same key is the agent's own word that this is the same write.
    return not first.failed and later.intent != first.intent and later.subject != first.subject
