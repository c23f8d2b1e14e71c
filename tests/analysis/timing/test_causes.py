"""Advice tells a queue from work that only varies, and failed attempts from slow ones."""

import heapq
from random import Random

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from tests.analysis.builders import build_run, call, stage, task
from tests.analysis.timing.test_split import FAILED, MODEL, history


def advice(tasks, calls, limit="1.5s"):
    stages = [stage(duration_s=tasks[-1].scheduled_s + 1)]
    run = build_run(tasks, calls, stages, slo={"p95": limit} if limit else None)
    summary = summarise(Evidence(run))
    pairs = zip(summary.advice, summary.advice_evidence, strict=True)
    return " ".join(text for text, evidence in pairs if evidence.section == "time")


def pooled(workers, rate, between=False, seed=0):
    """Tasks come at random, and each needs a worker for about 1 s, perhaps after a first call."""
    random, free_s, tasks, calls, at_s = Random(seed), [0.0] * workers, [], [], 0.0
    for n in range(150):
        at_s += random.expovariate(rate)
        ready_s, took_s = at_s + 0.01, random.uniform(0.5, 1.5)
        if between:
            calls.append(call(f"T{n}", ready_s, 0.1))
            ready_s += 0.11
        start_s = max(ready_s, free_s[0])
        heapq.heapreplace(free_s, start_s + took_s)
        calls.append(call(f"T{n}", start_s, took_s, **MODEL))
        tasks.append(task(f"T{n}", at_s, start_s + took_s - at_s, index=n, deadline_s=1e4))
    return tasks, calls


@pytest.mark.parametrize(("workers", "rate"), [(1, 0.7), (1, 2), (4, 3.8), (20, 30)])
def test_a_queue_is_named_wherever_it_stands(workers, rate):
    assert "more workers" in advice(*pooled(workers, rate), "2s")
    assert "Look for a queue there" in advice(*pooled(workers, rate, between=True), "2s")


@pytest.mark.parametrize("gap_s", [0.2, 3, 30])
@pytest.mark.parametrize(
    "work_s",
    [
        lambda random: random.expovariate(1),
        lambda random: 0.01 if random.random() < 0.1 else 2,
        lambda random: 4 if random.random() < 0.25 else 0.01,
    ],
    ids=["varies", "a cache", "a long tail"],
)
def test_work_that_varies_is_no_queue(work_s, gap_s):
    random = Random(3)
    records = history(lambda n: work_s(random), gap_s=gap_s)
    assert "what the agent does first" in advice(*records)
    assert not advice(*records, limit=None)


def test_time_in_retries_with_no_backoff_is_blamed_on_the_failures():
    tasks = [task(f"T{n}", n, 3, index=n) for n in range(60)]
    calls = [
        call(each.id, each.scheduled_s + n / 2, 0.5, **(FAILED if n < 5 else {}))
        for each in tasks
        for n in range(6)
    ]
    assert "calls to orders, mostly in attempts that failed" in advice(tasks, calls)


def test_backoff_after_an_injected_fault_is_no_mystery():
    tasks, calls = history(lambda n: 0, backoff_s=2)
    for each in calls:
        each.fault = "status" if each.error else None
    assert "An injected fault failed them" in advice(tasks, calls)
