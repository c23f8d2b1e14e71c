"""The delay that loadgen added, in made-up runs where each part of it is known."""

import pytest

from loadgen.analysis.metrics.delay import DelayBySource, DelayFigures
from loadgen.records import Health, TurnRecord
from loadgen.report.sections.timing import time_table
from tests.analysis.builders import call, stage, task
from tests.report.folders import analysed

COUNT = 200
MODEL = {"dependency": "model", "model": True}
HELD = {"request_delay_ms": 30, "reply_delay_ms": 10}


def lagging(source="generator", lag_ms=0, worker=0):
    return [Health(source, at_s, {lag_ms: 50}, worker) for at_s in range(1, 62)]


def tasks_of(late_s=0.0, took_s=1.0, **turn):
    """Tasks of one turn, which begins `late_s` after it was due."""
    return [
        task(f"T{n}", n / 10, late_s + took_s, index=n, started_s=n / 10 + late_s,
             turns=[TurnRecord(took_s * 1000, True, n / 10 + late_s, **turn)])
        for n in range(COUNT)
    ]  # fmt: skip


def calls_of(tasks, *each_task):
    """For each task, a call for each (start, length, fields)."""
    return [
        call(each.id, each.started_s + at_s, took_s, key=f"{each.id} {place}", **fields)
        for each in tasks
        for place, (at_s, took_s, fields) in enumerate(each_task)
    ]


def summary_of(tasks, calls=(), events=None, **info):
    info = {"max_lag_s": 5} | info
    return analysed(tasks, calls, [stage()], lagging() if events is None else events, **info)[1]


def delay_of(*args, **options):
    summary = summary_of(*args, **options)
    assert summary.stages[0].loadgen_delay_ms == summary.loadgen_delay_ms
    return summary.loadgen_delay_ms


def test_what_was_not_measured_is_null():
    tasks = tasks_of()
    calls = calls_of(tasks, (0.1, 0.5, MODEL))
    assert delay_of(tasks, calls, events=[]) == DelayFigures()
    assert delay_of(tasks, calls) == DelayFigures(DelayBySource(generator=0))


@pytest.mark.parametrize(
    ("turn", "latency_ms", "ttft_ms"),
    [
        ({}, 7 + 20, 20),
        ({"stamped": True}, 7, 0),
        ({"stamped": True, "timed_tokens": 101}, 7, 20 - 8),  # later tokens came meanwhile
    ],
)
@pytest.mark.slow
def test_the_generators_part_is_the_late_start_and_the_wait_to_be_read(turn, latency_ms, ttft_ms):
    events = lagging(lag_ms=20) + lagging(lag_ms=90, worker=1)  # which ran none of these
    delay = delay_of(tasks_of(late_s=0.007, ttft_ms=200, **turn), events=events)
    assert (delay.latency.generator, delay.ttft.generator) == (latency_ms, ttft_ms)


@pytest.mark.slow
def test_a_locustfiles_own_code_between_turns_is_not_loadgens():
    tasks = tasks_of(late_s=0.007)
    for each in tasks:
        each.ended_s += 0.5
    assert delay_of(tasks).latency.generator == 507
    assert delay_of(tasks, workflows=["task"]).latency.generator == 7


@pytest.mark.parametrize(
    ("each_task", "latency_ms", "ttft_ms"),
    [
        ([(0.1, 0.1, HELD), (0.3, 0.4, HELD | MODEL), (0.8, 0.1, HELD)], 120, 80),
        ([(0.1, 0.2, HELD)] * 3, 40, 40),
        ([(0.1, 0.1, HELD), (0.6, 0.1, {})], 80, 40),
        ([(0.1, 0.1, HELD), (0.6, 0.1, {"revealed": True, "tool": "told"})], 40, 40),
        ([(0.1, 0.1, HELD), (1.5, 0.1, HELD)], 40, 40),
        ([(0.1, 0.8, HELD | MODEL | {"token_ms": 5, "output_tokens": 11})], 30 + 25, 40),
    ],
    ids=["in a row", "side by side", "sampled", "round the gateway", "afterwards", "a stream"],
)
@pytest.mark.slow
def test_the_gateways_part_is_that_of_the_calls_waited_for(each_task, latency_ms, ttft_ms):
    tasks = tasks_of(ttft_ms=500)
    delay = delay_of(tasks, calls_of(tasks, *each_task), lagging() + lagging("gateway", 25))
    assert (delay.latency.gateway, delay.ttft.gateway) == (latency_ms, ttft_ms)


@pytest.mark.parametrize(("max_lag_s", "verdict"), [(5, "pass"), (None, "inconclusive")])
def test_the_wait_of_a_streams_end_counts_though_the_gateway_did_not_lag(max_lag_s, verdict):
    tasks = tasks_of(ttft_ms=200)
    calls = calls_of(tasks, (0.1, 0.8, HELD | MODEL | {"token_ms": 5, "output_tokens": 11}))
    for each in calls[::8]:
        each.end_delay_ms = 300
    events = lagging() + lagging("gateway")
    summary = summary_of(tasks, calls, events, slo={"success": 0.9}, max_lag_s=max_lag_s)
    delay = summary.loadgen_delay_ms
    assert (delay.latency.gateway, delay.ttft.gateway, summary.verdict) == (330, 40, verdict)
    assert ("The gateway could not keep up" in summary.reasons[0]) == (verdict != "pass")


def test_a_wait_at_the_gateway_counts_once_where_loadgen_makes_the_call():
    tasks = tasks_of(late_s=0.007)
    calls = calls_of(tasks, (0.03, 0.97, HELD | MODEL))  # the gateway dates it as it reads it
    delay = delay_of(tasks, calls, profile={"target": {"kind": "openai"}})
    assert delay.latency == DelayBySource(generator=7, gateway=40)


@pytest.mark.parametrize("kind", ["mcp", "openai"])
def test_a_slow_handshake_within_a_turn_is_not_excused(kind):
    tasks = tasks_of(late_s=0.007)
    calls = calls_of(tasks, (0.9, 0.1, {"call": 1}))  # the handshake before it is no recorded call
    summary = summary_of(tasks, calls, profile={"target": {"kind": kind}}, slo={"p95": "300ms"})
    assert (summary.verdict, summary.loadgen_delay_ms.latency.generator) == ("fail", 7)


def test_calls_that_are_tied_to_no_task_are_shared_out():
    tasks = tasks_of(ttft_ms=500)
    calls = calls_of(tasks, (0.1, 0.1, HELD), (0.6, 0.1, HELD))
    for each in calls:
        each.task = None
    delay = delay_of(tasks, calls)
    assert (delay.latency.gateway, delay.ttft.gateway) == (80, 40)


def streams(slo):
    """Latency is 300 ms, TTFT 200 ms and a token 10 ms. The gateway adds 50, 40 and 2."""
    tasks = tasks_of(took_s=0.3, ttft_ms=200, stamped=True)
    calls = calls_of(tasks, (0.03, 0.27, HELD | MODEL | {"token_ms": 10, "output_tokens": 11}))
    return summary_of(tasks, calls, lagging() + lagging("gateway", 20), slo=slo)


def warnings_of(summary):
    return [text for text in summary.warnings if "own delay" in text]


@pytest.mark.parametrize(
    ("key", "limit", "verdict", "delay"),
    [
        ("p95", "195ms", "fail", "50 ms"),
        ("p95", "205ms", "inconclusive", "50 ms"),
        ("p95", "1s", "pass", "50 ms"),
        ("ttft_p95", "115ms", "fail", "40 ms"),
        ("ttft_p95", "125ms", "inconclusive", "40 ms"),
        ("ttft_p95", "1s", "pass", "40 ms"),
        ("token_p95", "5ms", "fail", "2 ms"),
        ("token_p95", "7ms", "inconclusive", "2 ms"),
    ],
)
def test_a_miss_by_under_twice_the_delay_is_neither_a_fail_nor_a_pass(key, limit, verdict, delay):
    summary = streams({key: limit})
    assert summary.verdict == verdict
    if verdict == "inconclusive":
        said = summary.reasons[0]
        assert "may be why 200 were late" in said
        assert "gateway_processes" in summary.advice[0]
        assert not warnings_of(summary)
    else:
        (said,) = warnings_of(summary)
    assert f"about {delay}" in said
    assert "set `generator.gateway_processes` to 2" in said


@pytest.mark.slow
def test_a_delay_that_is_small_beside_the_time_or_the_limit_gets_no_warning():
    assert not warnings_of(streams({"ttft_p95": "5s", "p95": "6s", "success": 0.9}))
    assert not warnings_of(summary_of(tasks_of(late_s=0.05), slo={"p95": "2s"}))
    (said,) = warnings_of(summary_of(tasks_of(late_s=0.25), slo={"p95": "2s", "p50": "2s"}))
    assert "was 1.25 s, and about 250 ms of that (20%)" in said
    assert "--processes" in said


def test_tasks_that_timed_out_stay_late():
    tasks = tasks_of(late_s=0.2)
    for each in tasks:
        each.outcome, each.deadline_s = type(each.outcome).TIMED_OUT, 1.2
    assert summary_of(tasks, slo={"p95": "1100ms"}).objectives[0].result == "fail"


def test_lag_alone_does_not_excuse_more_than_half_of_a_turn():
    summary = summary_of(tasks_of(took_s=0.05), events=lagging(lag_ms=900), slo={"p50": "1ms"})
    assert (summary.verdict, summary.loadgen_delay_ms.latency.generator) == ("fail", 25)


@pytest.mark.parametrize("slo", [None, {"p50": "100ms"}])
@pytest.mark.parametrize("held_ms", [1, 300])
@pytest.mark.slow
def test_advice_does_not_blame_the_agents_queue_for_a_wait_at_the_gateway(slo, held_ms):
    """Ten tasks find the agent idle, and the others wait 400 ms for their first call."""
    tasks, calls = [], []
    for n in range(COUNT):
        at_s, wait_s = (n, 0.002) if n < 10 else (10 + n / 10, 0.4)
        turn = TurnRecord(wait_s * 1000 + 200, True, at_s, stamped=True)
        tasks.append(task(f"T{n}", at_s, wait_s + 0.2, index=n, turns=[turn]))
        held = {"request_delay_ms": min(held_ms, wait_s * 1000), "reply_delay_ms": 0}
        calls.append(call(f"T{n}", at_s + wait_s, 0.2, key=f"T{n}", **MODEL | held))
    advice = " ".join(summary_of(tasks, calls, slo=slo).advice)
    assert ("the agent's queue" in advice) == (held_ms == 1)
    assert ("may be a busy machine" in advice) == (held_ms == 300 and slo is not None)


def test_the_workers_part_of_a_tls_handshake_is_its_delay_and_fails_nobody():
    tasks = tasks_of(ttft_ms=500, tls_delay_ms=200, ttft_tls_delay_ms=150)
    summary = summary_of(tasks, slo={"p95": "900ms"})
    delay = summary.loadgen_delay_ms
    assert (delay.latency.generator, delay.ttft.generator) == (200, 150)
    assert summary.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("late_s", "call_s", "says"),
    [
        (0, 0.1, "90% of their time (900 ms each) outside any call. Look at how long a handshake"),
        (0, 0.6, "60% of their time (600 ms each) in calls to orders"),
        (3, 1, "75% of their time (3 s each) outside any call. loadgen's own delay"),
    ],
)
def test_shares_are_of_the_whole_latency(late_s, call_s, says):
    tasks = tasks_of(late_s)
    calls = calls_of(tasks, (1 - call_s, call_s, {"call": 1}))
    summary = summary_of(tasks, calls, profile={"target": {"kind": "mcp"}}, slo={"p95": "300ms"})
    assert says in summary.advice[0]
    whole_s = 1 + late_s
    in_calls, outside, total = time_table(summary).rows
    assert float(in_calls[2].rstrip("%")) == pytest.approx(100 * call_s / whole_s)
    assert outside[0] == "Handshakes and loadgen"
    assert total[1] == total[3] == total[4] == f"{whole_s} s"


@pytest.mark.parametrize(
    ("target", "names_mcp"),
    [
        ({"kind": "http"}, False),
        ({"kind": "openai"}, False),
        ({"kind": "openai", "mcp": {"shop": {"url": "http://shop.test"}}}, True),
    ],
)
def test_a_locustfiles_slow_code_is_named_as_the_cause(target, names_mcp):
    tasks = tasks_of(took_s=4)
    for each in tasks:
        each.turns[0].ms = 1000
    calls = [] if target["kind"] == "http" else calls_of(tasks, (0, 1, MODEL | {"call": 1}))
    info = {"profile": {"target": target}, "workflows": ["task"], "slo": {"p95": "2s"}}
    advice = summary_of(tasks, calls, **info).advice[0]
    assert "75% of their time (3 s each) outside any call" in advice
    assert "the task's own code" in advice
    assert ("MCP" in advice) == names_mcp
