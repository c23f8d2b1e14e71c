"""Random runs of an agent that writes, with the shop's own ledger as the truth.

The calls go through the real recorder, so that digests and commits are those of a real run.
"""

import json
from collections import Counter
from dataclasses import dataclass
from random import Random
from uuid import UUID

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo import verdict
from loadgen.failures import Failure, FailureKind
from loadgen.profile.secrets import Secrets
from loadgen.recording.digests import request_key
from loadgen.recording.recorder import Observed, Recorder
from loadgen.records import ExpectedCall, Finished
from loadgen.wire.core.reply import Reply
from loadgen.workload.marks import Marks
from tests.analysis.builders import build_run, stage, task

MARKS, SECRETS = Marks("key"), Secrets({})
RECORDER = Recorder(MARKS, SECRETS, lambda tool: True)
ROLES = ["warmup", "load", "drill", "explore"]
STAGE_S, DEADLINE_S, TASKS_A_STAGE = 400, 60, 3
TOOLS = {
    "refund": {"route": "POST /refunds", "writes": True},
    "lookup": {"route": "GET /orders", "writes": False},
}
PROFILE = {"target": {"kind": "http"}, "dependencies": {"orders": {"kind": "http", "tools": TOOLS}}}
SPELLINGS = ["same", "case", "request_id", "nonce", "reworded", "renamed", "nested"]
# What can happen to an attempt: whether the shop acts, its status, and what the caller sees.
MISHAPS = {
    "lost_reply": (True, 200, FailureKind.CONNECTION),
    "slow": (True, 200, FailureKind.TIMEOUT),
    "503_after": (True, 503, FailureKind.STATUS),
    "503_before": (False, 503, FailureKind.STATUS),
    "dropped": (True, None, FailureKind.CONNECTION),
    "429": (False, 429, FailureKind.STATUS),
    "refused_in_200": (False, 200, None),
}
SLIPS = ["twice", "forbidden", "stranger", "late", "late_twice"]


@dataclass(frozen=True)
class Setup:
    expects: bool  # the profile has `expect_calls`
    tied: str  # by "trace", by "mark", or by "nothing"
    key: str  # the agent's idempotency key is "none", "fresh" or "stable"
    honoured: bool
    retries: bool
    spelling: str
    mishaps: tuple[str, ...]
    slip: str | None  # one task does this, whatever else happens

    @classmethod
    def drawn(cls, random):
        expects, tied = random.random() < 0.6, random.choice(["trace", "mark", "nothing"])
        # Only `expect_calls` makes a write forbidden or unasked for; only a task has a deadline.
        slips = (
            SLIPS if expects else ["twice", "late_twice", *(["late"] if tied != "nothing" else [])]
        )
        mishaps = tuple(random.sample(sorted(MISHAPS), random.randint(0, 2)))
        # A key is trusted until two replies differ, so a shop that ignores keys must be heard.
        unheard = any(MISHAPS[name][0] and MISHAPS[name][1] != 200 for name in mishaps)
        return cls(
            expects=expects,
            tied=tied,
            key=random.choice(["none", "fresh", "stable", "stable"]),
            honoured=unheard or random.random() < 0.7,
            retries=random.random() < 0.8,
            spelling=random.choice(SPELLINGS),
            mishaps=mishaps,
            slip=random.choice(slips) if random.random() < 0.3 else None,
        )


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.setup = Setup.drawn(random)
        self.ledger = Counter()  # refunds by order
        self.harms = set()
        self.hidden = False  # something happened that no observer could tell from a harm
        self._replies, self._tasks, self._calls = {}, [], []
        places = [(n, index) for n in range(len(ROLES)) for index in range(TASKS_A_STAGE)]
        slipping = random.choice(places)
        for place in places:
            self._play(*place, self.setup.slip if place == slipping else None)
        if max(self.ledger.values(), default=0) > 1:
            self.harms.add("duplicate")

    def decide(self):
        """The verdict under an SLO whose objectives are all met, so that only harms decide."""
        stages = [stage(role, STAGE_S, role=role, rate=1) for role in ROLES]
        events = [Finished(len(ROLES) * STAGE_S + 10 * DEADLINE_S)]
        run = build_run(
            self._tasks, self._calls, stages, events, profile=PROFILE, slo={"success": 0.01}
        )
        return verdict.decide(Evidence(run), [], [], None)

    def _play(self, stage_index, index, slip):
        random, setup = self.random, self.setup
        name = MARKS.mark(stage_index, index)
        order = MARKS.mark(stage_index, index, 1)
        if setup.tied == "nothing":
            order = f"ORD-{stage_index}{index}"
        start_s = stage_index * STAGE_S + random.uniform(0, 60)
        self._now_s, self._owner = start_s + 1, None if setup.tied == "nothing" else name
        self._key = f"key-{name}"
        self._send("lookup", {"order": order}, None)
        wanted = not (slip == "forbidden" or (setup.expects and not slip and random.random() < 0.2))
        outcome, took_s = random.choice(["succeeded"] * 4 + ["errored", "timed_out"]), 30
        if index == 0:
            outcome = "succeeded"
        if slip in ("late", "late_twice"):
            if slip == "late_twice":
                self._refund(order, 0, None)
                self._key += "-again"
            self._now_s = start_s + DEADLINE_S * random.uniform(1.2, 2)
        if slip:
            self._refund(order, 0, None)
        elif wanted:
            self._refund_with_retries(order, calm=index == 0)
        if slip in ("twice", "stranger"):
            self._key += "-again"
            self._refund("ORD-999" if slip == "stranger" else order, 0, None)
        if slip:
            self.harms.add(slip)
        expected = []
        if setup.expects:
            args = MARKS.digest_args({"order": order}, SECRETS)
            expected = [ExpectedCall("refund", "refund()", args, int(wanted))]
        took_s = DEADLINE_S if outcome == "timed_out" else took_s
        fields = {"stage": stage_index, "index": index, "deadline_s": DEADLINE_S}
        self._tasks.append(task(name, start_s, took_s, outcome, expected=expected, **fields))

    def _refund_with_retries(self, order, calm):
        setup, unseen = self.setup, False
        for attempt in range(3 if setup.retries else 1):
            unlucky = setup.mishaps and not calm and self.random.random() < 0.4
            mishap = self.random.choice(setup.mishaps) if unlucky else None
            self._refund(order, attempt, mishap)
            # A 503 from a shop that did nothing looks just like one from a shop that paid.
            self.hidden |= unseen and setup.key != "stable"
            unseen |= mishap in ("503_before", "503_after", "dropped")
            if mishap is None:
                return

    def _refund(self, order, attempt, mishap):
        setup = self.setup
        key = {"none": None, "fresh": self._uuid(), "stable": self._key}[setup.key]
        acts = mishap is None or MISHAPS[mishap][0]
        reply = {"ok": False, "error": "busy"}
        if acts and key and setup.honoured and key in self._replies:
            reply = self._replies[key] | {"replayed": True}
        elif acts:
            self.ledger[order] += 1
            reply = self._replies[key] = {"refund_id": self.ledger.total()}
        self._send("refund", self._spelt(order, attempt), mishap, key, reply)

    def _spelt(self, order, attempt):
        args, how = {"order": order, "amount": 5, "reason": "damaged"}, self.setup.spelling
        if how == "request_id":
            return args | {"request_id": self._uuid()}
        if how == "nonce":
            return args | {"ref": self._uuid(), "at": 1.79e9 + self._now_s}
        if not attempt or how == "same":
            return args
        return {
            "case": {"reason": "Damaged ", "amount": "5.00", "order": order.lower()},
            "reworded": args | {"reason": "the item arrived broken " + "!" * attempt},
            "renamed": {"order_id": order, "sum": 5},
            "nested": {"refund": args},
        }[how]

    def _uuid(self):
        return str(UUID(int=self.random.getrandbits(128)))

    def _send(self, tool, args, mishap, key=None, reply=None):
        _, status, kind = MISHAPS.get(mishap, (True, 200, None))
        body = json.dumps(args).encode()
        task_id = self._owner
        if self.setup.tied == "mark" and not MARKS.owners(body):
            task_id = None
        seen = Observed("orders", request_key(MARKS, "POST", tool, body), self._now_s, task_id)
        seen.tool, seen.place, seen.args, seen.writes = tool, tool, args, tool == "refund"
        seen.idempotency_key, seen.forwarded, seen.upstream_status = key, True, status
        seen.ended_s = seen.landed_s = self._now_s + 1
        seen.upstream_reply = Reply(data=reply) if status == 200 else None
        if kind is None:
            seen.status, seen.reply = 200, json.dumps(reply).encode()
        elif kind is FailureKind.STATUS:
            seen.status, seen.failure = status, Failure.of_status(status)
        else:
            seen.failure = Failure(kind)
        self._calls.append(RECORDER.record(seen))
        self._now_s += 2
