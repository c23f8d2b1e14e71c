"""Live figures from a folder that grows, against what the records were built to hold."""

import gc
import tracemalloc
from random import Random

import numpy as np
import pytest
from msgspec.structs import astuple

from loadgen.analysis.live.in_force import InForce
from loadgen.analysis.live.monitor import Monitor
from loadgen.analysis.stats.intervals import rate_of
from loadgen.profile.models.stages import Stage
from loadgen.records import (
    ExpectedCall,
    RerunsBegan,
    RunFolder,
    StageStarted,
    TurnRecord,
    append,
    encode_lines,
)
from tests.analysis.builders import call, fault, info, stage, task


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


def test_repeated_rows_widen_the_live_interval_as_they_do_the_reports(tmp_path):
    rows = np.arange(200) % 8
    tasks = [
        task(str(n), n / 10, outcome="succeeded" if row else "wrong", row=int(row))
        for n, row in enumerate(rows)
    ]
    live = monitored(tmp_path)(30, tasks).load.success
    assert astuple(live) == pytest.approx(astuple(rate_of(rows > 0, rows)))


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


def test_the_alarms_of_one_rerun_do_not_carry_over_to_the_next(tmp_path):
    feed = monitored(tmp_path)
    failed = [task(str(n), n / 10, outcome="errored") for n in range(30)]
    calls = [call(t.id, t.started_s + k / 5, error="503") for t in failed for k in range(3)]
    before = feed(5, failed[:20], calls[:60])
    assert (len(before.recent.outcomes), before.amplification) == (20, {"orders": 3})
    append(RunFolder(tmp_path).events, encode_lines([RerunsBegan(5, 1)]))
    after = feed(8, [*failed[20:], task("new", 6)], [*calls[60:], call("new", 6)])
    assert (after.recent.outcomes, after.amplification) == (["succeeded"], {"orders": 1})


def test_a_write_made_twice_makes_its_task_wrong(tmp_path):
    twice = [call("a", at_s, tool="refund", writes=True, committed=True) for at_s in (0.1, 0.5)]
    assert monitored(tmp_path)(5, [task("a"), task("b")], twice).load.tasks.wrong == 1


def test_the_commonest_failure_is_the_settled_one(tmp_path):
    tasks = [task("a"), task("b"), task("c", outcome="errored", reason="HTTP 500")]
    twice = [call(id, at_s, tool="pay", writes=True) for id in "ab" for at_s in (0.1, 0.5)]
    assert monitored(tmp_path)(5, tasks, twice).load.commonest_failure == "duplicate write: pay"


@pytest.mark.parametrize(("calls", "wrong"), [([call(None, 0.5, tool="pay")], 0), ([], 1)])
def test_an_expected_call_that_is_tied_to_no_task_is_not_missed(tmp_path, calls, wrong):
    tasks = [task("a", expected=[ExpectedCall("pay", "pay()")])]
    assert monitored(tmp_path)(5, tasks, calls).load.tasks.wrong == wrong


def test_the_shortest_deadline_that_passed_bounds_the_percentiles(tmp_path):
    tasks = [task(str(n), outcome="timed_out", deadline_s=n) for n in (2, 4)]
    assert monitored(tmp_path)(5, tasks).load.deadline_ms == 2000


def test_spend_prices_tokens_cached_tokens_calls_and_the_agents_turns(tmp_path):
    prices = {"orders": {"input": 2, "cached": 1, "output": 8, "call": 0.5}}
    prices["agent"] = {"output": 3, "call": 0.25}
    used = call("a", input_tokens=10**6, cached_tokens=10**6 // 4, output_tokens=10**6)
    ended = task("a", output_tokens=10**6, turns=[TurnRecord(1, True)] * 2)
    feed = monitored(tmp_path, cost={"prices": prices})
    assert feed(5, [ended], [used, call("a", dependency="agent")]).spent == 10.25 + 3.5


def test_amplification_is_of_the_latest_calls(tmp_path):
    feed = monitored(tmp_path)
    tried = [call("a", 8, error="HTTP 503"), call("a", 8.5), call("b", 9)]
    assert feed(10, [], tried).amplification == {"orders": 3 / 2}
    calm = [call(f"c{n}", 10 + n) for n in range(20)]
    assert feed(30, [], calm).amplification == {"orders": 1}


@pytest.mark.parametrize("gap_s", [0.01, 5])
def test_a_storm_shows_from_its_tenth_task_until_calls_succeed_at_any_pace(tmp_path, gap_s):
    feed, shown = monitored(tmp_path), []
    for n in range(0, 100, 5):
        calls = []
        for place in range(n, n + 5):
            errors = ["HTTP 503"] * 3 if 40 <= place < 60 else [None]
            for k, error in enumerate(errors):
                sent = {"error": error, "key": f"the time is {k}"}
                calls.append(call(str(place), (place + k / 3) * gap_s, gap_s / 4, **sent))
        shown += [n + 5] if feed((n + 5) * gap_s, [], calls).storms else []
    assert set(range(50, 65, 5)) <= set(shown) <= set(range(45, 80, 5))


def test_a_storm_shows_while_it_goes_on(tmp_path):
    feed = monitored(tmp_path)
    calls = [call(str(n), n / 10 + k / 2, error="HTTP 503") for n in range(80) for k in range(3)]
    figures = feed(9, [], sorted(calls, key=lambda each: each.ended_s))
    assert (figures.storms, figures.amplification) == (["orders"], {"orders": 3})
    assert feed(15).storms == []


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


def test_an_abandoned_attempt_is_priced_again_once_a_reply_has_been_counted(tmp_path):
    model = {"dependency": "model", "model": True, "prompt_bytes": 400}
    feed = monitored(tmp_path, cost={"prices": {"model": {"input": 10**6, "output": 10**6}}})
    lost = call("a", error="caller gave up", uncounted="abandoned", **model)
    assert feed(1, [], [lost]).spent == 100
    figures = feed(2, [], [call("a", input_tokens=800, output_tokens=200, **model)])
    assert (figures.spent, figures.estimated_spend) == (2000, 1000)


def test_a_timed_fault_is_in_force_only_in_its_window(tmp_path):
    faults = [fault(10, 5, status=500), fault(50, status=501), fault(status=502)]
    feed = monitored(tmp_path, stage(faults=faults))
    on = {at_s: feed(at_s).in_force.faults for at_s in (9, 10, 14, 15, 55, 61)}
    assert {at_s: [each["status"] for each in own] for at_s, own in on.items()} == {
        9: [502], 10: [500, 502], 14: [500, 502], 15: [502], 55: [501, 502], 61: [502],
    }  # fmt: skip


def test_the_load_in_force_follows_a_ramp_and_ends_with_the_stages(tmp_path):
    feed = monitored(tmp_path, stage(rate={"from": 10, "to": 70}), stage("few", users=3))
    assert [feed(at_s).in_force for at_s in (15, 70, 121)] == [
        InForce(rate=25, ramp_to=70),
        InForce(users=3),
        InForce(),
    ]
