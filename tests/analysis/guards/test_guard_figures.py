from dataclasses import replace

import pytest

from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.comparison import Contrast
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.live.guards import GuardCounts, GuardTally
from loadgen.analysis.live.spend import LiveSpend
from loadgen.analysis.slo import harms
from loadgen.analysis.summarise import summarise
from loadgen.analysis.timing.parts import known_parts
from loadgen.failures import FailureKind
from loadgen.profile.models.objectives import Cost
from loadgen.records import ExpectedCall
from tests.analysis.builders import build_run, call, fault, stage, task
from tests.analysis.guards.histories import GUARDS, GuardedSimulation, guarded, mixed, summary_of
from tests.analysis.resilience.simulator import Policy, Scenario

COST = {"prices": {"orders": {"call": 1}}}


@pytest.fixture(scope="module")
def summary():
    return summary_of(*mixed(), cost=COST, slo={"success": 0.95})


def test_every_offered_attempt_is_accounted_for(summary):
    each = summary.guards["orders"]
    assert each.in_force == [GUARDS["orders"]]
    assert (each.calls, each.offered, each.forwarded) == (100, 120, 90)
    assert each.refused == {"queue": 10, "retry_budget": 10}
    assert (each.dropped, each.cancelled, each.deduped) == (10, 10, 0)
    assert (each.refused_tasks, each.refused_tasks_failed) == (20, 10)
    assert (summary.dependencies["orders"].amplification, each.forwarded_amplification) == (
        1.2,
        0.9,
    )
    assert (each.wait_ms.p50, each.wait_ms.max) == pytest.approx((200, 600), rel=0.01)
    assert summary.stages[0].guards == summary.guards
    tally = GuardTally()
    tally.add(mixed()[1])
    assert tally.figures() == {"orders": GuardCounts(90, 20, 10, 0)}


def test_the_dependency_is_blamed_and_paid_only_for_what_reached_it(summary):
    orders = summary.dependencies["orders"]
    assert (orders.failed_attempts, orders.failed_calls) == (20, 20)
    assert summary.tool_failures.attempts.rate == pytest.approx(20 / 90)
    assert summary.tool_failures.calls.rate == 0.3  # an objective cannot be met by refusing calls
    live = LiveSpend(Cost.model_validate(COST))
    live.add(*mixed())
    assert summary.cost.spent == live.total == 90


def test_the_wait_in_a_queue_is_a_part_of_its_own(summary):
    split = summary.time_ms  # of the 70 tasks that did not end in an error
    assert split.dependencies == {"orders": pytest.approx(300)}
    assert split.guards == pytest.approx((60 * 200 + 10 * 100) / 70, abs=0.01)
    assert sum(known_parts(split).values()) == pytest.approx(split.total, abs=0.01) == 1000


def test_a_wait_beside_another_call_shares_the_time():
    calls = [guarded("t", 0, 1, wait_s=0.5), call("t", 0, 1, dependency="search")]
    split = summary_of([task("t", 0, 1)], calls).time_ms
    assert (split.guards, split.dependencies) == (250, {"orders": 250, "search": 500})


def test_a_run_without_guards_has_no_such_figures():
    summary = summary_of([task("t")], [call("t")], guards={})
    assert summary.guards is summary.guards_note is None
    assert summary.stages[0].guards is summary.time_ms.guards_ms is None


def test_a_stage_has_the_guards_that_were_in_force_in_it():
    stages = [stage("off", guards={"orders": {}}), stage("on")]
    tasks = [task("a"), task("b", 61, stage=1)]
    summary = summary_of(tasks, [call("a"), guarded("b", 61)], stages=stages)
    assert [each.guards is None for each in summary.stages] == [True, False]
    assert summary.guards["orders"].offered == 1
    assert summary.guards_note.endswith('retry_budget 0.1, cancel) in "on".')


def test_refused_tasks_are_not_known_where_calls_have_no_task():
    summary = summary_of([task("t")], [guarded(None, 0.1, action="queue_full")])
    assert summary.guards["orders"].refused_tasks is None


@pytest.mark.slow
@pytest.mark.parametrize("lasting", [False, True])
def test_advice_on_refused_tasks_names_the_guards(lasting):
    refused = range(50, 100) if lasting else range(1, 100, 2)
    tasks = [
        task(f"t{n}", n / 2, 1, "errored" if n in refused else "succeeded") for n in range(100)
    ]
    calls = [
        guarded(f"t{n}", n / 2, action="queue_full" if n in refused else None) for n in range(100)
    ]
    summary = summary_of(tasks, calls, slo={"success": 0.9})
    assert summary.verdict == "fail"
    assert 'In 50 of them guards had kept a call from "orders"' in summary.advice[0]
    assert ("Guards had refused or dropped" in summary.reasons[0]) == lasting


def test_advice_on_slow_tasks_names_the_queue():
    tasks = [task(f"t{n}", n / 2, 3) for n in range(100)]
    calls = [guarded(each.id, each.scheduled_s, 3, wait_s=2.7) for each in tasks]
    [text] = summary_of(tasks, calls, slo={"p95": "1s"}).advice
    assert "90% of their time (2.7 s each) waiting in the guards' queue" in text


@pytest.mark.slow
@pytest.mark.parametrize("action", [None, "queue_full"])
def test_a_capacity_that_guards_may_have_set_is_flagged(action):
    tasks = [task(f"t{n}", n / 2, 1, "errored" if n % 2 else "succeeded") for n in range(100)]
    calls = [guarded(f"t{n}", n / 2, action=action if n % 2 else None) for n in range(100)]
    run = build_run(tasks, calls, guards=GUARDS, slo=SLO, command="signoff", production=2)
    run.stages[0] = replace(run.stages[0], purpose="production")
    summary = summarise(Evidence(run))
    assert summary.capacity.failed
    assert any("may be their limit" in text for text in summary.warnings) == bool(action)


def test_tokens_count_towards_a_quota_from_when_they_were_forwarded():
    usage = {"model": True, "input_tokens": 90, "output_tokens": 10}
    calls = [guarded("t", 0, 70 * n + 1, wait_s=70 * n, key=str(n), **usage) for n in range(3)]
    summary = summary_of([task("t", 0, 141)], calls, stages=[stage(duration_s=200)])
    assert summary.tokens.peak_per_minute == 100


def test_a_success_without_a_refused_call_is_pointed_out(summary):
    assert not any("may hide" in text for text in summary.warnings)  # these retried, or failed
    calls = [guarded("hid", 0.1, action="queue_full"), guarded("served", 0.1)]
    warnings = summary_of([task("hid"), task("served", index=1)], calls).warnings
    assert any(text.startswith("1 task counted as a success although") for text in warnings)


@pytest.mark.parametrize(("wait_s", "failures"), [(0.7, 0), (0.1, 1)])
def test_a_caller_that_left_in_the_queue_is_no_failure_of_the_dependency(wait_s, failures):
    calls = [guarded("t", 0.1, 0.7, wait_s=wait_s, failure=FailureKind.TIMEOUT, **LOST)]
    summary = summary_of([task("t")], [*calls, guarded("t", 0.05, key="other")])
    orders = summary.dependencies["orders"]
    assert (orders.failed_attempts, orders.failed_calls) == (failures, failures)
    assert summary.guards["orders"].forwarded == 2


def refund(at_s, action=None, intent="refund A", **fields):
    fields = {"committed": True} | fields
    return guarded("t", at_s, 0.05, action, tool="refund", writes=True, intent=intent, **fields)


LOST = {"error": "caller gave up"}


@pytest.mark.parametrize(
    ("calls", "duplicates", "repeats"),
    [
        ([refund(0.1, **LOST), refund(0.2)], 1, 0),
        ([refund(0.1, **LOST), refund(0.2, "deduped")], 0, 1),
        ([refund(0.1, **LOST), refund(0.2, "over_budget")], 0, 1),
        ([refund(0.1, **LOST), refund(0.2, "dropped", "in other words", key="other")], 0, 1),
        ([refund(0.1, "queue_full"), refund(0.2, "queue_full"), refund(0.3)], 0, 0),
        ([refund(0.1, idempotency="k", **LOST), refund(0.2, "deduped", idempotency="k")], 0, 0),
        ([refund(0.1, **LOST), refund(0.2, "deduped"), refund(0.3)], 1, 1),
    ],
)
def test_a_write_that_was_kept_back_did_not_commit_but_was_offered(calls, duplicates, repeats):
    tasks = [task("t", expected=[ExpectedCall("refund", "refund", times=1)])]
    summary = summary_of(tasks, calls, sees_writes=True)
    assert (summary.duplicate_writes, summary.unconfirmed_writes) == (duplicates, 0)
    assert summary.tasks.succeeded == 1 - duplicates
    assert summary.guards["orders"].repeated_writes == repeats
    assert any("1 repeated write to orders" in text for text in summary.warnings) == bool(repeats)


@pytest.mark.parametrize(
    ("times", "key", "in_doubt"),
    [
        ([1], None, False),
        ([], "k", False),
        ([], None, True),
        ([None], None, True),
        ([2], None, True),
    ],
)
def test_a_merge_is_in_doubt_unless_a_count_or_a_key_shows_a_repeat(times, key, in_doubt):
    tasks = [task("t", expected=[ExpectedCall("refund", "refund", times=n) for n in times])]
    calls = [refund(0.1, idempotency=key, **LOST), refund(0.2, "deduped", idempotency=key)]
    evidence = Evidence(build_run(tasks, calls, guards=GUARDS, sees_writes=True))
    doubts = [each.finding for each in harms.doubts(evidence, allow=["duplicate_writes"])]
    assert any("kept back 1 call to refund" in text for text in doubts) == in_doubt


def test_a_write_that_was_only_refused_was_not_made():
    tasks = [task("t", expected=[ExpectedCall("refund", "refund", times=1)])]
    assert summary_of(tasks, [refund(0.1, "queue_full")], sees_writes=True).tasks.wrong == 1


@pytest.mark.parametrize("intent", ["refund A", "refund A, for another reason"])
def test_a_stored_reply_answers_the_first_write_so_the_next_is_not_suspected(intent):
    calls = [refund(0.1, **LOST), refund(0.2, "deduped", intent), refund(0.4, intent="B", key="B")]
    usual = [refund(5.1), refund(5.4, intent="B", key="B")]
    for each in usual:
        each.task = "usual"
    summary = summary_of([task("t"), task("usual", 5)], calls + usual, sees_writes=True)
    assert (summary.duplicate_writes, summary.unconfirmed_writes) == (0, 0)


def outage(kind="timeout", **scenario):
    """A small copy of the case of Bronson et al., which never recovers without guards."""
    faults = [fault(4, 3, dependency="api", kind=kind)]
    stages = [stage("steady", 6, rate=20), stage("drill", 40, rate=20, role="drill", faults=faults)]
    return Scenario(stages, Policy(3), capacity=30, **scenario)


SLO = {"success": 0.9}


@pytest.mark.slow
@pytest.mark.parametrize("guards", [{"budget": 0.1}, {"limit": 10}])
def test_a_storm_that_guards_hold_back_is_gone(guards):
    simulation = GuardedSimulation(outage(), **guards)
    summary = simulation.summary(SLO)
    assert (summary.verdict, summary.storms) == ("pass", [])
    assert summary.guards["api"].forwarded == simulation.served.total()
    assert summary.guards["api"].offered == len(simulation.ledger) > simulation.served.total()


@pytest.mark.slow
def test_a_storm_that_guards_let_through_stays():
    summary = GuardedSimulation(outage(), limit=10_000).summary(SLO)
    assert summary.verdict == "fail"
    assert [(storm.self_sustaining, storm.forwarded) for storm in summary.storms] == [(True, None)]


@pytest.mark.slow
@pytest.mark.parametrize("guards", [{"limit": 60}, {"limit": 10, "jams_s": 14}])
@pytest.mark.parametrize("allow", [[], ["storms"]])
def test_an_agent_that_stays_dead_behind_refusals_never_passes(guards, allow):
    summary = GuardedSimulation(outage(), **guards).summary(SLO | {"allow": allow})
    assert summary.verdict == ("inconclusive" if allow else "fail")
    assert all(storm.forwarded < 0.6 * storm.attempts for storm in summary.storms)
    assert not any("kept the dependency" in text for text in summary.advice)


@pytest.mark.slow
def test_refusals_do_not_hide_that_a_fault_is_still_firing():
    faults = [fault(4, 3, dependency="api"), fault(7.001, dependency="api", probability=0.99)]
    stages = [stage("drill", 30, rate=20, role="drill", faults=faults)]
    summary = GuardedSimulation(Scenario(stages, Policy(3)), budget=0.1).summary(SLO)
    assert summary.storms
    assert not any(storm.self_sustaining for storm in summary.storms)


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"guards": GUARDS}, {"stages": [stage(guards=GUARDS)]}])
def test_a_comparison_names_guards_that_only_one_run_had(where):
    tasks = [task(f"t{n}", n, index=n) for n in range(10)]
    before = ComparedRun("A", "a", build_run(tasks, key="other"))
    contrast = Contrast(before, ComparedRun("B", "b", build_run(tasks, **where)), 0.05)
    words = "orders (concurrency 2, queue 0, retry_budget 0.1, cancel)"
    assert contrast.differences == []
    assert contrast.set_up_changes == [f"guards: none in A, {words} in B"]
    assert contrast.remarks[0].endswith(f"A had none, and B had {words}.")
