"""The whole sign-off on a virtual clock: a short form of `python -m benchmarks.signoff`."""

import pytest

from benchmarks.signoff import tasks_with_fail_fast
from benchmarks.virtual_agent import Traits
from benchmarks.virtual_cases import BAD_IN_PRODUCTION, BAD_LATER, passes
from benchmarks.virtual_signoff import loaded_with, sign_off
from loadgen.runs.signoff.forecast import forecast
from loadgen.runs.signoff.plan import Plan

pytestmark = pytest.mark.slow
ALL_STAGES_AT_5_MINUTES = 5500  # tasks, in the 110 minutes that this profile then takes


def tasks_before_the_search(session):
    first = next(stage.index for stage in session.issued if stage.purpose == "search")
    return sum(task.stage < first for task in session.tasks)


def test_a_good_agent_gets_its_pass_and_its_capacity_from_half_the_tasks():
    loaded = loaded_with()
    session = sign_off(loaded, Traits(limit=2))
    assert session.summary.verdict == "pass"
    assert 0.75 * 2 <= session.summary.capacity.rate <= 2
    assert len(session.tasks) <= ALL_STAGES_AT_5_MINUTES / 2
    rows = forecast(Plan(loaded.profile, loaded.profile.signoff)).rows
    foreseen = sum(row.tasks for row in rows if row.stage != "closing check")
    assert foreseen == pytest.approx(tasks_before_the_search(session), rel=0.2)


def test_users_with_slow_tasks_get_enough_of_them_to_pass():
    loaded = loaded_with(
        signoff={"users": 10, "faults": [], "drills": []}, slo={"success": 0.95}, deadline="10m"
    )
    summary = sign_off(loaded, Traits(task_s=60, limit=0.5, fails=0)).summary
    assert (summary.verdict, summary.capacity.passed) == ("pass", 40)


@pytest.mark.parametrize("name", BAD_IN_PRODUCTION)
def test_production_does_not_pass_a_bad_agent(name):
    assert not any(passes(BAD_IN_PRODUCTION[name], seed) for seed in range(3))


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("85% success", 0.1),
        ("every write unkeyed", 0.1),
        ("never recovers", 0.15),
        ("a storm", 0.15),
    ],
)
def test_a_bad_agent_costs_little_with_fail_fast(name, share):
    traits = (BAD_IN_PRODUCTION | BAD_LATER)[name]
    assert tasks_with_fail_fast(traits, 0) <= share * ALL_STAGES_AT_5_MINUTES


def test_an_agent_that_wears_out_after_its_drills_cannot_pass():
    summary = sign_off(
        loaded_with(signoff={"rate": 0.7, "faults": []}), Traits(worn_after=900)
    ).summary
    assert summary.verdict == "inconclusive"
    assert summary.reasons[0].startswith("At the end of the sign-off, production load failed")


def test_no_search_is_made_for_an_agent_that_fails_without_load():
    loaded = loaded_with(signoff={"rate": 0.7, "faults": [], "drills": []})
    session = sign_off(loaded, Traits(fails=0.3))
    assert session.summary.verdict == "fail"
    assert "search" not in {stage.purpose for stage in session.issued}


@pytest.mark.parametrize(("limit", "verdict"), [(1.1, "fail"), (2, "pass")])
def test_the_short_search_settles_the_headroom(limit, verdict):
    signoff = {"rate": 0.7, "faults": [], "drills": []}
    loaded = loaded_with(signoff=signoff, slo={"success": 0.95, "headroom": 2})
    assert sign_off(loaded, Traits(limit=limit)).summary.verdict == verdict
