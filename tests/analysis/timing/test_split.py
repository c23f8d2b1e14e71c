"""The split of a task's time, on histories whose parts are known by construction."""

from random import Random

import pytest
from msgspec import to_builtins

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.analysis.timing.breakdown import time_breakdown
from loadgen.records import TurnRecord
from tests.analysis.builders import build_run, call, stage, task

MODEL = {"dependency": "model", "model": True}
FAILED = {"error": "HTTP 503", "status": 503}


def turns(*spans_s):
    return [TurnRecord((to_s - from_s) * 1000, True, from_s) for from_s, to_s in spans_s]


def parts(tasks, calls, **info):
    """The split as one flat mapping, in seconds, without the parts that are 0."""
    split = to_builtins(Evidence(build_run(tasks, calls, **info)).load.figures.time_ms)
    split |= split.pop("dependencies") or {}
    return {name: ms and round(ms / 1000, 5) for name, ms in split.items() if ms != 0}


def one(*calls, took_s=10, **fields):
    return parts([task("T", 0, took_s, **{"turns": turns((0, took_s))} | fields)], calls)


def test_each_gap_goes_to_its_part():
    found = one(
        call("T", 2, 1, key="a", **MODEL), call("T", 3.5, 0.5, **FAILED), call("T", 7, 1),
    )  # fmt: skip
    assert found == {
        "total": 10,
        "waiting": 2,
        "model": 1,
        "orders": 1.5,
        "backoff": 3,
        "agent": 2.5,
    }


def test_calls_that_overlap_share_their_time():
    found = one(call("T", 0, 6, **MODEL), call("T", 2, 2, key="a"), call("T", 2, 8, key="b"))
    model = 2 + 2 / 3 + 1
    assert found == pytest.approx({"total": 10, "model": model, "orders": 10 - model}, abs=1e-4)


def test_a_wait_beside_another_call_is_not_backoff():
    found = one(call("T", 0, 1, **FAILED), call("T", 0, 4, key="a", **MODEL), call("T", 9, 1))
    assert found == {"total": 10, "model": 3.5, "orders": 1.5, "backoff": 5}


def test_a_retry_that_the_model_asks_for_is_not_backoff():
    found = one(call("T", 0, 1, **FAILED), call("T", 2, 4, key="a", **MODEL), call("T", 9, 1))
    assert found == {"total": 10, "model": 4, "orders": 2, "agent": 4}


def test_every_turn_waits_and_think_time_and_lag_are_nobodys():
    # It began 1 s late, opened a session for 0.5 s, and overslept 20 s of thought by 0.25 s.
    slow = task("T", 0, 28.75, started_s=1, paused_s=20, turns=turns((1.5, 4.5), (24.75, 28.75)))
    calls = [call("T", 2.5, 2, key="a"), call("T", 10, 5, key="b"), call("T", 26.75, 1, key="c")]
    assert parts([slow], calls) == {"total": 7.5, "waiting": 3, "orders": 3, "agent": 1.5}
    assert time_breakdown(Evidence(build_run([slow], calls))).generator_ms == 1250


def test_a_call_that_outlives_its_turn_is_cut_off_there():
    two = task("T", 0, 10, turns=turns((0, 5), (5, 10)))
    calls = [call("T", 4, 60, key="a"), call("T", 8, 2, **MODEL), call("T", 11, 5, key="b")]
    assert parts([two], calls) == {"total": 10, "waiting": 7, "orders": 1, "model": 2}


def test_a_call_timed_just_before_its_turn_is_still_that_turns():
    two = task("T", 0, 10, turns=turns((0, 5), (5, 10)))
    calls = [call("T", 0, 4, key="a"), call("T", 4.998, 5.002, **MODEL)]
    assert parts([two], calls) == {"total": 10, "orders": 4, "agent": 1, "model": 5}


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([call("T", 12, 1)], {"waiting": 8}),
        ([call("T", 1, 50)], {"waiting": 1, "orders": 7}),
        ([call("T", 0, 1, **FAILED)], {"orders": 1, "backoff": 7}),
        ([call("T", 0, 1)], {"orders": 1, "agent": 7}),
    ],
)
def test_a_task_that_timed_out_counts_up_to_its_deadline(calls, expected):
    assert one(*calls, took_s=8.2, outcome="timed_out", deadline_s=8) == {"total": 8} | expected


def test_errors_are_left_out_as_they_are_from_latency():
    tasks = [task("A", 0, 4), task("B", 0, 0.1, "errored"), task("C", 0, 0, "dropped")]
    assert parts(tasks, [call("A", 1, 3), call("B", 0, 0.1)]) == {
        "total": 4,
        "waiting": 1,
        "orders": 3,
    }
    assert set(parts(tasks[1:], []).values()) == {None}
    assert set(parts([], []).values()) == {None}


UNKNOWN = dict.fromkeys(("waiting", "agent", "backoff"))


@pytest.mark.parametrize(
    ("calls", "expected", "says"),
    [
        ([], {}, "No call of these tasks came through the gateway"),
        ([call("T", 5, 2, revealed=True, call=1)], {"orders": 2}, "cannot be told apart"),
        ([call("T", 0, 10, dependency="agent", call=1)], {}, "cannot be told apart"),
        ([call("T", 0, 3, **MODEL), call(None, 4, 5)], {"model": 3, "orders": None}, "to no task"),
    ],
)
def test_what_cannot_be_seen_is_null_and_said(calls, expected, says):
    assert one(*calls) == {"total": 10} | UNKNOWN | expected
    assert says in time_breakdown(Evidence(build_run([task("T", 0, 10)], calls))).unseen[0]


def test_a_trifle_of_untraced_calls_hides_nothing():
    assert one(call("T", 0, 10, **MODEL), call(None, 4, 0.01)) == {"total": 10, "model": 10}


def test_where_loadgen_is_the_agent_its_own_time_is_left_out():
    found = one(
        call("T", 0.1, 1, call=1, **MODEL, **FAILED), call("T", 3.1, 2, call=1, **MODEL),
        call("T", 5.5, 4, dependency="tools", call=2),
    )  # fmt: skip
    assert found == {"total": 9, "model": 3, "backoff": 2, "tools": 4}


def test_an_agent_behind_a_models_api_is_split_by_its_own_calls():
    found = one(call("T", 0, 10, call=1, **MODEL), call("T", 4, 5))
    assert found == {"total": 10, "waiting": 4, "orders": 5, "agent": 1}


def test_loadgens_wait_before_it_asks_the_agent_again_is_backoff():
    agent = {"dependency": "agent", "call": 1}
    found = one(call("T", 0, 1, **agent, **FAILED), call("T", 4, 6, **agent), call("T", 6, 3))
    assert found == {"total": 10, "waiting": 3, "backoff": 3, "orders": 3, "agent": 1}


def test_requests_side_by_side_are_not_counted_twice():
    both = task("T", 0, 10, turns=turns((2, 10), (0, 6)))
    assert parts([both], [call("T", 0, 6)]) == {"total": 10, "orders": 6, "agent": 4}


def test_random_histories_agree_with_a_count_of_every_tick():
    random, tasks, calls = Random(1), [], []
    expected = dict.fromkeys(("total", "waiting", "agent", "a", "b"), 0.0)
    for number in range(200):
        at = began = random.randrange(50)
        spans = []
        for _ in range(random.randint(1, 3)):
            end = at + random.randint(1, 12)
            starts = [random.randrange(at, end) for _ in range(random.randint(1, 4))]
            own = [(random.choice("ab"), start, start + random.randint(1, 6)) for start in starts]
            for tick in range(at, end):
                flying = [name for name, start, stop in own if start <= tick < stop]
                idle = "waiting" if all(tick < start for _, start, _ in own) else "agent"
                for name in flying or [idle]:
                    expected[name] += 1 / max(len(flying), 1) / 200
                expected["total"] += 1 / 200
            for name, start, stop in own:
                key = str(len(calls))
                calls.append(call(f"T{number}", start, stop - start, dependency=name, key=key))
            spans.append((at, end))
            at = end + random.randint(0, 3)
        thought = end - began - sum(b - a for a, b in spans)
        tasks.append(task(f"T{number}", began, end - began, paused_s=thought, turns=turns(*spans)))
    assert parts(tasks, calls) == pytest.approx(expected, abs=1e-4)


def history(wait_s, tool_s=lambda n: 0.1, stages=1, backoff_s=0, scale=1.0, gap_s=0.6):
    """100 tasks a stage, each of which waits, and calls a model for about 1 s and then a tool."""
    random, tasks, calls = Random(2), [], []
    for n in range(100 * stages):
        name, at_s = f"T{n}", n * gap_s * scale
        now_s = at_s + wait_s(n) * scale
        steps = [(random.uniform(0.8, 1.2), 0, MODEL), (tool_s(n), 0, {"tool": "lookup"})]
        if backoff_s:
            steps.insert(1, (0.01, backoff_s, FAILED | {"tool": "lookup"}))
        for took_s, then_s, fields in steps:
            calls.append(call(name, now_s, took_s * scale, **fields))
            now_s += (took_s + then_s) * scale
        tasks.append(task(name, at_s, now_s - at_s, stage=n // 100, index=n, deadline_s=1e4))
    return tasks, calls


RISING = [stage("low", rate=1), stage("mid", rate=2), stage("high", rate=4)]


def test_what_grows_at_the_lowest_load_is_named_though_another_part_ends_larger():
    run = build_run(*history(lambda n: 5 * (n >= 200), lambda n: 0.1 + (n >= 100), 3), RISING)
    assert time_breakdown(Evidence(run)).grows_first.sentence == (
        "What grows first with load is calls to orders: from 100 ms a task (1 task/s) to "
        "1.1 s (2 tasks/s)."
    )


def test_nothing_grows_in_an_agent_that_load_does_not_touch():
    run = build_run(*history(lambda n: 0.01, stages=3), RISING)
    assert time_breakdown(Evidence(run)).grows_first is None


def test_a_ramp_shows_growth_by_its_slices():
    ramp = [stage(rate={"from": 1, "to": 10})]
    run = build_run(*history(lambda n: 3 * (n > 70)), ramp)
    assert time_breakdown(Evidence(run)).grows_first.part == "waiting"


def test_the_slowest_tasks_stand_beside_the_rest():
    found = time_breakdown(Evidence(build_run(*history(lambda n: 9 * (n % 20 == 0)))))
    assert (found.slowest.waiting, found.rest.waiting) == (9000, 0)


@pytest.mark.parametrize(("limited", "scale"), [(True, 0.1), (False, 30)])
@pytest.mark.parametrize(
    ("ailment", "says"),
    [
        ({"wait_s": lambda n: 0.01 + n % 10 * 0.5}, "Give the agent more workers"),
        ({"tool_s": lambda n: 3}, "mostly to the tool lookup"),
        ({"backoff_s": 2}, "in backoff, before they retried failed calls to orders"),
        ({}, None),
    ],
)
def test_advice_names_the_cause_at_any_pace(ailment, says, limited, scale):
    tasks, calls = history(**{"wait_s": lambda n: 0.01, "scale": scale} | ailment)
    slo = {"p90": f"{2 * scale}s"} if limited else None
    summary = summarise(Evidence(build_run(tasks, calls, [stage(duration_s=60 * scale)], slo=slo)))
    ours = [each.section == "time" for each in summary.advice_evidence]
    assert (says in summary.advice[0] and ours[0]) if says else not any(ours), summary.advice


def test_advice_on_a_slow_tail_names_what_sets_it_apart():
    tasks, calls = history(lambda n: 0, lambda n: 0.1 + 0.7 * (n % 4 == 0))
    summary = summarise(Evidence(build_run(tasks, calls, slo={"p95": "1.5s"})))
    assert summary.advice[0].startswith('25 tasks in "peak" took over 1.5 s, and spent 4')
    assert "tool lookup" in summary.advice[0]


def test_work_before_the_first_call_is_not_called_a_queue():
    tasks, calls = history(lambda n: 0.1 + n % 10, gap_s=20)
    run = build_run(tasks, calls, [stage(duration_s=2000)], slo={"p90": "2s"})
    assert "look at what the agent does first" in summarise(Evidence(run)).advice[0]


def test_with_no_gateway_advice_guesses_no_cause():
    run = build_run(history(lambda n: 3)[0], slo={"p90": "2s"})
    advice = summarise(Evidence(run)).advice
    assert advice[-1].startswith("To see where the time of slow tasks went, declare")
    assert not any("of their time" in each for each in advice)
