"""Agents with a known capacity: a growing backlog blocks a pass, and nothing else does."""

import heapq

import numpy as np
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.backlog import growth
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.slo.overload import doubts
from loadgen.analysis.summarise import summarise
from tests.analysis.builders import build_run, call, stage, task

SLO = {"success": 0.9}


def queued(starts_s, works_s, slots):
    """How long each task takes, where `slots` workers take them in turn."""
    free_s, took_s = [0.0] * slots, []
    for start_s, work_s in zip(starts_s, works_s, strict=True):
        end_s = max(heapq.heappop(free_s), start_s) + work_s
        heapq.heappush(free_s, end_s)
        took_s.append(end_s - start_s)
    return took_s


def shared(starts_s, works_s, slots):
    """How long each task takes, where all run at once and slow down beyond `slots`."""
    took_s, running, now_s, done_s = [0.0] * len(starts_s), [], 0.0, 0.0
    for number, start_s in enumerate([*starts_s, np.inf]):
        while running:
            pace = min(1, slots / len(running))
            end_s = now_s + (running[0][0] - done_s) / pace
            if end_s > start_s:
                done_s += (start_s - now_s) * pace
                break
            done_s, ended = heapq.heappop(running)
            now_s, took_s[ended] = end_s, end_s - starts_s[ended]
        if number < len(starts_s):
            now_s = start_s
            heapq.heappush(running, (done_s + works_s[number], number))
    return took_s


def run_of(starts_s, took_s, length_s, **spec):
    tasks = [
        task(str(n), float(start_s), float(own_s), deadline_s=1e9)
        for n, (start_s, own_s) in enumerate(zip(starts_s, took_s, strict=True))
    ]
    spec = {"rate": len(tasks) / length_s} | spec
    return Evidence(build_run(tasks, stages=[stage(duration_s=length_s, **spec)], slo=SLO))


def busy(seed, use, slots, count, work_s=30.0, spread=0.4, speed=1, server=queued):
    """Poisson arrivals at `use` times the capacity, and log-normal work."""
    random, length_s = np.random.default_rng(seed), count * work_s / slots / use
    starts_s = np.sort(random.uniform(0, length_s, count))
    works_s = work_s * random.lognormal(-(spread**2) / 2, spread, count)
    took_s = np.array(server(starts_s, works_s, slots))
    return run_of(starts_s / speed, took_s / speed, length_s / speed)


def growth_in(evidence):
    return growth(evidence.run.stages[0], evidence.load, evidence.unloaded)


@pytest.mark.parametrize("work_s", [0.1, 10])
@pytest.mark.parametrize("use", [1.05, 1.2, 2])
def test_an_overload_is_no_pass_and_no_goodput(use, work_s):
    starts_s = np.arange(200) * work_s / use
    summary = summarise(run_of(starts_s, queued(starts_s, [work_s] * 200, 1), 200 * work_s / use))
    assert summary.verdict == "inconclusive"
    assert "The backlog was still growing" in summary.reasons[0]
    assert summary.stages[0].goodput == pytest.approx(1 / work_s, rel=0.02)


@pytest.mark.parametrize("slots", [1, 20])
@pytest.mark.parametrize("server", [queued, shared])
def test_a_noisy_overload_is_found(slots, server):
    found = [growth_in(busy(seed, 1.3, slots, 300, server=server)) for seed in range(10)]
    assert "none" not in found


@pytest.mark.parametrize("use", [1.5, 3, 10])
def test_an_overload_that_slows_every_task_at_once_is_no_pass(use):
    assert all(list(doubts(busy(seed, use, 10, 200, server=shared))) for seed in range(10))


@pytest.mark.parametrize(("count", "verdict"), [(30, "inconclusive"), (100, "pass"), (300, "pass")])
def test_a_slow_agent_that_is_still_filling_up_has_no_backlog(count, verdict):
    """At 60 s a task and 2 tasks a second, the count in flight rises for most of the stage."""
    for seed in range(5):
        evidence = busy(seed, 0.12, 1000, count, work_s=60)
        assert (growth_in(evidence), summarise(evidence).verdict) == ("none", verdict)
        assert judge_step(evidence, evidence.run.stages[0]).result != "fail"


def test_the_same_history_played_faster_gets_the_same_answer():
    for seed in range(8):
        found = {growth_in(busy(seed, 1.08, 5, 200, speed=speed)) for speed in (0.1, 1, 100)}
        assert len(found) == 1


def test_a_few_hung_tasks_do_not_hide_a_backlog():
    starts_s = np.arange(300) / 1.2
    took_s = np.array(queued(starts_s, [1] * 300, 1))
    took_s[::50] = 5000
    assert growth_in(run_of(starts_s, took_s, 250)) == "clear"


def test_latency_that_rose_and_then_held_is_no_backlog():
    starts_s = np.arange(300.0)
    assert growth_in(run_of(starts_s, np.where(starts_s < 120, 1, 40), 300)) == "none"


def test_a_ramp_that_ends_beyond_capacity_is_no_pass():
    starts_s = np.sqrt(np.arange(400) * 2 * 500 / 1.6)
    took_s = queued(starts_s, [1] * 400, 1)
    assert summarise(run_of(starts_s, took_s, 500, rate={"from": 0, "to": 1.6})).verdict != "pass"


def test_no_objective_passes_a_stage_in_which_most_tasks_failed():
    tasks = [task(str(n), n / 10, outcome="errored" if n % 10 else "succeeded") for n in range(500)]
    summary = summarise(Evidence(build_run(tasks, slo={"silent_failures": 0.1})))
    assert (summary.verdict, summary.reasons[0][:16]) == ("inconclusive", "450 of 500 tasks")


@pytest.mark.slow
@pytest.mark.parametrize("slots", [1, 10, 60])
@pytest.mark.parametrize("count", [100, 400])
def test_a_stable_queue_is_seldom_taken_for_a_growing_one(slots, count):
    found = [growth_in(busy(seed, 0.7, slots, count)) for seed in range(200)]
    assert found.count("clear") <= 2
    assert found.count("likely") <= 8


@pytest.mark.parametrize("setup_s", [20, 200])
@pytest.mark.parametrize(("slots", "found"), [(40, "none"), (10, "clear")])
def test_a_slow_setup_neither_makes_a_backlog_nor_hides_one(setup_s, slots, found):
    starts_s = np.arange(0, 100, 0.5)
    took_s = queued(starts_s, [10.0] * len(starts_s), slots)
    tasks = [
        task(str(n), float(start_s) + setup_s, float(own_s), deadline_s=1e9, setup_s=setup_s)
        for n, (start_s, own_s) in enumerate(zip(starts_s, took_s, strict=True))
    ]
    evidence = Evidence(build_run(tasks, stages=[stage(duration_s=100, rate=2)], slo=SLO))
    assert growth_in(evidence) == found
    assert summarise(evidence).stages[0].goodput == pytest.approx(min(2, slots / 10), rel=0.15)


@pytest.mark.parametrize(("work_s", "verdict"), [(0.8, "pass"), (1.25, "inconclusive")])
def test_writes_that_queue_up_behind_quick_answers_are_a_backlog(work_s, verdict):
    waits_s = queued(range(100), [work_s] * 100, 1)
    tasks = [task(str(n), n, 0.1) for n in range(100)]
    write = {"tool": "refund", "writes": True, "committed": True}
    calls = [call(str(n), n + wait_s, **write) for n, wait_s in enumerate(waits_s)]
    run = build_run(tasks, calls, [stage(duration_s=100, rate=1)], slo=SLO, sees_writes=True)
    summary = summarise(Evidence(run))
    assert summary.verdict == verdict
    assert ("kept up with about 0.8" in summary.reasons[0]) == (work_s > 1)


def test_a_few_very_long_tasks_are_no_backlog():
    # One task in fourteen outlasts the stage, so far fewer end than begin. Nothing ever queues.
    took_s = [600 if number % 14 == 7 else 25 for number in range(1400)]
    assert growth_in(run_of(np.linspace(0, 400, 1400), took_s, 400)) == "none"
