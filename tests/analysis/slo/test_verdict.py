import json

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.summarise import summarise
from loadgen.records import Claim, ExpectedCall, Health, Note, Problem, TurnRecord
from tests.analysis.builders import build_run, call, fault, stage, task
from tests.report.folders import opened, write_folder

SLO = {"success": 0.9}


def tasks(count, every=0, outcome="wrong", start=0, **fields):
    """`count` tasks, of which each `every`th has `outcome`."""
    return [
        task(
            f"{start}-{n}",
            start + n * 50 / count,
            index=n,
            **({"outcome": outcome, "reason": "why"} if every and n % every == 0 else {}) | fields,
        )
        for n in range(count)
    ]


def judged(records, calls=(), stages=None, events=(), **info):
    return summarise(Evidence(build_run(records, calls, stages, events, **info)))


@pytest.mark.parametrize(
    ("records", "slo", "verdict", "exit_code"),
    [
        (tasks(500, 50), SLO, "pass", 0),
        (tasks(500, 5), SLO, "fail", 1),
        (tasks(500, 11), SLO, "inconclusive", 3),
        (tasks(20), SLO, "inconclusive", 3),
        ([], SLO, "inconclusive", 3),
        (tasks(500), {"success": 1}, "inconclusive", 3),
        (tasks(500), {"ttft_p95": "1s"}, "inconclusive", 3),
        (tasks(500), {"tool_failures": 0.1}, "inconclusive", 3),
        (tasks(500), {"amplification": 2}, "inconclusive", 3),
        (tasks(500), {"recovery": "9s"}, "inconclusive", 3),
        (tasks(500, 5), {"silent_failures": 0.1}, "fail", 1),
        (tasks(500, 5, "errored"), {"silent_failures": 0.1}, "pass", 0),
        (tasks(500, 1, "errored"), {"p95": "9s"}, "fail", 1),
        (tasks(500, 5, "timed_out"), {"p95": "60s"}, "fail", 1),
        (tasks(500, 100, "dropped"), SLO, "inconclusive", 3),
        (tasks(500, 100, "interrupted"), SLO, "inconclusive", 3),
        (tasks(500, 2), None, "none", 0),
        (tasks(500, 1), None, "none", 1),
        (tasks(500, 100, "dropped"), None, "none", 3),
    ],
)
def test_the_verdict_and_its_exit_code(records, slo, verdict, exit_code):
    summary = judged(records, slo=slo)
    assert (summary.verdict, summary.exit_code) == (verdict, exit_code)
    assert summary.reasons


def test_the_estimate_of_how_long_to_run_is_enough():
    [objective] = judged(tasks(100, 20), slo=SLO).objectives
    needed = int(objective.note.partition("Run at least ")[2].split()[0])
    assert (objective.result, needed < 300) == ("inconclusive", True)
    assert judged(tasks(needed, 20), slo=SLO).verdict == "pass"


def test_each_load_stage_must_meet_the_slo_and_no_other_stage_is_held_to_it():
    stages = [stage("warm", role="warmup"), stage("a"), stage("b"), stage("drill", role="drill")]
    records = tasks(50, 1) + tasks(5000, start=60, stage=1) + tasks(50, 3, start=180, stage=3)
    assert (
        judged(records + tasks(200, start=120, stage=2), stages=stages, slo=SLO).verdict == "pass"
    )
    summary = judged(records + tasks(200, 3, start=120, stage=2), stages=stages, slo=SLO)
    assert (summary.verdict, summary.tasks.scheduled, summary.success.low > 0.9) == (
        "fail",
        5200,
        True,
    )
    assert summary.reasons[0].startswith('Success in "b" missed')


def test_an_objective_for_one_task_is_not_hidden_by_the_others():
    records = tasks(2000) + tasks(100, 2, name="rare", start=1)
    summary = judged(records, slo=SLO | {"tasks": {"rare": SLO}})
    assert [(j.task, j.result) for j in summary.objectives] == [(None, "pass"), ("rare", "fail")]


def test_slow_errors_and_turns_with_no_first_token_miss_their_percentiles():
    slow_errors = tasks(400) + tasks(100, 1, "errored", took_s=20, start=1)
    assert judged(slow_errors, slo={"p95": "9s"}).verdict == "fail"
    quick = tasks(400, turns=[TurnRecord(900, True, ttft_ms=100)])
    mute = tasks(100, 1, "timed_out", start=1, turns=[TurnRecord(30_000, False)])
    assert [judged(r, slo={"ttft_p95": "1s"}).verdict for r in (quick, quick + mute)] == [
        "pass",
        "fail",
    ]


@pytest.mark.parametrize("source", ["generator", "gateway"])
@pytest.mark.parametrize(("stalled_s", "verdict"), [(1, "pass"), (10, "inconclusive")])
def test_lag_voids_a_run_only_when_it_lasts(source, stalled_s, verdict):
    health = [Health(source, s + 1, {400 if s < stalled_s else 1: 50}) for s in range(60)]
    summary = judged(tasks(500), events=health, slo=SLO)
    assert summary.verdict == verdict
    assert (f"The {source} could not keep up" in summary.reasons[0]) == (verdict != "pass")


def test_a_problem_or_a_fault_that_never_fired_voids_a_run():
    lost = judged(tasks(500, 2), events=[Problem(1, "A worker was lost.")], slo=SLO)
    assert (lost.verdict, lost.reasons[0]) == ("inconclusive", "A worker was lost.")
    unfired = judged(tasks(500), stages=[stage(faults=[fault()])], slo=SLO)
    assert (unfired.verdict, "never fired" in unfired.reasons[0]) == ("inconclusive", True)


def test_an_unfinished_programme_cannot_pass_but_can_fail():
    note = [Note("It never recovered.", unsettles=True)]
    verdicts = [judged(tasks(500, n), events=note, slo=SLO).verdict for n in (0, 2)]
    assert verdicts == ["inconclusive", "fail"]


@pytest.mark.parametrize(
    ("committed", "allow", "verdict"),
    [
        (True, [], "fail"),
        (None, [], "inconclusive"),
        (False, [], "pass"),
        (True, ["duplicate_writes"], "pass"),
    ],
)
def test_one_duplicate_write_fails_an_slo_that_does_not_allow_it(committed, allow, verdict):
    write = {"tool": "refund", "writes": True}
    calls = [
        call("0-0", 0, error="reset", committed=committed, **write),
        call("0-0", 0.5, committed=True, **write),
    ]
    assert (
        judged(tasks(500), calls, slo=SLO | {"allow": allow}, sees_writes=True).verdict == verdict
    )


def test_the_ladder_splits_each_drop_by_outcome():
    stages = [stage("alone", role="baseline"), stage("peak"), stage("faulty", faults=[fault()])]
    records = (
        tasks(100, 10)
        + tasks(100, 5, "timed_out", 60, stage=1)
        + tasks(100, 2, "wrong", 120, stage=2)
    )
    ladder = judged(records, stages=stages, claim=Claim("suite", 0.91)).ladder
    assert [(r.rung, r.rate) for r in ladder] == [
        ("benchmark", 0.91),
        ("baseline", 0.9),
        ("load", 0.8),
        ("faults", 0.5),
    ]
    assert {k: v for k, v in ladder[2].drop.items() if v} == {"wrong": -0.1, "timed_out": 0.2}


def test_cost_counts_failures_and_retries_against_the_successes():
    records, usage = (
        tasks(100, 5),
        {"model": True, "dependency": "model", "input_tokens": 1000, "output_tokens": 100},
    )
    calls = [call(t.id, t.scheduled_s + 0.5, call=1, cached_tokens=500, **usage) for t in records]
    calls += [call(t.id, t.scheduled_s, call=1, error="cut", **usage) for t in records[:25]]
    prices = {"prices": {"model": {"input": 2, "output": 10, "cached": 1}}, "tasks_per_day": 1000}
    cost = judged(records, calls, cost=prices).cost
    spent = 100 * 0.0025 + 25 * 0.003
    assert (cost.spent, cost.per_completed_task.rate) == pytest.approx((spent, spent / 80))
    assert (cost.retry_share, cost.failures_per_day.rate) == pytest.approx(
        (25 * 0.0025 / spent, 200)
    )
    assert (cost.tokens_per_step, cost.successes_per_million_tokens) == pytest.approx(
        (1100, 80 / 0.1375)
    )


def test_a_cost_objective_cannot_pass_on_replies_with_no_token_counts():
    records = tasks(100)
    calls = [call(t.id, t.scheduled_s, dependency="model", model=True) for t in records]
    summary = judged(
        records, calls, cost={"prices": {"model": {"input": 2}}}, slo={"cost_per_task": 1}
    )
    assert (summary.verdict, summary.cost.spent) == ("inconclusive", None)
    assert "gave no token counts" in summary.reasons[0]


def test_own_pass_k_and_compound_error_follow_their_formulas():
    # Half the cases fail one trial of their two, and in the second of their two turns.
    records = tasks(40, 4, depth=2)
    for record in records:
        record.turns = [TurnRecord(1, True), TurnRecord(1, record.outcome == "succeeded")]
    summary = judged(records, stages=[stage(trials=2)])
    assert summary.stages[0].pass_k == {"1": 0.75, "2": 0.5}
    assert [(p.turns, p.success.rate, p.product) for p in summary.depth] == [(2, 0.75, 0.75)]


def test_what_was_not_measured_is_null():
    summary = json.loads(judged(tasks(10, 1, "errored")).to_json())
    assert list(summary)[:3] == ["format", "verdict", "reasons"]
    unmeasured = [summary[key] for key in ("capacity", "benchmark", "duplicate_writes")]
    unmeasured += [
        summary["latency_ms"]["p50"],
        summary["ttft_ms"]["p50"],
        summary["tokens"]["input"],
    ]
    assert unmeasured == [None] * 6


def test_a_call_that_the_agent_told_of_and_the_gateway_saw_counts_once():
    calls = [
        call("0-0", 0, tool="refund"),
        call("0-0", 0, tool="refund", dependency="tools", revealed=True),
    ]
    calls.append(call("0-0", 0.5, tool="think", dependency="tools", revealed=True))
    dependencies = judged(tasks(1), calls).dependencies
    assert {name: list(each.tools) for name, each in dependencies.items()} == {
        "orders": ["refund"],
        "tools": ["think"],
    }


def test_a_write_tool_that_matched_no_call_is_named_as_not_tested():
    profile = {"dependencies": {"orders": {"tools": {"refnud": {"writes": True}}}}}
    summary = judged(tasks(1), [call("0-0")], profile=profile)
    assert any("No call to refnud was seen" in text for text in summary.not_tested)


@pytest.mark.parametrize(
    ("unique", "times", "made", "verdict"),
    [
        (True, 1, 1, "pass"),
        (True, 1, 2, "fail"),
        (True, 0, 1, "fail"),
        (False, 1, 1, "pass"),
        (False, 1, 2, "inconclusive"),
    ],
)
def test_calls_of_no_known_task_can_break_an_expectation_as_well_as_meet_it(
    unique, times, made, verdict
):
    records, calls = tasks(200), []
    for record in records:
        args = {"customer": record.id if unique else "same"}
        record.expected = [ExpectedCall("refund", "refund", args, times)]
        write = {
            "tool": "refund",
            "writes": True,
            "committed": True,
            "args": args,
            "key": record.id,
        }
        calls += [call(None, record.scheduled_s + 0.1 * n, **write) for n in range(made)]
    assert judged(records, calls, slo=SLO).verdict == verdict


@pytest.mark.parametrize(("writes_s", "duplicates"), [([0.1, 0.6], 0), ([0.1, 0.2, 0.6], 1)])
def test_a_task_that_is_played_again_may_write_once_each_time(writes_s, duplicates):
    calls = [call("0-0", at_s, tool="refund", writes=True, committed=True) for at_s in writes_s]
    assert judged(tasks(1, rounds_s=[0.5]), calls, sees_writes=True).duplicate_writes == duplicates


def test_a_cost_objective_cannot_pass_on_calls_that_were_not_seen_or_not_attributed():
    cost, limit = {"prices": {"model": {"input": 2}}}, {"cost_per_task": 1}
    assert judged(tasks(100), cost=cost, slo=limit).verdict == "inconclusive"
    usage = {"dependency": "model", "model": True, "input_tokens": 10**7, "output_tokens": 1}
    calls = [call(None, n / 2, key=str(n), **usage) for n in range(100)]
    assert (
        judged(tasks(100), calls, cost=cost, slo={"tasks": {"task": limit}}).verdict
        == "inconclusive"
    )


@pytest.mark.parametrize("slo", [{"p95": "2s"}, {}])
@pytest.mark.parametrize(("growth", "verdict"), [(0, "pass"), (0.4, "fail")])
def test_a_backlog_that_only_drains_once_the_load_stops_is_no_recovery(growth, verdict, slo):
    stages = [stage("usual"), stage("burst", role="drill", rate=50), stage("after", role="drill")]
    after = tasks(600, start=120, stage=2)
    for record in after:
        record.ended_s += growth * (record.scheduled_s - 110)
    records = tasks(600) + tasks(600, start=60, stage=1) + after
    assert judged(records, stages=stages, slo=SLO | slo | {"recovery": "9s"}).verdict == verdict


def test_users_cannot_do_more_than_littles_law_allows():
    records = [task(f"{user}-{n}", 1.4 * n, 1.4) for user in range(20) for n in range(3)]
    [figures] = judged(records, stages=[stage(users=20, duration_s=3)]).stages
    assert (figures.offered_rate, figures.concurrency) == pytest.approx((20 / 1.4, 20))


def test_without_a_success_objective_wrong_answers_still_fail_a_step():
    stages = [stage("unloaded", role="baseline"), stage("search")]
    evidence = Evidence(build_run(tasks(100) + tasks(600, 2, start=60, stage=1), stages=stages))
    assert (
        judge_step(evidence, evidence.run.stages[1]).gave_way
        == "success fell from 100.0% unloaded to 50.0%"
    )


def test_headroom_just_short_of_its_limit_is_not_rounded_up_to_it(tmp_path):
    stages = [stage("production", 100, purpose="production")]
    tasks = [task(str(n), n / 10, 0.1) for n in range(999)]
    folder = write_folder(tmp_path, tasks, [], stages, production=5, slo={"headroom": 2})
    (judgement,) = opened(folder)[1].objectives
    assert (judgement.result, judgement.measured) == ("inconclusive", "1.99x")
