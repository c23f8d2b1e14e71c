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
