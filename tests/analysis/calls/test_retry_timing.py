from random import Random
from typing import Any

import msgspec
import pytest

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.calls.retry_timing import RetryTiming, retry_timings
from tests.analysis.builders import build_run, call, fault, stage
from tests.analysis.resilience.simulator import Policy, Scenario, Simulation


def habits_of(policy: Policy, **spec: Any) -> RetryTiming:
    stages = [stage("down", 10, faults=[fault(dependency="api", **spec)])]
    return retry_timings(group_calls(Simulation(Scenario(stages, policy)).run))["api"]


@pytest.mark.parametrize(
    ("policy", "backs_off", "jitter"),
    [
        (Policy(3, 0.5, factor=2, jitter=0.25), True, True),
        (Policy(3, 0.5, factor=2, jitter=1), True, True),
        (Policy(3, 0.5, factor=2), True, False),
        (Policy(3, 0.5, jitter=0.5), False, True),
        (Policy(3, 0.5), False, False),
        (Policy(3), False, False),
        (Policy(2), False, False),
        (Policy(2, 0.5), None, False),
    ],
    ids=[
        "openai", "full jitter", "no jitter", "only jitter", "fixed", "at once", "once at once",
        "one wait",
    ],
)  # fmt: skip
def test_backoff_and_jitter_are_read_from_the_waits(
    policy: Policy, backs_off: bool | None, jitter: bool
) -> None:
    habits = habits_of(policy)
    assert (habits.backs_off, habits.jitter) == (backs_off, jitter)
    assert len(habits.advice) == [backs_off, jitter].count(False)
    assert msgspec.json.decode(msgspec.json.encode(habits), type=RetryTiming) == habits


def test_median_waits_are_given_by_the_attempt_that_follows() -> None:
    waits_s = habits_of(Policy(4, 0.5, factor=2)).median_wait_s
    assert waits_s == pytest.approx({2: 0.5, 3: 1, 4: 2}, abs=0.01)


def test_obeying_retry_after_is_not_blamed_for_a_fixed_wait() -> None:
    habits = habits_of(Policy(3), retry_after="1s")
    assert habits.retry_after_asked > 0
    assert (habits.retry_after_ignored, habits.backs_off, habits.jitter) == (0, None, None)


def test_a_retry_ignores_retry_after_only_if_it_is_clearly_early() -> None:
    calls = [call(name, 0, 1, error="429", retry_after_s=2) for name in "abcd"]
    calls += [call("a", 1.5), call("b", 2.99), call("c", 4), call("d", dependency="calm")]
    found = retry_timings(group_calls(build_run([], calls)))
    assert list(found) == ["orders"]
    habits = found["orders"]
    assert (habits.retry_after_asked, habits.retry_after_ignored) == (4, 1)
    assert (habits.backs_off, habits.jitter, len(habits.advice)) == (None, None, 1)


def test_a_run_without_calls_has_no_habits() -> None:
    assert retry_timings(group_calls(build_run())) == {}


def timing_of(calls: list[Any]) -> RetryTiming:
    return retry_timings(group_calls(build_run([], calls)))["orders"]


@pytest.mark.parametrize("pace", [1, 10])
@pytest.mark.parametrize(("drawn_s", "jitter"), [(0, False), (1, True)])
def test_waits_in_a_busy_callers_queue_are_not_jitter(
    pace: float, drawn_s: float, jitter: bool
) -> None:
    random, calls, free_s = Random(1), [], 0.0
    for number in range(200):
        failed_s = number * 0.02
        free_s = max(free_s, failed_s) + random.expovariate(1 / 0.025)  # one retry at a time
        retried_s = free_s + random.uniform(0, drawn_s)
        calls.append(call(str(number), failed_s * pace, 0, error="HTTP 503"))
        calls.append(call(str(number), retried_s * pace))
    assert timing_of(calls).jitter is jitter


def test_the_time_that_a_model_takes_to_ask_again_is_not_jitter() -> None:
    random, calls = Random(1), []
    for number in range(30):
        at_s, thought_s = number * 10, random.uniform(1, 4)
        calls.append(call(str(number), at_s, 0.1, error="HTTP 503"))
        calls.append(call(str(number), at_s + 0.102, thought_s, dependency="model", model=True))
        calls.append(call(str(number), at_s + 0.104 + thought_s))
    timing = timing_of(calls)
    assert (timing.backs_off, timing.jitter) == (False, False)
    assert 1 < timing.median_wait_s[2] < 4


@pytest.mark.parametrize(("drawn_s", "jitter"), [(0, None), (2, True)])
def test_the_delay_that_a_caller_has_before_every_request_is_not_jitter(
    drawn_s: float, jitter: bool | None
) -> None:
    random, calls = Random(1), []
    for number in range(60):
        retried_s = number * 10 + random.uniform(0.05, 0.4) + random.uniform(0, drawn_s)
        calls.append(call(str(number), number * 10, 0, error="HTTP 503"))
        calls.append(call(str(number), retried_s, 0))
        calls.append(call(str(number), retried_s + random.uniform(0.05, 0.4), key="next"))
    assert timing_of(calls).jitter is jitter


def two_waves(retried_s: Any) -> list[Any]:
    """Ten calls that fail five at a time. `retried_s` gives a wave's five times of retry."""
    calls = []
    for wave in (0, 1):
        for place, after_s in enumerate(retried_s(wave)):
            name, start_s = f"{wave}.{place}", 10 * wave
            calls.append(call(name, start_s + place / 1000, 0, error="HTTP 503"))
            calls.append(call(name, start_s + after_s))
    return calls


@pytest.mark.parametrize("each_s", [0.01, 0.03, 0.1])
@pytest.mark.parametrize("stall_s", [0, 0.3])
def test_a_few_fixed_waits_on_a_busy_machine_are_not_jitter(each_s: float, stall_s: float) -> None:
    calls = two_waves(lambda wave: [0.5 + wave * stall_s + n * each_s for n in range(5)])
    assert timing_of(calls).jitter is not True


def test_a_few_random_waits_are_jitter() -> None:
    random = Random(1)
    runs = [two_waves(lambda _: [random.uniform(0.1, 1) for _ in range(5)]) for _ in range(10)]
    found = [timing_of(calls).jitter for calls in runs]
    assert found.count(True) >= 8 and False not in found
