"""Every `slo` key that the profile accepts is judged, wherever it may be written."""

import re
from dataclasses import replace

import pytest
from pydantic import ValidationError

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo import run_objectives
from loadgen.analysis.slo.objectives import OBJECTIVES, PerRun, PerStage, judge_run
from loadgen.profile.models.objectives import NOT_OBJECTIVES, Objectives, Slo
from tests.analysis.builders import build_run, fault, stage, task

# A value of each type that an objective takes. Add one here for an objective of a new type.
LIMITS = ["8s", 0.5, 2, {"gaps": 0.5}]
RUN_KEYS = [key for key in Slo.known_keys() if key not in NOT_OBJECTIVES]
PLACES = [
    *(("slo", key) for key in RUN_KEYS),
    *((place, key) for place in ("tasks", "faults") for key in Objectives.known_keys()),
]


def valid_limit(key):
    for limit in LIMITS:
        try:
            Slo.model_validate({"success": 0.5, key: limit})
        except ValidationError:
            continue
        return limit
    raise AssertionError(f"no value in LIMITS suits {key}")


def judgements(slo, stages):
    """Judges a run in which a stage named "suite" stands for a sign-off's fault suite."""
    tasks = [task(f"T{n}", 60 * n, stage=n) for n in range(len(stages))]
    run = build_run(tasks, stages=stages, slo=slo, cost={"prices": {"agent": {"call": 1}}})
    marked = [replace(s, purpose="fault") if s.spec.name == "suite" else s for s in run.stages]
    return list(judge_run(Evidence(replace(run, stages=marked)), capacity=None))


def is_judged(place, key):
    limits = {key: valid_limit(key)}
    written = {"slo": limits, "tasks": {"tasks": {"task": limits}}, "faults": {"faults": limits}}
    found = judgements({"success": 0.5} | written[place], [stage(), stage("suite", role="drill")])
    if place == "tasks":
        found = [each for each in found if each.task == "task"]
    if place == "faults":
        found = [each for each in found if each.stage == "suite"]
    return any(each.objective.partition(".")[0] == key for each in found)


@pytest.mark.parametrize(("place", "key"), PLACES)
def test_every_key_that_the_profile_accepts_is_judged(place, key):
    assert is_judged(place, key)


def test_every_row_has_a_key_in_the_profile():
    assert set(OBJECTIVES) == {re.sub(r"p\d+$", "pN", key) for key in RUN_KEYS}


def test_a_key_with_no_row_is_an_error_and_never_a_pass(monkeypatch):
    monkeypatch.delitem(OBJECTIVES, "churn")
    with pytest.raises(KeyError, match="churn"):
        is_judged("slo", "churn")


@pytest.mark.parametrize(
    ("place", "row"),
    [
        ("slo", PerStage(lambda judge, limit: iter(()))),
        ("slo", PerRun(run_objectives.headroom)),
        ("tasks", PerRun(run_objectives.headroom)),
        ("faults", PerRun(run_objectives.headroom)),
    ],
)
def test_a_row_that_does_not_judge_its_key_is_noticed(monkeypatch, place, row):
    monkeypatch.setitem(OBJECTIVES, "churn", row)
    assert not is_judged(place, "churn")


def test_objectives_are_listed_by_stage_with_percentiles_in_the_profiles_order():
    slo = {"fault_recovery_time": "1s", "fault_recovery": 0.5, "headroom": 2}
    slo |= {"ttft_p95": "1s", "p99": "1s", "p50": "1s", "success": 0.5}
    found = judgements(slo, [stage(name, faults=[fault()]) for name in "ab"])
    assert [(each.stage, each.objective) for each in found] == [
        *((name, key) for name in "ab" for key in ("success", "ttft_p95", "p99", "p50")),
        *((name, key) for name in "ab" for key in ("fault_recovery", "fault_recovery_time")),
        (None, "headroom"),
    ]
