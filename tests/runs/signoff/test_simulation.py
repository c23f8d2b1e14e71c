"""The whole sign-off on a virtual clock: a short form of `python -m benchmarks.signoff`."""

from collections import Counter
from pathlib import Path
from statistics import median

import pytest

from benchmarks.signoff import tasks_with_fail_fast
from benchmarks.virtual_agent import Traits
from benchmarks.virtual_cases import BAD_IN_PRODUCTION, BAD_LATER, passes
from benchmarks.virtual_signoff import PROFILE, loaded_with, sign_off
from loadgen.runs.signoff.forecast import forecast
from loadgen.runs.signoff.measured import measure_in
from loadgen.runs.signoff.plan import Plan

pytestmark = pytest.mark.slow
# The tasks that it took with five minutes for every stage, by the agent's limit.
FIXED_STAGES = {1.2: 4727, 10: 4308}
BARE = {"rate": 0.7, "faults": [], "drills": []}


def tasks_before_the_search(session):
    first = next(stage.index for stage in session.issued if stage.purpose == "search")
    return sum(task.stage < first for task in session.tasks)


def test_a_good_agent_gets_its_pass_and_its_capacity_from_half_the_tasks():
    loaded = loaded_with()
    session = sign_off(loaded, Traits(limit=1.2), fail_fast=True)
    assert session.summary.verdict == "pass"
    # 322 tasks confirm 71% of the limit, which a short step measures to within about 5%.
    assert 2 / 3 * 1.2 <= session.summary.capacity.rate <= 1.2
    assert len(session.tasks) <= FIXED_STAGES[1.2] / 2
    lost = len({call.task for call in session.calls if call.fault == "lost_reply"})
    duplicates, decay = session.summary.not_tested[-2:]
    assert duplicates.startswith(f"Replies of refund were lost in {lost} tasks.")
    assert decay.startswith(f"The agent was watched for {len(session.tasks):,} tasks and")
    rows = forecast(Plan(loaded.profile, loaded.profile.signoff, fail_fast=True)).rows
    foreseen = sum(row.tasks for row in rows if row.stage != "closing check")
    assert foreseen == pytest.approx(tasks_before_the_search(session), rel=0.2)


def test_an_agent_whose_limit_is_beyond_the_search_needs_half_the_tasks_too():
    sessions = [sign_off(loaded_with(seed=seed), Traits(limit=10)) for seed in range(5)]
    assert median(len(each.tasks) for each in sessions) <= FIXED_STAGES[10] / 2
    session = sessions[0]
    assert session.summary.verdict == "pass"
    (step,) = (stage for stage in session.issued if stage.purpose == "search")
    assert step.end_s - step.start_s == pytest.approx(300)
    assert session.summary.capacity.passed == pytest.approx(4 * 0.7)


def test_an_agent_that_relapses_three_minutes_after_an_outage_does_not_pass():
    signoff = BARE | {"drills": ["outage"], "search_up_to": 0.7}
    session = sign_off(loaded_with(signoff=signoff), BAD_LATER["relapses after 3 minutes"])
    assert session.summary.verdict == "fail"
    assert any(text.startswith('Recovery in "outage" missed') for text in session.summary.reasons)


def test_what_the_plan_says_of_users_that_were_never_timed_holds():
    loaded = loaded_with(signoff={"users": 5, "faults": [], "search_up_to": 5})
    session = sign_off(loaded, Traits(limit=0.3))
    sent = Counter(session.issued[task.stage].spec["name"] for task in session.tasks)
    lasted_s = {each.spec["name"]: each.end_s - each.start_s for each in session.issued}
    *rows, checks = forecast(Plan(loaded.profile, loaded.profile.signoff)).rows
    assert [row.stage for row in rows if row.tasks] == ["unloaded", "production"]
    assert sent["unloaded"] <= rows[0].tasks
    assert sent["production"] >= next(row.tasks for row in rows if row.stage == "production")
    assert all(lasted_s[row.stage] >= row.lasts_s - 1e-6 for row in rows[1:])
    assert sum(n for name, n in sent.items() if name.startswith("settle")) == checks.tasks


def test_users_with_slow_tasks_that_queue_get_enough_of_them_to_pass():
    loaded = loaded_with(
        signoff={"users": 10, "faults": [], "drills": []}, slo={"success": 0.95}, deadline="60m"
    )
    summary = sign_off(loaded, Traits(task_s=60, limit=0.05, fails=0)).summary
    assert (summary.verdict, summary.capacity.passed) == ("pass", 40)


def test_a_quota_for_each_minute_does_not_pass_for_headroom():
    # The burst fits into the quota, so the search begins with a full step.
    signoff = BARE | {"drills": ["burst"]}
    loaded = loaded_with(signoff=signoff, slo={"success": 0.95, "headroom": 3.5})
    summary = sign_off(loaded, Traits(limit=10, quota=1.9)).summary
    assert summary.verdict != "pass"
    assert 0.7 < summary.capacity.rate <= 1.9 * (300 + 60) / 300
    assert summary.not_tested[-2].startswith("No reply of refund was lost")


def test_a_fault_that_opens_a_breaker_is_run_again_less_often():
    orders = {"orders": PROFILE["dependencies"]["orders"]}
    loaded = loaded_with(signoff={"rate": 1, "drills": []}, dependencies=orders)

    def is_again(session):
        return session.issued[-1].spec["name"].endswith("less often")

    last = sign_off(loaded, Traits(breaker_s=60), is_again).issued[-1].spec
    assert (last["name"], last["tasks"]) == (
        "fault 5: lost_reply on orders.refund, less often",
        300,
    )
    assert last["faults"][0]["probability"] == 0.2  # for 15 hits on the 75 refunds


@pytest.mark.parametrize("load", [{"rate": 0.7}, {"users": 7}])
def test_an_earlier_sign_off_gives_the_count_for_an_agent_that_never_retries(load):
    signoff = load | {"drills": ["outage"], "search_up_to": max(load.values())}
    loaded = loaded_with(signoff=signoff)
    session = sign_off(loaded, Traits(attempts=1, refunds=1))
    plan = Plan(loaded.profile, loaded.profile.signoff)
    measured = measure_in(loaded, session.evidence(), Path("earlier"))

    def foreseen(measured):
        return sum(row.tasks for row in forecast(plan, measured).rows)

    assert foreseen(measured) == pytest.approx(len(session.tasks), rel=0.1)
    assert foreseen(measured._replace(faulted=())) < 0.8 * len(session.tasks)


@pytest.mark.parametrize(("workers", "can_pass"), [(12, False), (30, True)])
def test_production_is_held_until_rare_long_tasks_have_built_up_its_load(workers, can_pass):
    # One task in twenty takes 5 minutes. The mean is 19.75 s, so production needs 13.8 workers.
    traits = Traits(task_s=5, stalls=0.05, stalled_for=60, limit=workers / 5)
    signoff = BARE | {"search_up_to": 0.7, "depths": [1]}
    loaded = loaded_with(seed=3, signoff=signoff, slo={"success": 0.95}, deadline="15m")
    session = sign_off(loaded, traits)
    held = next(step for step in session.summary.capacity.steps if step.stage == "hold 0.7/s")
    assert (held.result == "pass", session.summary.verdict == "pass") == (can_pass, can_pass)


@pytest.mark.parametrize("name", BAD_IN_PRODUCTION)
def test_production_does_not_pass_a_bad_agent(name):
    assert not any(passes(BAD_IN_PRODUCTION[name], seed) for seed in range(2))


@pytest.mark.parametrize(
    "name", ["85% success", "too slow", "every write unkeyed", "never recovers", "a storm"]
)
def test_a_bad_agent_costs_a_tenth_with_fail_fast(name):
    traits = (BAD_IN_PRODUCTION | BAD_LATER)[name]
    assert tasks_with_fail_fast(traits, 0) <= FIXED_STAGES[10] / 10


def test_an_agent_that_wears_out_at_the_very_end_cannot_pass():
    # With this seed, the first closing check has too few failures to prove anything.
    loaded = loaded_with(seed=2, signoff=BARE | {"search_up_to": 0.7}, slo={"success": 0.95})
    session = sign_off(loaded, Traits(worn_after=465))
    summary = session.summary
    assert session.issued[-1].spec["name"] == "longer closing check"
    assert summary.verdict == "inconclusive"
    assert summary.reasons[0].startswith("At the end of the sign-off, production load failed")


def test_a_heavy_overload_that_serves_little_does_not_fail_production():
    session = sign_off(loaded_with(seed=4, signoff=BARE, slo={"success": 0.95}), Traits(limit=1.1))
    production, *_, heaviest = session.summary.capacity.steps
    assert 0.9 * 0.7 < heaviest.served < 0.7  # as if the limit were just under production
    assert (production.result, session.summary.verdict) == ("pass", "pass")


def test_no_search_is_made_for_an_agent_that_fails_without_load():
    loaded = loaded_with(signoff=BARE)
    session = sign_off(loaded, Traits(fails=0.3))
    assert session.summary.verdict == "fail"
    assert "search" not in {stage.purpose for stage in session.issued}


@pytest.mark.parametrize(("limit", "verdict"), [(1.1, "fail"), (2, "pass")])
def test_the_short_search_settles_the_headroom(limit, verdict):
    loaded = loaded_with(signoff=BARE, slo={"success": 0.95, "headroom": 2})
    assert sign_off(loaded, Traits(limit=limit)).summary.verdict == verdict
