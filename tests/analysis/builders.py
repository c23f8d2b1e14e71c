"""Builds synthetic runs from records, with defaults for whatever a test does not care about."""

from collections.abc import Iterable, Sequence
from typing import Any

from loadgen.analysis.data.tables import RunTables, assemble
from loadgen.profile.models.stages import Stage
from loadgen.records import (
    FORMAT,
    CallRecord,
    Event,
    Finished,
    Outcome,
    RunInfo,
    StageStarted,
    TaskRecord,
)


def info(**fields: Any) -> RunInfo:
    defaults: dict[str, Any] = {
        "format": FORMAT, "name": "test", "command": "run", "started": "2026-01-01T00:00:00Z",
        "seed": 0, "key": "key", "workers": 1, "simulated": False, "profile": {}, "slo": None,
        "cost": None, "claim": None, "hashes": {}, "versions": {},
    }  # fmt: skip
    return RunInfo(**defaults | fields)


def stage(name: str = "peak", duration_s: float = 60, **spec: Any) -> dict[str, Any]:
    """A stage in the profile's terms: 10 tasks a second unless `rate` or `users` is given."""
    load = {} if "users" in spec else {"rate": 10}
    return {"name": name, "duration": f"{duration_s:g}s"} | load | spec


def fault(after_s: float | None = None, for_s: float | None = None, **spec: Any) -> dict[str, Any]:
    """A fault in the profile's terms: 503s from `orders` unless told otherwise."""
    times = {"after": after_s, "for": for_s}
    window = {name: f"{time_s:g}s" for name, time_s in times.items() if time_s is not None}
    return {"dependency": "orders", "kind": "status"} | window | spec


def task(
    id: str, at_s: float = 0.0, took_s: float = 1.0, outcome: str = "succeeded", **fields: Any
) -> TaskRecord:
    defaults: dict[str, Any] = {
        "stage": 0,
        "index": 0,
        "name": "task",
        "deadline_s": 30.0,
        "started_s": at_s,
    }
    return TaskRecord(
        id=id,
        outcome=Outcome(outcome),
        scheduled_s=at_s,
        ended_s=at_s + took_s,
        **defaults | fields,
    )


def call(task: str | None, at_s: float = 0.0, took_s: float = 0.01, **fields: Any) -> CallRecord:
    """One attempt, which succeeded unless it has an `error`."""
    defaults: dict[str, Any] = {"dependency": "orders", "key": "request"}
    return CallRecord(task=task, started_s=at_s, ended_s=at_s + took_s, **defaults | fields)


def build_run(
    tasks: Iterable[TaskRecord] = (),
    calls: Iterable[CallRecord] = (),
    stages: Sequence[dict[str, Any]] | None = None,
    events: Iterable[Event] = (),
    **info_fields: Any,
) -> RunTables:
    """A finished run whose stages follow one another from time 0."""
    started: list[Event] = []
    at_s = 0.0
    for index, spec in enumerate([stage()] if stages is None else stages):
        end_s = at_s + (Stage.model_validate(spec).duration or 0)
        started.append(StageStarted(index, at_s, spec, end_s))
        at_s = end_s
    all_events = [*started, *events, Finished(at_s)]
    return assemble(info(**info_fields), list(tasks), list(calls), all_events)
