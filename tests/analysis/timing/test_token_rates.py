"""Time per output token, its objective, and tokens against the clock."""

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.objectives import judge_run
from loadgen.records import TurnRecord
from tests.analysis.builders import build_run, call, stage, task


def model(owner, at_s, output=100, token_ms=None, took_s=0.2, **fields):
    counts = {"input_tokens": 900, "output_tokens": output, "token_ms": token_ms}
    return call(
        owner, at_s, took_s, dependency="model", model=True, key=str(at_s), **counts | fields
    )


def figures(*args, **fields):
    return Evidence(build_run(*args, **fields)).load.figures


def turn(token_ms=None, tokens=50, at_s=0.0):
    return [TurnRecord(1000, True, at_s, token_ms=token_ms, timed_tokens=token_ms and tokens)]


@pytest.mark.parametrize(
    ("own", "expected"), [(turn(), 25), (turn(40), 40), (turn(2, tokens=402), 25)]
)
def test_a_turn_has_its_streams_time_or_else_that_of_its_model_calls(own, expected):
    calls = [model("T", 0, 101, 10), model("T", 0.7, 301, 30)]
    found = figures([task("T", turns=own)], calls).token_ms
    assert (found.count, found.p50) == (1, expected)


def test_calls_that_are_tied_to_no_task_still_give_the_figure():
    assert figures([task("T", turns=turn())], [model(None, 0, 101, 10)]).token_ms.p50 == 10


def judged(percent, odd, count=400, **slo):
    usual = {"token_ms": 10}
    tasks = []
    for n in range(count):
        fields = dict(odd if n * percent % 100 < percent else usual)
        at_s, token_ms = n * 60 / count, fields.pop("token_ms", None)
        tasks.append(task(str(n), at_s, turns=turn(token_ms, at_s=at_s), **fields))
    return Evidence(build_run(tasks, slo=slo | {"token_p95": "30ms"}))


@pytest.mark.parametrize(
    ("percent", "odd", "slo", "result"),
    [
        (1, {"token_ms": 31}, {}, "pass"),
        (10, {"token_ms": 31}, {}, "fail"),
        (10, {}, {}, "inconclusive"),
        (100, {}, {}, "inconclusive"),
        (10, {"outcome": "errored"}, {}, "fail"),
        (9, {"outcome": "errored"}, {"success": 0.9}, "pass"),
        (9, {"outcome": "timed_out"}, {"success": 0.9}, "fail"),
        (100, {"outcome": "errored"}, {}, "inconclusive"),
        (90, {"outcome": "wrong", "token_ms": 1}, {}, "inconclusive"),
        (0, {}, {"count": 10}, "inconclusive"),
    ],
)
def test_token_p95_passes_only_on_evidence(percent, odd, slo, result):
    *_, judgement = judge_run(judged(percent, odd, **slo), capacity=None)
    assert (judgement.objective, judgement.result) == ("token_p95", result)
    assert bool(judgement.note) == (result == "inconclusive")


def test_the_peak_is_the_busiest_sixty_seconds_wherever_they_begin():
    times_s = [*range(0, 300, 10), *(n + 0.5 for n in range(100, 140))]
    tokens = figures([], [model(None, at_s) for at_s in times_s], [stage(duration_s=300)]).tokens
    assert (tokens.peak_per_minute, tokens.peak_window_s) == (46_000, 60)
    assert tokens.output_per_s == pytest.approx(7000 / 300, abs=0.001)


def test_a_short_run_is_scaled_up_to_a_minute():
    tokens = figures([], [model(None, n) for n in range(10)], [stage(duration_s=10)]).tokens
    assert (tokens.peak_per_minute, tokens.peak_window_s, tokens.output_per_s) == (60_000, 10, 100)


def test_a_backlog_does_not_flatter_output_a_second():
    tasks = [task(str(n), n / 10, n * 0.9 + 1) for n in range(101)]
    calls = [model(str(n), n) for n in range(101)]
    assert figures(tasks, calls, [stage(duration_s=10)]).tokens.output_per_s == 101


def test_an_agents_own_counts_give_rates_and_no_counts_give_none():
    counted = [task(str(n), n, input_tokens=5, output_tokens=3) for n in range(60)]
    tokens = figures(counted).tokens
    assert (tokens.output_per_s, tokens.peak_per_minute) == (3, 480)
    found = figures([task("T")], [call("T")])
    assert {found.tokens.output_per_s, found.tokens.peak_per_minute, found.token_ms.p50} == {None}


@pytest.mark.parametrize(
    ("first_s", "stream_s", "later", "expected"),
    [
        (1, 5, [], 50),
        (1, 1.05, [], 10),
        (1, 0.1, [], 10),
        (0.1, 1.9, [], 10),
        (1, 5, [call("T", 3, 2)], 10),
        (1, 5, [model("T", 4, 101, 10, 2)], 10),
    ],
    ids=["slow relay", "in step", "buffered", "a remark first", "a tool", "a second call"],
)
def test_an_agent_that_passes_tokens_on_slowly_does_not_get_its_models_pace(
    first_s, stream_s, later, expected
):
    turns = [TurnRecord(6000, True, ttft_ms=first_s * 1000, stream_ms=stream_s * 1000)]
    calls = [model("T", 0, 101, 10, 2), *later]
    assert figures([task("T", 0, 6, turns=turns)], calls).token_ms.p50 == expected
