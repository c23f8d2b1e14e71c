"""Live figures from a folder that grows, against what the records were built to hold."""

import gc
import tracemalloc
from random import Random

import pytest
from msgspec.structs import astuple

from loadgen.analysis.intervals import rate_of
from loadgen.analysis.live import Monitor
from loadgen.profile.stages import Stage
from loadgen.records import RunFolder, StageStarted, append, encode_lines
from tests.analysis.builders import call, info, stage, task


def monitored(tmp_path, *stages, **fields):
    folder = RunFolder(tmp_path)
    for index, spec in enumerate(stages or [stage()]):
        whole = Stage.model_validate(spec).model_dump(mode="json", exclude_none=True)
        append(
            folder.events, encode_lines([StageStarted(index, index * 60, whole, index * 60 + 60)])
        )
    monitor = Monitor(folder, info(**fields))

    def feed(now_s, tasks=(), calls=()):
        append(folder.calls, encode_lines(calls))
        append(folder.tasks, encode_lines(tasks))
        monitor.read(now_s)
        return monitor.figures(now_s)

    return feed


def test_nothing_measured_is_none_and_not_zero(tmp_path):
    figures = monitored(tmp_path)(1)
    assert figures.load.success.rate is figures.load.latency_ms.p95 is figures.spent is None


def test_warm_up_is_left_out_of_the_load_but_not_of_the_spend(tmp_path):
    cost = {"prices": {"orders": {"call": 2}}}
    feed = monitored(tmp_path, stage("warm", role="warmup"), stage(), cost=cost)
    feed(5, [task("a", outcome="errored")], [call("a")])
    figures = feed(65, [task("b", 61, stage=1)], [call("b", 61)])
    assert (figures.stage, figures.load.tasks.scheduled, figures.spent) == ("peak", 1, 4)
    assert figures.load.success.rate == 1


@pytest.mark.parametrize("kind", [{"tool": "lookup"}, {"model": True}])
def test_a_task_that_fails_after_repeating_a_call_has_looped(tmp_path, kind):
    repeats = [call("a", n / 20, reply="same", **kind) for n in range(12)]
    counts = monitored(tmp_path)(5, [task("a", outcome="errored")], repeats).load.tasks
    assert (counts.looped, counts.errored) == (1, 0)


def test_a_write_made_twice_makes_its_task_wrong(tmp_path):
    twice = [call("a", at_s, tool="refund", writes=True, committed=True) for at_s in (0.1, 0.5)]
    assert monitored(tmp_path)(5, [task("a"), task("b")], twice).load.tasks.wrong == 1


@pytest.mark.parametrize("count", [7, 95, 2047, 10_001])
def test_the_interval_is_the_reports_though_failures_come_in_a_clump(tmp_path, count):
    random = Random(count)
    hits = [random.random() < (0.4 if 0.3 < n / count < 0.45 else 0.97) for n in range(count)]
    tasks = [task(str(n), outcome="succeeded" if hit else "wrong") for n, hit in enumerate(hits)]
    live = monitored(tmp_path)(5, tasks).load.success
    assert astuple(live) == pytest.approx(astuple(rate_of(hits)), abs=1e-3)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_tasks(tmp_path):
    feed, held = monitored(tmp_path), []
    tracemalloc.start()
    try:
        for batch in range(16):
            ids = [f"{batch}-{n}" for n in range(1024)]
            at_s = batch * 20
            feed(at_s + 19, [task(id, at_s) for id in ids], [call(id, at_s) for id in ids])
            gc.collect()  # which also empties the interpreter's free lists
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[15] - held[7] < 8 * 1024  # under a byte a task
