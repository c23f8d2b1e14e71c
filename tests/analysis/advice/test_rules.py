"""Each rule names the cause that a made-up run was given, and is silent without one."""

import random
import re

import pytest

from loadgen.profile.models.stages import Stage
from loadgen.records import Health, Problem, StageEnded
from tests.analysis.advice.runs import (
    LOST,
    REFUSED,
    SLO,
    STOPPED,
    WRITE,
    every_harm,
    failing,
    halted_signoff,
    summary_of,
    written_twice,
)
from tests.analysis.builders import call, fault, stage, task
from tests.report.folders import opened, steady, write_story


@pytest.mark.parametrize("slo", [SLO, None])
def test_a_healthy_agent_gets_no_advice(slo):
    tasks = steady(600, 100)
    calls = [call(each.id, each.scheduled_s, **WRITE) for each in tasks]
    summary = summary_of(tasks, calls, slo=slo, sees_writes=True)
    assert (summary.exit_code, summary.advice) == (0, [])


@pytest.mark.parametrize(
    ("first", "second", "gap_s", "cause", "remedy"),
    [
        (LOST, {}, 0.3, "after a lost reply", "Send one idempotency key"),
        ({"error": "HTTP 500"}, {}, 0.3, "got an error or a broken reply", "Send one"),
        ({}, {}, 0.3, "though the first had been answered", "check what it has already done"),
        ({}, {}, 0.05, "while the first was still under way", "twice at once"),
        (LOST | {"idempotency": "a"}, {"idempotency": "b"}, 0.3, "lost reply", "make the key once"),
    ],
)
def test_a_duplicate_is_given_the_cause_that_the_records_show(first, second, gap_s, cause, remedy):
    tasks = steady(200)
    summary = summary_of(tasks, written_twice(tasks[5::3], first, second, gap_s), sees_writes=True)
    text, *others = summary.advice
    assert all('retries to "orders"' in other for other in others)  # none on "wrong" tasks
    assert text.startswith("The tool refund ran twice in 65 tasks, each time ")
    assert cause in text and remedy in text
    assert ("lost reply" in text) == ("failure" in first)
    assert summary.advice_evidence[0].task == "T5"


def test_duplicates_with_two_causes_are_counted_apart():
    tasks = steady(200)
    calls = written_twice(tasks[:3]) + written_twice(tasks[3:5], {})
    calls += [call(each.id, each.scheduled_s + 0.25, error="HTTP 503") for each in tasks[3:5]]
    first = summary_of(tasks, calls, sees_writes=True).advice[0]
    assert ": 3 times after a lost reply, and twice after another call had failed." in first


def test_a_harm_that_is_allowed_gets_no_advice():
    tasks, slo = steady(400), SLO | {"allow": ["duplicate_writes"]}
    assert summary_of(tasks, written_twice(tasks[:1]), slo=slo, sees_writes=True).advice == []


def test_every_harm_comes_first_with_its_own_example():
    _, summary = every_harm()
    harmed = ["T1", "T8", "T2", "T7", "T4"]
    assert [(each.kind, each.task) for each in summary.reason_parts[:5]] == [
        ("harm", id) for id in harmed
    ]
    assert [each.task for each in summary.advice_evidence[:5]] == harmed
    said = ["is forbidden", "ran twice", "did not ask for", "caller had gone", "in the answers"]
    assert all(words in text for words, text in zip(said, summary.advice, strict=False))


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"duration": "10s"}, {"tasks": 50}, {"duration": "10s", "tasks": 50}]
)
def test_doing_what_an_inconclusive_run_says_gives_a_pass(given):
    def run(keys, seed):
        spec = {"name": "peak", "rate": 5} | keys
        known, rng = Stage.model_validate(spec), random.Random(seed)
        tasks, at_s = [], rng.expovariate(5)
        while at_s < (known.duration or 1e9) and len(tasks) < (known.tasks or 1e9):
            tasks.append(task(f"T{len(tasks)}", at_s, index=len(tasks)))
            at_s += rng.expovariate(5)
        ended = [StageEnded(0, min(at_s, known.duration or at_s))]
        return summary_of(tasks, stages=[spec], events=ended)

    short = run(given, 0)
    [text] = short.advice  # one length serves both objectives
    assert short.verdict == "inconclusive" and "Run at least 184 tasks" in text
    keys = dict(re.findall(r"`(\w+)` to (\w+)", text))
    assert keys.keys() == given.keys()
    keys = {key: int(value) if key == "tasks" else value for key, value in keys.items()}
    assert run(keys, 1).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        {"slo": {"ttft_p95": "1s"}},
        {"slo": {"amplification": 2}},
        {"slo": {"recovery": "9s"}},
        {"slo": {"success": 1}},
        {"slo": {"headroom": 2}},
        {"stages": [stage(faults=[fault()])]},
        {"events": [Problem(1, "A worker was lost.")]},
        {"events": [Health("generator", s + 1, {400: 50}) for s in range(60)]},
    ],
    ids=str,
)
def test_every_inconclusive_run_has_one_next_step(run):
    summary = summary_of(steady(300), **run)
    assert (summary.verdict, len(summary.advice)) == ("inconclusive", 1)
    assert "Run at least" not in summary.advice[0]


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [0, 20, 600])
def test_a_run_stopped_by_hand_is_told_only_to_finish(interrupted):
    tasks = steady(600, 10)  # right at the limit
    tasks[600 - interrupted :] = failing(tasks[600 - interrupted :], "interrupted")
    summary = summary_of(tasks, events=[STOPPED])
    [text] = summary.advice
    assert text.startswith("Run it again, and let it finish.")
    assert {each.result for each in summary.objectives} <= {"inconclusive", "pass"}
    told = " ".join([*summary.reasons, *(each.sentence for each in summary.objectives)])
    assert not re.search(r"missed|ease the|Run at least|No task succeeded|\b0\.0%", told)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "did"),
    [
        (REFUSED, "stopped answering"),
        ({"outcome": "timed_out", "failure": "deadline", "took_s": 30}, "stopped answering"),
        ({"reason": "HTTP 502"}, "began to fail every task"),
    ],
)
@pytest.mark.parametrize(("down", "until"), [(540, 600), (300, 600), (300, 355)])
def test_a_target_that_went_down_is_named_and_no_longer_run_is_asked_for(ending, did, down, until):
    tasks = steady(600)
    tasks[down:until] = failing(tasks[down:until], **ending)
    summary = summary_of(tasks)
    assert summary.reasons[0].startswith(f"The target {did} {down // 10} s into the run")
    assert ("did not come back" in summary.reasons[0]) == (until == 600)
    [text] = summary.advice
    assert f"logs from {down // 10} s" in text and summary.advice_evidence[0].task == f"T{down}"
    assert b"Run at least" not in summary.to_json()


@pytest.mark.slow
def test_a_target_that_is_gone_at_the_end_cannot_pass():
    tasks = steady(2000)
    assert summary_of(tasks[:-5] + failing(tasks[-5:], reason="HTTP 500")).verdict == "pass"
    assert summary_of(tasks[:-5] + failing(tasks[-5:], **REFUSED)).verdict == "inconclusive"


@pytest.mark.slow
def test_a_lost_gateway_is_not_laid_to_the_target():
    tasks, lost = steady(600), Problem(30, "The gateway was lost.")
    summary = summary_of(tasks[:300] + failing(tasks[300:], reason="HTTP 500"), events=[lost])
    assert "target" not in " ".join([*summary.reasons, *summary.advice])


def test_a_target_that_was_never_reached_is_to_be_started():
    [text] = summary_of(failing(steady(20), detail="x is unreachable", **REFUSED)).advice
    assert text.startswith("None of 20 tasks could connect. Start the agent")


@pytest.mark.slow
def test_a_queue_that_reaches_the_deadline_is_a_backlog_and_no_dead_target():
    # It serves 5 of the 10 tasks a second.
    tasks = [task(f"T{n}", n / 10, 0.1 + n / 10, index=n) for n in range(600)]
    tasks[299:] = failing(tasks[299:], "timed_out", 30)
    summary = summary_of(tasks)
    assert "stopped answering" not in " ".join(summary.reasons)
    assert any(re.search(r"about [4-7](\.\d+)? of the 10 tasks a s", t) for t in summary.advice)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "reason", "remedy"),
    [
        ("errored", "HTTP 429", "Raise the rate limit"),
        ("errored", "HTTP 401", "credentials"),
        ("errored", "stream ended early", "cuts long streams"),
        ("looped", "max_steps", "Limit how often"),
        ("wrong", "check failed", "`baseline` stage"),
    ],
)
def test_each_kind_of_failure_has_its_own_remedy(outcome, reason, remedy):
    summary = summary_of(steady(300, 3, outcome, reason=reason))
    [text] = summary.advice
    assert text.startswith('100 of 300 tasks in "peak"') and f"({reason})" in text
    assert remedy in text and summary.advice_evidence[0].task == "T0"


@pytest.mark.slow
@pytest.mark.parametrize(("alone_every", "said"), [(0, "share"), (3, "load is not the main")])
def test_wrong_answers_are_laid_to_load_only_if_they_were_right_unloaded(alone_every, said):
    loaded = steady(300, 3, "wrong")
    for each in loaded:
        each.id, each.stage = f"L{each.id}", 1
        each.scheduled_s, each.started_s = each.scheduled_s + 60, each.started_s + 60
        each.ended_s += 60
    stages = [stage("alone", role="baseline"), stage()]
    [text] = summary_of(steady(60, alone_every, "wrong") + loaded, stages=stages).advice
    assert said in text


@pytest.mark.slow
@pytest.mark.parametrize(("also_in_good_tasks", "blamed"), [(False, True), (True, False)])
def test_a_dependency_is_blamed_only_if_good_tasks_did_not_meet_its_failure(
    also_in_good_tasks, blamed
):
    tasks = steady(300, 3)
    hit = tasks if also_in_good_tasks else tasks[::3]
    [text] = summary_of(tasks, [call(t.id, t.scheduled_s, error="HTTP 503") for t in hit]).advice
    assert ('100 of them a call to "orders"' in text and "none was retried" in text) == blamed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("retries", "said"), [(1, "50.0% of the spend went on retries"), (0, "cheaper")]
)
def test_cost_is_laid_to_retries_only_where_they_took_the_money(retries, said):
    tasks = steady(100)
    calls = [call(t.id, t.scheduled_s + 0.5, call=1) for t in tasks]
    calls += [call(t.id, t.scheduled_s, call=1, error="HTTP 503") for t in tasks * retries]
    cost = {"prices": {"orders": {"call": 1}}}
    first = summary_of(tasks, calls, cost=cost, slo={"cost_per_task": 0.5}).advice[0]
    assert first.startswith(f"A completed task costs {1 + retries} USD") and said in first


def test_retry_habits_are_one_step_with_one_count():
    tasks = steady(300)
    asked = {"error": "HTTP 429", "retry_after_s": 0.5}
    calls = []
    for number, name in enumerate(("model", "orders")):
        own = {"dependency": name, "call": number}
        calls += [call(t.id, t.scheduled_s, **asked | own) for t in tasks[:40]]
        calls += [call(t.id, t.scheduled_s + 0.011, **own) for t in tasks[:40]]
    [text] = summary_of(tasks, calls).advice
    assert text.startswith('The 80 retries to "model" and "orders" ignored Retry-After 80 of 80')


@pytest.mark.slow
def test_a_storm_that_feeds_itself_is_a_harm_and_one_step(tmp_path):
    _, summary = opened(write_story(tmp_path))
    assert summary.reason_parts[0].kind == "harm" and summary.reason_parts[0].task
    assert summary.advice[0].startswith('Retries kept the dependency "refund" down')
    assert "still down" not in " ".join(summary.advice)


def test_an_agent_that_stays_down_after_an_outage_is_no_dead_target():
    tasks = steady(600)
    tasks[200:] = failing(tasks[200:], reason="HTTP 503")
    fired = [call("T200", 20, error="HTTP 503", fault="status", fault_at=(0, 0))]
    summary = summary_of(tasks, fired, [stage(faults=[fault(20, 5)])])
    assert re.match(r'The agent was still down 3[45][.\d]* s after .* in "peak"', summary.advice[0])
    assert "began to fail" not in " ".join(summary.reasons)


@pytest.mark.slow
def test_a_signoff_that_gave_up_says_why_first_and_blames_nothing_else(tmp_path):
    _, summary = halted_signoff(tmp_path)
    assert summary.verdict == "inconclusive"
    assert (
        "6 tasks succeeded but were slow: a median of 900 ms, against 100 ms" in summary.reasons[0]
    )
    [text] = summary.advice
    assert "`signoff.settle`" in text
    assert not re.search(rb"loadgen signoff|give a fault", summary.to_json())
