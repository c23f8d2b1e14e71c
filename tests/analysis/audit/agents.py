"""Made-up records of an audit, for an agent whose habits are known by construction."""

from loadgen.analysis.audit.figures import audit_figures
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.failures import FailureKind
from tests.analysis.builders import build_run, call, task

STAGE_S = 1000
FAULTS = {
    "outage": {"kind": "status"},
    "429": {"kind": "status", "status": 429, "retry_after": "4s"},
    "hang": {"kind": "timeout"},
    "lost": {"kind": "lost_reply", "tool": "refund"},
    "leave": {"kind": "latency", "delay": "8s"},
}
DOWN = {"error": "HTTP 503", "status": 503, "fault": "status"}
HUNG_UP = {"error": "caller gave up", "failure": FailureKind.TIMEOUT}
LEFT = {"outcome": "timed_out", "failure": FailureKind.DEADLINE}


class Audit:
    """Five healthy tasks of 20 s, and then whatever stages a test adds. `speed` scales all time."""

    def __init__(self, healthy=((1, {}),), name="orders", tied=True, speed=1):
        """`healthy` has the start and the fields of each call that a healthy task makes."""
        self.name, self.tied, self.speed = name, tied, speed
        self.stages, self.tasks, self.calls = [], [], []
        self._add({"name": "unloaded", "role": "baseline"}, 5, healthy, {"outcome": "succeeded"})

    def stage(self, kind, attempts, tasks=2, **ending):
        """`attempts` has a start and fields for each, or is a function of the task's number."""
        fault = FAULTS[kind] | {"dependency": self.name}
        spec = {"name": kind, "role": "drill", "faults": [fault]}
        if kind == "leave":
            spec["deadline"] = "5s"
            fault["delay"] = f"{8 / self.speed}s"
        self._add(spec, tasks, attempts, {"outcome": "errored"} | ending)
        return self

    def usual(self):
        """The three stages that every dependency gets, met with one attempt each."""
        self.stage("outage", [(1, DOWN)], 10)
        self.stage("429", [(1, DOWN | {"retry_after_s": 4})])
        return self.stage("hang", [(1, HUNG_UP | {"fault": "timeout", "took_s": 3})])

    def _add(self, spec, count, attempts, ending):
        index, speed = len(self.stages), self.speed
        self.stages.append(spec | {"users": 5, "duration": f"{STAGE_S / speed}s"})
        took_s = ending.pop("took_s", 20) / speed
        for n in range(count):
            id, start_s = f"S{index}N{n}", (index * STAGE_S + n // 5 * 100) / speed
            self.tasks.append(task(id, start_s, took_s, stage=index, index=n, **ending))
            for at_s, given in attempts(n) if callable(attempts) else attempts:
                fields = {"dependency": self.name, "took_s": 0.5} | given
                fields["key"] = f"{id} {fields.get('key')}"
                fields["took_s"] /= speed
                if "fault" in fields:
                    fields["fault_at"] = index, 0
                self.calls.append(call(id if self.tied else None, start_s + at_s / speed, **fields))

    def evidence(self, declared=None, profile=None, **info):
        info["profile"] = {"dependencies": {self.name: declared or {}}} | (profile or {})
        return Evidence(build_run(self.tasks, self.calls, self.stages, command="audit", **info))

    def analysed(self, *args, **info):
        evidence = self.evidence(*args, **info)
        return evidence, summarise(evidence)

    def figures(self, *args, **info):
        return audit_figures(self.evidence(*args, **info))[self.name]
