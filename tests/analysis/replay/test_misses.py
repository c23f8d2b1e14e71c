"""A recording's misses are counted, never blamed on the agent, and never hide its failures."""

import pytest

from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.comparison import Contrast
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.live.spend import LiveSpend
from loadgen.analysis.summarise import summarise
from loadgen.profile.models.objectives import Cost
from loadgen.report.html import report_html
from tests.analysis.builders import build_run, call, fault, stage, task

FACTS = {"recording": "<rec>", "recorded": "2026-01-01T00:00:00", "tasks": 12}
MODEL = {"dependency": "model", "model": True}
MISS = MODEL | {"replay": "missed", "error": "HTTP 424", "status": 424, "uncounted": "unsent"}
MATCH = MODEL | {"replay": "matched", "input_tokens": 1000, "output_tokens": 0}


def run_of(*groups, slo=None, facts=FACTS, **more):
    """500 tasks. A group is a count, an outcome and its calls; the other tasks go well."""
    kinds = [(outcome, calls) for count, outcome, *calls in groups for _ in range(count)]
    kinds += [("succeeded", [MATCH])] * (500 - len(kinds))
    tasks, calls = [], []
    for n in range(500):
        outcome, own = kinds[n * 37 % 500]
        tasks.append(task(f"t{n}", n / 10, 0.05, outcome, index=n))
        for step, fields in enumerate(own, 1):
            fields = {"task": f"t{n}", "key": f"{n} {step}"} | fields
            calls.append(call(at_s=n / 10 + step / 100, took_s=0.001, **fields))
    replays = {"model": facts} if facts else {}
    return build_run(tasks, calls, slo=slo, replays=replays, simulated=bool(facts), **more)


def evidence_of(*groups, **more):
    return Evidence(run_of(*groups, **more))


@pytest.fixture(scope="module")
def flawless():
    return ComparedRun("A", "a", run_of())


def summary_of(*groups, **more):
    return summarise(evidence_of(*groups, **more))


@pytest.mark.parametrize(
    ("missed", "wrong", "slo", "verdict"),
    [
        (0, 0, {"success": 0.97}, "pass"),
        (5, 0, {"success": 0.95}, "pass"),  # even had all five failed
        (20, 0, {"success": 0.97}, "inconclusive"),
        (20, 0, {"p97": "1s"}, "inconclusive"),
        (20, 0, {"silent_failures": 0.03}, "inconclusive"),
        (50, 0, {"success": 0.5}, "inconclusive"),  # too much of the load is missing
        (500, 0, {"success": 0.9}, "inconclusive"),
        (300, 40, {"success": 0.9}, "inconclusive"),  # 80% of the rest, and 92% at best
        (50, 150, {"success": 0.9}, "fail"),  # even had all fifty succeeded
    ],
)
def test_a_verdict_stands_only_if_no_miss_could_change_it(missed, wrong, slo, verdict):
    summary = summary_of((missed, "errored", MISS), (wrong, "wrong", MATCH), slo=slo)
    assert summary.verdict == verdict
    figures = summary.replay["model"]
    assert (figures.matched, figures.missed) == (500 - missed, missed)
    assert (summary.tasks.errored, summary.tasks.interrupted) == (0, missed)
    assert summary.success.rate == (
        pytest.approx(1 - wrong / (500 - missed)) if missed < 500 else None
    )
    assert all(each.failed_attempts == 0 for each in summary.dependencies.values())
    if verdict == "inconclusive":
        assert any("recording" in reason for reason in summary.reasons)


def test_misses_under_a_fault_are_not_the_faults_effect():
    stages = [stage("calm", draws="same"), stage("flaky", draws="same", faults=[fault()])]
    tasks, calls = [], []
    for number in range(200):
        missed, at_s = number >= 150, number * 0.6
        outcome = "errored" if missed else "succeeded"
        tasks.append(
            task(f"t{number}", at_s, 0.1, outcome, stage=number // 100, index=number % 100)
        )
        calls.append(call(f"t{number}", at_s, **(MISS if missed else MATCH)))
    summary = summarise(Evidence(build_run(tasks, calls, stages, replays={"model": FACTS})))
    assert summary.stages[1].against_control.rate == summary.ladder[-1].change.success.rate == 0


@pytest.mark.parametrize(
    ("before", "after", "result"),
    [
        ([], [(1, "errored", MISS)], "pass"),
        ([], [(24, "errored", MISS)], "inconclusive"),
        ([(24, "errored", MISS)], [(24, "errored", MATCH)], "inconclusive"),
        ([], [(5, "errored", MISS), (100, "wrong", MATCH)], "fail"),
    ],
)
def test_a_comparison_stands_only_if_no_miss_could_change_it(flawless, before, after, result):
    reference = ComparedRun("A", "a", run_of(*before)) if before else flawless
    contrast = Contrast(reference, ComparedRun("B", "b", run_of(*after)), 0.025)
    assert (contrast.result, contrast.differences) == (result, [])
    assert any("recording" in reason for reason in contrast.reasons) == (result == "inconclusive")


@pytest.mark.parametrize("facts", [None, FACTS | {"recorded": "2026-02-02T00:00:00"}])
def test_a_replay_is_held_only_against_a_replay_of_the_same_recording(flawless, facts):
    other = ComparedRun("B", "b", run_of((50, "wrong", MODEL), facts=facts))
    for contrast in (Contrast(other, flawless, 0.025), Contrast(flawless, other, 0.025)):
        [difference] = contrast.differences
        assert "the recording made 2026-01-01" in difference
        assert contrast.result == "inconclusive"


def test_with_no_slo_many_misses_still_show_in_the_exit_code():
    assert summary_of((500, "errored", MISS)).exit_code == 3


def test_an_agent_that_hides_a_miss_gains_no_success():
    assert summary_of((100, "succeeded", MISS)).tasks.succeeded == 400


def test_a_miss_tied_to_no_task_excuses_only_a_task_that_was_in_flight():
    counts = summary_of((3, "errored", MISS | {"task": None}), (4, "errored", MATCH)).tasks
    assert (counts.interrupted, counts.errored) == (3, 4)


def test_a_leak_in_a_request_that_missed_still_fails():
    leak = MISS | {"leaked": ["t1"]}
    assert summary_of((1, "errored", leak), slo={"success": 0.9}).verdict == "fail"


def test_a_missed_write_or_a_leak_in_the_recording_bars_a_pass():
    write = MISS | {"model": False, "tool": "refund", "writes": True, "committed": False}
    slo = {"success": 0.9}
    assert summary_of((1, "errored", write), slo=slo).verdict == "inconclusive"
    assert summary_of(slo=slo, facts=FACTS | {"leaky_tasks": 1}).verdict == "inconclusive"


def test_a_reply_for_other_values_proves_neither_a_wrong_answer_nor_a_fault_survived():
    adapted = MATCH | {"replay": "adapted"}
    corrupted = {"tool": "lookup", "fault": "corrupt"}
    counts = summary_of(
        (2, "wrong", adapted),
        (3, "succeeded", corrupted, adapted),
        (7, "succeeded", adapted, corrupted, MATCH),
        (11, "errored", adapted),
    ).tasks
    assert (counts.interrupted, counts.errored, counts.wrong) == (5, 11, 0)


def test_only_what_reached_the_upstream_is_money_spent():
    paid = MATCH | {"replay": "forwarded"}
    cost = {"prices": {"model": {"input": 1000}}}
    summary = summary_of((3, "succeeded", paid), cost=cost)
    assert (summary.cost.spent, summary.cost.per_completed_task.rate) == pytest.approx((3, 1))
    assert (summary.replay["model"].missed, summary.tasks.succeeded) == (3, 500)
    live = LiveSpend(Cost.model_validate(cost))
    live.add([task("t")], [call("t", **MATCH)])
    assert (live.total, live.is_blind, live.gaps()) == (0, False, [])
    live.add([], [call("t", **paid)])
    assert live.total == 1


def test_the_page_says_what_a_dozen_recorded_tasks_cannot_show():
    evidence = evidence_of((5, "errored", MISS))
    page = report_html(evidence, summarise(evidence))
    assert "&lt;rec&gt;" in page and "<rec>" not in page
    assert "made in up to 22.1% of tasks" in page  # 1 - 0.05 ** (1 / 12)
    assert "495 of 495 right and on time" in page and "count as failed" not in page
    assert "had no reply to 5 of 500 requests" in page
