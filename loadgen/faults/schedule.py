"""Decides which fault, if any, each attempt meets.

    attempt = Attempt(dependency, tool, owner, key, now_s, len(request_body))
    effect = injector.choose(attempt)         # once, before it is sent; see effect.py
    injector.observe(attempt, now_s, tokens, body, content_type)  # after a good upstream reply

A fault applies to the tasks of its own stage, for as long as they run. One with `after` or `for`
applies only while its window is open, and also to what is left of a warm-up. Where the task is not
known, the stage is the latest to have begun. The choice is a hash of the seed, the fault, the task
and how many attempts that task has made, so timing and workers do not alter it.
"""

import hashlib
import math
import re
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.faults.effect import Effect
from loadgen.faults.kinds import KINDS, Hit
from loadgen.faults.quota import Charge, Quota
from loadgen.profile.models.stages import Fault
from loadgen.recording.usage import prompt_bytes, reply_allowance
from loadgen.records import StageStarted
from loadgen.workload.marks import MARK_SHAPE, Owner

MAX_COUNTERS = 200_000
MAX_REMEMBERED_BYTES = 32 * 2**20
MAX_BODY_BYTES = 2**20  # a larger reply is not remembered
_ENTRY_BYTES = 400  # what a remembered reply costs beside its body
_MARK = re.compile(MARK_SHAPE.encode())

_Slot = tuple[Owner | None, str, str | None, str | None]  # task, dependency, tool, request key


@dataclass
class Attempt:
    """One attempt at a call. It is plain data, as the gateway sends it between its processes."""

    dependency: str
    tool: str | None
    owner: Owner | None
    key: str  # digests.request_key
    started_s: float
    request_bytes: int = 0
    reply_tokens: int = 0  # what a token quota should hold back for a model's reply
    # Estimates that its reply will correct, each with the place of its quota's fault.
    charges: list[tuple[tuple[int, int], Charge]] = field(default_factory=list, init=False)

    def size_for_model(self, request: bytes) -> None:
        """Set the two sizes as they are for a request to a model."""
        self.request_bytes, self.reply_tokens = prompt_bytes(request), reply_allowance(request)


class _StageFault(NamedTuple):
    fault: Fault
    at: tuple[int, int]
    draws: str
    quota: Quota | None


@dataclass
class _Stage:
    start_s: float
    end_s: float
    draws: str
    faults: list[_StageFault]
    warms_up: bool


class Injector:
    """Chooses a fault for each attempt, from the stages that it has been given."""

    def __init__(self, seed: int, workers: int = 1) -> None:
        """Start with no stages. Each of the `workers` has its own injector and share of a quota."""
        self._seed = seed
        self._workers = workers
        self._stages: dict[int, _Stage] = {}
        self._faulted: set[str] = set()
        self._stale: set[tuple[str, str | None]] = set()
        self._token_quotas: dict[tuple[int, int], Quota] = {}
        self._metered: set[tuple[str, str | None]] = set()  # by one of those
        self._counts: OrderedDict[_Slot, int] = OrderedDict()
        self._replies: OrderedDict[_Slot, tuple[bytes, str]] = OrderedDict()
        self._remembered_bytes = 0

    def add(self, stage: StageStarted) -> None:
        for earlier in self._stages.values():
            if earlier.end_s == math.inf:
                earlier.end_s = stage.start_s
        draws = str(stage.spec.get("draws") or stage.spec.get("name"))
        stage_faults = []
        for place, fault in enumerate(map(Fault.model_validate, stage.spec.get("faults") or ())):
            definition = KINDS[fault.kind]
            quota = Quota(fault, self._workers) if definition.needs_quota else None
            stage_faults.append(_StageFault(fault, (stage.index, place), draws, quota))
            self._faulted.add(fault.dependency)
            if quota and quota.counts_tokens:
                self._token_quotas[stage.index, place] = quota
                self._metered.add((fault.dependency, fault.tool))
            if definition.needs_earlier_reply:
                self._stale.add((fault.dependency, fault.tool))
        end_s = math.inf if stage.end_s is None else stage.end_s
        warms_up = stage.spec.get("role") == "warmup"
        self._stages[stage.index] = _Stage(stage.start_s, end_s, draws, stage_faults, warms_up)

    def cut(self, at_s: float) -> None:
        for stage in self._stages.values():
            stage.end_s = min(stage.end_s, at_s)

    def choose(self, attempt: Attempt) -> Effect | None:
        hit = self.hit(attempt)
        return hit.effect_for() if hit else None

    def count(self, attempt: Attempt) -> tuple[int, int]:
        """Count an attempt. Return its number in the task, at the dependency and at the tool."""
        place = attempt.owner, attempt.dependency
        return self._count((*place, None, "any tool")), self._count((*place, attempt.tool, None))

    def hit(self, attempt: Attempt) -> Hit | None:
        """Count an attempt, and return the first fault that has an effect on it."""
        owner, dependency, tool = attempt.owner, attempt.dependency, attempt.tool
        at_dependency, at_tool = self.count(attempt)
        own = self._stages.get(owner.stage) if owner else None
        task = (own and own.draws, owner and owner.place)
        for fault, at, draws, quota in self._active_faults(attempt, own):
            if fault.step and (
                not owner or fault.step != (at_tool if fault.tool else at_dependency)
            ):
                continue
            identity = repr((self._seed, draws, at[1], task, dependency, tool, at_tool))
            digest = hashlib.blake2b(identity.encode(), digest_size=16).digest()
            if int.from_bytes(digest[:8]) >= fault.probability * 2**64:
                continue
            wait_s = self._wait_s(quota, at, attempt) if quota else None
            seed = int.from_bytes(digest[8:])
            hit = Hit(fault, at, seed, wait_s, self._earlier(attempt))
            if hit.effect_for():
                return hit
        return None

    def may_hit(self, dependency: str) -> bool:
        """Whether any stage so far has a fault for it."""
        return dependency in self._faulted

    def wants_bodies(self, dependency: str, tool: str | None) -> bool:
        """Whether `observe` has a use for the body."""
        return (dependency, tool) in self._stale or (dependency, None) in self._stale

    def depends_on_replies(self, dependency: str, tool: str | None) -> bool:
        """Whether what `observe` was told can alter a choice."""
        metered = (dependency, tool) in self._metered or (dependency, None) in self._metered
        return metered or self.wants_bodies(dependency, tool)

    def observe(
        self,
        attempt: Attempt,
        now_s: float,
        tokens: int | None,
        body: bytes | None = None,
        content_type: str = "",
    ) -> None:
        """Take note of a reply as the upstream gave it. Only a good one has a `body`.

        `tokens` is input plus output: 0 if the model did no work, and None if it is not known.
        """
        if tokens is not None:
            for at, charge in attempt.charges:
                self._token_quotas[at].correct(charge, tokens, now_s)
        if body is None or len(body) > MAX_BODY_BYTES:
            return
        if not self.wants_bodies(attempt.dependency, attempt.tool):
            return
        place = (attempt.owner, attempt.dependency, attempt.tool)
        # Unattributed requests may be any task's, so a reply that names one is not served again.
        if (*place, attempt.key) not in self._replies and (attempt.owner or not _MARK.search(body)):
            self._remember((*place, attempt.key), body, content_type)
        if attempt.owner:
            self._remember((*place, None), body, content_type)

    def unkept_quotas(self) -> list[str]:
        """A sentence for each token quota that this worker has found it cannot keep."""
        return [quota.problem for quota in self._token_quotas.values() if quota.problem]

    def _active_faults(self, attempt: Attempt, task_stage: _Stage | None) -> list[_StageFault]:
        """Return the faults that apply to this attempt, in the order in which they are tried."""
        now_s = attempt.started_s
        begun = (s for s in reversed(self._stages.values()) if s.start_s <= min(now_s, s.end_s))
        current = next(begun, None)
        if attempt.owner is None:
            task_stage = current
        active = []
        if task_stage:
            active += [each for each in task_stage.faults if not each.fault.windowed]
        exposed = task_stage is None or task_stage is current or task_stage.warms_up
        if current and exposed and now_s < current.end_s:
            for each in current.faults:
                if each.fault.windowed:
                    opens_s = current.start_s + (each.fault.after or 0)
                    if opens_s <= now_s < opens_s + (each.fault.lasts or math.inf):
                        active.append(each)
        matching = [
            each
            for each in active
            if each.fault.dependency == attempt.dependency
            and each.fault.tool in (None, attempt.tool)
        ]
        return sorted(matching, key=lambda each: (-KINDS[each.fault.kind].priority, each.at))

    def _wait_s(self, quota: Quota, at: tuple[int, int], attempt: Attempt) -> float | None:
        taken = quota.take(attempt.request_bytes, attempt.started_s, attempt.reply_tokens)
        if not isinstance(taken, Charge):
            return taken
        if quota.counts_tokens:
            attempt.charges.append((at, taken))
        return None

    def _count(self, slot: _Slot) -> int:
        self._counts[slot] = count = self._counts.pop(slot, 0) + 1
        if len(self._counts) > MAX_COUNTERS:
            self._counts.popitem(last=False)
        return count

    def _earlier(self, attempt: Attempt) -> tuple[bytes, str] | None:
        """Return the task's first reply to this request, or else its latest from this tool."""
        place = (attempt.owner, attempt.dependency, attempt.tool)
        return self._replies.get((*place, attempt.key)) or self._replies.get((*place, None))

    def _remember(self, slot: _Slot, body: bytes, content_type: str) -> None:
        if replaced := self._replies.pop(slot, None):
            self._remembered_bytes -= len(replaced[0]) + _ENTRY_BYTES
        self._replies[slot] = (body, content_type)
        self._remembered_bytes += len(body) + _ENTRY_BYTES
        while self._remembered_bytes > MAX_REMEMBERED_BYTES:
            _, (oldest, _) = self._replies.popitem(last=False)
            self._remembered_bytes -= len(oldest) + _ENTRY_BYTES
