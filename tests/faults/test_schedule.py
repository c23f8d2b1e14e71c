"""Which attempts meet which faults."""

import json
from random import Random

import pytest

from loadgen.faults import schedule
from loadgen.faults.schedule import Attempt, Injector
from loadgen.records import StageStarted
from loadgen.workload.marks import Marks, Owner

JSON = "application/json"


def stage(*faults, index=0, start_s=0.0, end_s=100.0, **spec):
    listed = [{"dependency": "shop", **fault} for fault in faults]
    return StageStarted(index, start_s, {"name": f"s{index}", "faults": listed, **spec}, end_s)


def injector(*stages, seed=1, workers=1):
    made = Injector(seed, workers)
    for each in stages:
        made.add(each)
    return made


def attempt(task=None, at_s=1.0, tool=None, key="k", size=0, of_stage=0):
    owner = None if task is None else Owner(f"{of_stage}.{task}", of_stage, task)
    return Attempt("shop", tool, owner, key, at_s, size)


def hit_tasks(faults, tasks, of_stage=0):
    return {task for task in tasks if faults.choose(attempt(task, of_stage=of_stage))}


@pytest.mark.parametrize("attributed", [True, False])
def test_the_share_hit_is_the_probability(attributed):
    faults = injector(stage({"kind": "reset", "probability": 0.2}))
    hits = sum(bool(faults.choose(attempt(n if attributed else None))) for n in range(5000))
    assert abs(hits - 1000) < 4 * (5000 * 0.2 * 0.8) ** 0.5


def test_the_choice_depends_on_the_seed_but_not_on_order_or_workers():
    flaky = stage({"kind": "reset", "probability": 0.5})
    alone = hit_tasks(injector(flaky), range(200))
    even = hit_tasks(injector(flaky, workers=2), range(198, -1, -2))
    odd = hit_tasks(injector(flaky, workers=2), range(1, 200, 2))
    assert alone == even | odd != hit_tasks(injector(flaky, seed=2), range(200))


def test_stages_with_the_same_draws_hit_the_same_tasks():
    flaky = {"kind": "reset", "probability": 0.5}
    faults = injector(*(stage(flaky, index=n, draws="d" if n < 2 else None) for n in range(3)))
    first, second, third = (hit_tasks(faults, range(100), n) for n in range(3))
    assert first == second != third


def test_a_retry_gets_a_draw_of_its_own():
    faults = injector(stage({"kind": "reset", "probability": 0.5}))
    assert {bool(faults.choose(attempt(0))) for _ in range(40)} == {True, False}


def test_a_step_counts_attempts_at_the_tool_or_else_at_the_dependency():
    for where, expected in [({"tool": "b"}, [0, 0, 1]), ({}, [0, 1, 0])]:
        faults = injector(stage({"kind": "reset", "step": 2, **where}))
        assert [bool(faults.choose(attempt(0, tool=each))) for each in "abb"] == expected
        assert not any(faults.choose(attempt(tool="b")) for _ in range(3))


@pytest.mark.parametrize(("task", "of_stage"), [(0, 1), (None, 0)])
def test_a_window_goes_by_the_clock_for_its_own_tasks_and_for_untied_calls(task, of_stage):
    outage = stage({"kind": "reset", "after": "5s", "for": "2s"}, index=1, start_s=10, end_s=20)
    faults = injector(stage(end_s=10), outage)
    times_s = (5.5, 14.99, 15, 16.99, 17)
    effects = [faults.choose(attempt(task, at_s, of_stage=of_stage)) for at_s in times_s]
    assert [effect and effect.at for effect in effects] == [None, None, (1, 0), (1, 0), None]


@pytest.mark.parametrize(("role", "hit"), [("load", False), ("drill", False), ("warmup", True)])
def test_a_window_passes_over_an_earlier_stages_tasks_unless_they_warm_up(role, hit):
    outage = stage({"kind": "reset", "for": "5s"}, index=1, start_s=10, end_s=20)
    assert bool(injector(stage(end_s=10, role=role), outage).choose(attempt(0, 12))) == hit


def test_a_window_closes_with_its_stage():
    faults = injector(stage({"kind": "reset", "for": "50s"}, end_s=10), stage(index=1, start_s=10))
    late = [attempt(0, 12), attempt(0, 12, of_stage=1), attempt(at_s=12)]
    assert not any(map(faults.choose, late))


def test_an_untied_call_meets_the_last_stages_fault_while_its_tasks_finish():
    assert injector(stage({"kind": "reset"}, end_s=10)).choose(attempt(at_s=15))


def test_other_faults_follow_the_task_or_else_the_clock():
    faults = injector(stage({"kind": "reset"}, end_s=None), stage(index=1, start_s=10))
    assert faults.choose(attempt(0, 15)) and not faults.choose(attempt(0, 5, of_stage=1))
    assert faults.choose(attempt(at_s=5)) and not faults.choose(attempt(at_s=15))


def test_a_cut_closes_a_window():
    faults = injector(stage({"kind": "reset", "after": "1s"}))
    faults.cut(5)
    assert faults.choose(attempt(0, 4)) and not faults.choose(attempt(0, 5))


def test_latency_on_every_attempt_does_not_hide_a_later_fault():
    slow, flaky = {"kind": "latency", "delay": "1s"}, {"kind": "reset", "probability": 0.5}
    faults = injector(stage(slow, flaky))
    assert {faults.choose(attempt(n)).kind for n in range(40)} == {"latency", "reset"}


def test_a_quota_counts_attempts_that_a_fault_listed_before_it_would_take():
    faults = injector(stage({"kind": "reset"}, {"kind": "rate_limit", "requests": 1}))
    assert [faults.choose(attempt(n)).kind for n in range(2)] == ["reset", "rate_limit"]


def test_a_quota_admits_its_number_in_any_period_and_its_retry_after_is_true():
    faults = injector(stage({"kind": "rate_limit", "requests": 5, "per": "2s"}, end_s=None))
    random, now_s, admitted = Random(1), 0.0, []
    for _ in range(500):
        now_s += random.expovariate(10)
        if effect := faults.choose(attempt(0, now_s)):
            wait_s = int(effect.reply.headers["retry-after-ms"]) / 1000
            assert effect.reply.status == 429
            assert wait_s <= int(effect.reply.headers["retry-after"]) < wait_s + 1
            assert wait_s < 0.002 or faults.choose(attempt(0, now_s + wait_s - 0.002))
            now_s += wait_s + 1e-9
            assert not faults.choose(attempt(0, now_s))
        admitted.append(now_s)
    assert all(b - a >= 2 - 1e-9 for a, b in zip(admitted, admitted[5:], strict=False))


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_the_workers_shares_of_a_quota_add_up(workers):
    faults = injector(stage({"kind": "rate_limit", "requests": 5}, end_s=None), workers=workers)
    admitted = sum(not faults.choose(attempt(0, n / 128)) for n in range(128 * 80))
    assert admitted * workers == pytest.approx(5 * 80, rel=0.02)


@pytest.mark.parametrize(("used", "refused"), [(10, False), (95, True)])
def test_a_token_quota_charges_what_the_reply_reports(used, refused):
    faults = injector(stage({"kind": "rate_limit", "tokens": 100}))
    first = attempt(0, 1.0, size=240)
    assert not faults.choose(first) and faults.choose(attempt(1, 1.1, size=240))
    faults.observe(first, 1.2, used)
    assert bool(faults.choose(attempt(1, 1.3, size=240))) == refused


def stale_for(faults, asked):
    effect = faults.choose(asked)
    return effect and effect.body_for(b'"now"', JSON)


def test_stale_prefers_the_same_request_and_never_crosses_tasks():
    faults = injector(stage({"kind": "stale"}))
    for key in "ab":
        faults.observe(attempt(0, key=key), 1, None, json.dumps(key).encode(), JSON)
    assert stale_for(faults, attempt(0, key="a")) == b'"a"'
    assert stale_for(faults, attempt(0, key="c")) == b'"b"'
    for stranger in (attempt(1, key="a"), attempt(key="a"), attempt(0, key="c", tool="other")):
        assert stale_for(faults, stranger) is None


def test_an_unattributed_reply_that_holds_a_mark_is_not_served_again():
    faults = injector(stage({"kind": "stale"}))
    faults.observe(attempt(), 1, None, json.dumps(Marks("k").mark(0, 1)).encode(), JSON)
    assert stale_for(faults, attempt()) is None


def test_the_oldest_replies_are_forgotten(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_REMEMBERED_BYTES", 10_000)
    faults = injector(stage({"kind": "stale"}))
    for task in range(100):
        faults.observe(attempt(task), 1, None, b'"then"', JSON)
    assert [stale_for(faults, attempt(task)) for task in (0, 99)] == [None, b'"then"']
