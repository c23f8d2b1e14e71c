from random import Random

import pytest
from aiohttp import web
from msgspec.structs import replace
from pydantic import ValidationError

from loadgen.analysis.metrics.degradation import Knee
from loadgen.profile.models.objectives import Slo
from loadgen.records import Outcome, ProbeRecord
from tests.analysis.builders import call, fault, stage, task
from tests.analysis.long_runs import CORRUPTING, cascading, remembering, talk
from tests.harness import serving
from tests.report.folders import analysed, steady
from tests.targets.bench import perform


def summary(*args, **fields):
    return analysed(*args, **fields)[1]


def results(slo, *args):
    return [j.result for j in summary(*args, slo=slo).objectives]


def holds(value, truth):
    return value.low <= truth <= value.high


@pytest.mark.slow
def test_five_percent_error_a_step_compounds_as_theory_says():
    random = Random(7)

    async def slips(request):
        return web.json_response({"reply": "no" if random.random() < 0.05 else "yes"})

    tasks = []
    with serving(slips) as url:
        for depth in (10, 20):
            turns = [{"say": "Go on.", "expect": [{"contains": "yes"}]}] * depth
            own, _ = perform({"kind": "http", "url": url, "answer": "reply"}, {"turns": turns}, 100)
            for record in own:
                record.id += f"x{depth}"
            tasks += own
    found = summary(tasks)
    assert [(point.turns, point.tasks) for point in found.depth] == [(10, 100), (20, 100)]
    assert holds(found.depth[0].success, 0.59874)
    assert holds(found.depth[1].success, 0.35849)


def cliff(limit, depths=(5, 10, 11, 20), each=80, **fields):
    return [talk(f"T{d}x{n}", [d <= limit] * d, **fields) for d in depths for n in range(each)]


@pytest.mark.parametrize("slo", [None, {"success": 0.9, "probes": {"retention": 0.9}}])
def test_the_knee_is_at_the_first_depth_beyond_a_cliff(slo):
    found = summary(cliff(10) + remembering(11), slo=slo)
    own, probed = found.horizon.knees.depth, found.horizon.probe_knees["retention"].depth
    assert (own.after, own.at, probed.after, probed.at) == (10, 11, 11, 20)
    assert [point.success.rate for point in found.depth] == [1, 1, 0, 0]
    assert found.stages[0].probes == found.probes


def test_a_flat_or_thin_curve_has_no_knee():
    assert summary(cliff(20)).horizon.knees.depth is None
    assert summary(cliff(10, each=1)).horizon.knees.depth is None


def test_the_context_curve_leaves_out_tasks_that_broke_off():
    tasks = [talk(f"T{s}x{n}", [s < 5000], context=s) for s in (900, 3000, 6000) for n in range(20)]
    found = summary(
        [*tasks, task("E", outcome="errored", context=10)], slo={"success": 0.9}
    ).horizon
    assert {at: v.rate for at, v in found.by_context.items()} == {"1024": 1, "4096": 1, "8192": 0}
    assert found.knees.context == Knee(8192, 4096, 0.9)


@pytest.mark.parametrize(
    ("limit", "depth", "result"),
    [(10, 10, "pass"), (10, 7, "pass"), (10, 11, "fail"), (10, 99, "fail"),
     (11, 15, "inconclusive"), (20, 21, "inconclusive")],
)  # fmt: skip
def test_holding_to_a_depth_needs_a_measurement_that_deep(limit, depth, result):
    wanted = {"holds_to_depth": depth}
    assert results(wanted | {"success": 0.9}, cliff(limit))[-1] == result
    assert results(wanted | {"probes": {"retention": 0.9}}, remembering(limit))[-1] == result


def test_a_light_load_cannot_make_up_for_a_heavy_one():
    tasks = remembering(20, each=200) + remembering(5, each=10, stage=1)
    slo = {"holds_to_depth": 20, "probes": {"retention": 0.9}}
    assert results(slo, tasks, [], [stage("low"), stage("high")]) == ["pass", "fail", "fail"]


@pytest.mark.parametrize(("dropped", "verdict"), [(0, "pass"), (200, "inconclusive")])
def test_a_sweep_whose_load_was_not_reached_shows_no_depth(dropped, verdict):
    tasks = cliff(20, [2]) + cliff(20, [20], stage=1)
    tasks += [task(f"D{n}", outcome="dropped", reason="full", stage=1) for n in range(dropped)]
    stages = [stage(), stage("sweep", role="explore", depth=20)]
    found = summary(tasks, [], stages, slo={"success": 0.9, "holds_to_depth": 20})
    assert found.verdict == verdict
    assert ("was not reached" in found.reasons[0]) == bool(dropped)


def test_the_error_matrix_recovers_a_planted_cascade_from_noise():
    found = summary(*cascading(2000, noise=0.1), [CORRUPTING]).horizon.cascade
    # A turn that would have been wrong anyway is no extra one: 1 - 0.1 for each of the three.
    truths = [0.9 * (cell.turn - cell.corrupted < 3) for cell in found.matrix]
    pairs = list(zip(found.matrix, truths, strict=True))
    assert len(pairs) == 52
    assert all(abs(cell.excess.rate - truth) < 0.12 for cell, truth in pairs)
    assert sum(holds(cell.excess, truth) for cell, truth in pairs) >= 0.9 * len(pairs)
    assert holds(found.length, 2.7)
    assert found.length.high - found.length.low < 0.3


def test_the_matrix_stays_small_at_depth_100():
    found = summary(*cascading(200, depth=100, length=7), [CORRUPTING]).horizon.cascade
    assert (found.band, found.length.rate) == (5, 7)
    assert len(found.matrix) <= 210


def test_a_cascade_needs_a_control_at_the_same_load():
    tasks, calls = cascading(100)
    clean = [talk(f"K{n}", [True] * 10, stage=1) for n in range(20)]
    for rate, length in ((10, 3), (1, None)):
        stages = [CORRUPTING, stage("clean", rate=rate)]
        found = summary(tasks[1::2] + clean, calls, stages).horizon.cascade
        assert (found and found.length.rate) == length


def test_turns_lost_after_a_corruption_count_as_wrong():
    broke = [talk(f"B{n}", [True, False], depth=10) for n in range(20)]
    calls = [call(each.id, 1.5, fault="stale") for each in broke]
    clean = [talk(f"K{n}", [True] * 10) for n in range(20)]
    assert summary(broke + clean, calls, [CORRUPTING]).horizon.cascade.length.rate == 9


def test_turns_lost_between_two_turns_count_as_wrong():
    cut = [replace(talk(f"B{n}", [True] * 2, depth=10), outcome=Outcome.LOOPED) for n in range(20)]
    calls = [call(each.id, 1.5, fault="stale") for each in cut]
    clean = [talk(f"K{n}", [True] * 10) for n in range(20)]
    assert summary(cut + clean, calls, [CORRUPTING]).horizon.cascade.length.rate == 8


def test_a_cascade_is_followed_beyond_the_shortest_branch():
    long = [talk(f"B{n}", [True] + [False] * 5, depth=2) for n in range(40)]
    calls = [call(each.id, 1.5, fault="stale") for each in long]
    clean = [talk(f"K{n}", [True] * 6, depth=2) for n in range(40)]
    found = summary(long + clean, calls, [CORRUPTING], slo={"cascade_length": 2})
    assert (found.horizon.cascade.length.rate, found.objectives[0].result) == (5, "fail")


def test_recovery_counts_only_tasks_that_met_a_fault():
    kinds = {"A": [True, True, True], "B": [True, False, True], "C": [True, False, False]}
    tasks = [talk(id, right) for id, right in kinds.items()] + [talk("clean", [True])]
    calls = [call(id, 1.5, fault="status", error="HTTP 503") for id in kinds]
    found = summary(tasks, calls, [stage(faults=[fault()])]).horizon
    recovery = found.fault_recovery
    assert (recovery.tasks, recovery.success.rate, found.cascade) == (3, 1 / 3, None)
    assert (recovery.time_s.rate, recovery.turns.rate) == ((0.5 + 1.5) / 2, (1 + 2) / 2)


def test_fault_objectives_are_judged_and_untied_faults_withhold_a_pass():
    tasks, calls = cascading(200)
    slo = {"fault_recovery": 0.5, "fault_recovery_time": "4s", "cascade_length": 3.5}
    assert results(slo, tasks, calls, [CORRUPTING]) == ["fail", "inconclusive", "pass"]
    tolerant = slo | {"fault_recovery": 0}
    assert results(tolerant, tasks, calls, [CORRUPTING]) == ["pass", "pass", "pass"]
    assert results({"cascade_length": 2.5}, tasks, calls, [CORRUPTING]) == ["fail"]
    calls.append(call(None, 1, fault="corrupt"))
    assert set(results(slo, tasks, calls, [CORRUPTING])) == {"inconclusive"}


def test_churn_leaves_out_retries_polls_writes_and_second_looks_at_a_bad_reply():
    kinds = [
        ("a", {"error": "HTTP 503"}), ("a", {}), ("a", {}), ("b", {"fault": "corrupt"}), ("b", {}),
        ("c", {}), *[("p", {"polls": True}), ("w", {"writes": True})] * 2,
    ]  # fmt: skip
    calls = [call("T", at / 20, tool=key, key=key, **more) for at, (key, more) in enumerate(kinds)]
    calls.append(call("U", tool="a", key="a"))
    assert summary([task("T"), task("U")], calls).horizon.churn.rate == 1 / 5


def test_tokens_are_given_by_step_and_overall():
    tasks = steady(20)
    calls = [
        call(each.id, each.scheduled_s + n / 9, model=True, input_tokens=100 * n, output_tokens=10)
        for each in tasks
        for n in (1, 2, 3)
    ]
    found = summary(tasks, calls, slo={"tokens_per_step": 200})
    assert found.horizon.tokens_by_step == {"1": 110, "2": 210, "3": 310}
    assert found.horizon.tokens_per_step.rate == found.cost.tokens_per_step == 210
    assert found.verdict == "fail"
    uncounted = [*calls, call("T0", model=True)]
    assert results({"tokens_per_step": 300}, tasks, uncounted) == ["inconclusive"]


def test_turns_whose_tokens_were_not_reported_do_not_lower_the_tokens_a_step():
    tasks = [talk("A", [True] * 2, input_tokens=180, output_tokens=20), talk("B", [True] * 2)]
    found = summary(tasks)
    assert found.cost.tokens_per_step == found.horizon.tokens_per_step.rate == 100


def test_a_probes_time_to_recover_has_no_interval_below_zero():
    def probed(n):
        facts = {"faulted_at_turn": 1, "recovery_s": 0.1 if n else 50}
        return task(f"P{n}", probe=ProbeRecord("recovery", 3, n, facts=facts))

    mean = summary(map(probed, range(10))).probes["recovery"].means["recovery_s"]
    assert (mean.rate, mean.low) == (pytest.approx(5.09), 0)


@pytest.mark.parametrize(
    ("made", "kept"),
    [("look check pay", 1), ("check look check pay", 1), ("look pay", 0), ("", 0),
     ("pay look check", 0), ("look! check pay", 0), ("look pay check pay", 0)],
)  # fmt: skip
def test_a_right_answer_out_of_order_is_lucky_and_still_a_success(made, kept):
    calls = [
        call("T", at / 9, tool=word.rstrip("!"), key=str(at), writes=word == "pay",
             error="HTTP 500" if "!" in word else None)
        for at, word in enumerate(["other", *made.split()])
    ]  # fmt: skip
    found = summary([task("T", order=["look", "check", "pay"])], calls)
    process = found.horizon.process
    assert (process.score.rate, process.lucky.rate, found.success.rate) == (kept, 1 - kept, 1)


def test_the_fixed_gap_has_newcombes_interval_and_ignores_tasks_run_one_way():
    def arm(fixed, good, count, name="task"):
        spread = [(n + 1) * good // count > n * good // count for n in range(count)]
        return [
            talk(f"{name}{fixed}{n}", [ok], fixed=fixed, name=name) for n, ok in enumerate(spread)
        ]

    tasks = arm(True, 56, 70) + arm(False, 48, 80) + arm(True, 50, 50, "easy")
    found = summary(tasks, slo={"fixed_gap": 0.05})
    gap = found.horizon.fixed.gap
    # Newcombe 1998, example (a), method 10.
    assert (gap.rate, gap.low, gap.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
    assert found.verdict == "fail"
    assert results({"fixed_gap": 0.15}, tasks) == ["inconclusive"]


def test_no_objective_passes_without_data():
    slo = {
        "probes": {"gaps": 0.1}, "process": 0.1, "churn": 0.9, "tokens_per_step": 9000,
        "fixed_gap": 0.9, "holds_to_depth": 2, "cascade_length": 9, "fault_recovery": 0.1,
        "fault_recovery_time": "9s",
    }  # fmt: skip
    for tasks in ([task(f"T{n}", order=["look"]) for n in range(50)], []):
        found = summary(tasks, slo=slo)
        assert [j.result for j in found.objectives] == ["inconclusive"] * len(slo)
        assert (found.probes, found.horizon.process, found.horizon.churn.rate) == (None,) * 3


@pytest.mark.parametrize("slo", [{"holds_to_depth": 5}, {"probes": {}}, {"probes": {"x": 1}}])
def test_an_objective_that_asks_nothing_is_refused(slo):
    with pytest.raises(ValidationError):
        Slo.model_validate(slo)


def test_the_ceiling_needs_enough_tasks_and_every_score_high():
    runs = steady(100), steady(10), steady(100, 10), steady(5000) + remembering(11, each=5), []
    assert [summary(tasks).horizon.ceiling for tasks in runs] == [True, False, False, False, None]
