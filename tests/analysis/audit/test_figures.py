"""An audit's figures, from records of agents whose habits are known."""

import pytest

from loadgen.failures import FailureKind
from tests.analysis.audit.agents import DOWN, HUNG_UP, LEFT, Audit

ASKS = DOWN | {"status": 429, "retry_after_s": 4}
SILENT = {"fault": "timeout"}


def tries(count, gap_s=1.0, **fields):
    return [(1 + n * gap_s, DOWN | fields) for n in range(count)]


def test_nested_retries_multiply_though_each_round_has_another_prompt():
    nine = [(1 + n, DOWN | {"model": True, "sdk_retry": n % 3, "key": n // 3}) for n in range(9)]
    two_steps = [(1, {"model": True, "key": 1}), (5, {"model": True, "key": 2})]
    found = Audit(two_steps).stage("outage", nine, 10).figures()
    assert (found.multiplier, found.sdk_attempts, found.calls_per_task) == (9, 3, 2)
    assert found.multiplier_is_lower_bound is False


def test_parallel_calls_are_not_each_others_retries():
    healthy = [(1, {"key": "a"}), (1, {"key": "b"})]
    both = tries(3, key="a") + tries(3, key="b")
    assert Audit(healthy).stage("outage", both, 10).figures().multiplier == 3


def test_a_call_in_other_words_and_to_another_path_is_a_retry():
    reworded = [(1 + 3 * n, DOWN | {"key": n, "route": f"path {n}"}) for n in range(4)]
    found = Audit().stage("outage", reworded, 10).figures()
    assert (found.multiplier, found.most_attempts) == (4, 4)


def test_calls_of_no_task_or_a_task_out_of_time_give_a_lower_bound():
    untied = Audit(tied=False).stage("outage", tries(3), 10).figures()
    cut_short = Audit().stage("outage", tries(3), 10, **LEFT).figures()
    for found in (untied, cut_short):
        assert (found.multiplier, found.multiplier_is_lower_bound) == (3, True)


def test_tasks_behind_an_open_breaker_do_not_dilute_the_multiplier():
    found = Audit().stage("outage", lambda n: tries(3) if n < 4 else [], 10).figures()
    assert (found.multiplier, found.tasks_without_attempt) == (3, 6)
    assert (found.jitter, found.backs_off) == (None, None)
    assert "too few" in found.not_seen["jitter"]


@pytest.mark.parametrize(("spread_s", "jitter"), [(0, False), (0.09, False), (1, True)])
def test_backoff_and_jitter(spread_s, jitter):
    """A spread of 90 ms is what five tasks that queue on a busy machine get."""

    def attempts(n):
        first_s, second_s = (base_s + spread_s * (n * 3 % 10) / 9 for base_s in (0.3, 3))
        return [(at_s, DOWN) for at_s in (1, 1.5 + first_s, 2 + first_s + second_s)]

    found = Audit().stage("outage", attempts, 10).figures()
    assert (found.backs_off, found.jitter) == (True, jitter)


@pytest.mark.parametrize(
    ("own_gap_s", "retry_at_s", "obeys"),
    [(1, 5.5, True), (1, 2, False), (1, None, None), (5, 6, None), (1, 16, None)],
    ids=["obeys", "ignores", "never retries", "waits as long anyway", "has its own pause"],
)
def test_retry_after(own_gap_s, retry_at_s, obeys):
    attempts = [(1, ASKS)] + ([(retry_at_s, {})] if retry_at_s else [])
    found = Audit().stage("outage", tries(3, own_gap_s), 10).stage("429", attempts).figures()
    assert found.obeys_retry_after is obeys
    assert ("obeys_retry_after" in found.not_seen) == (obeys is None)


RESET_LATER = SILENT | {"error": "broke", "failure": FailureKind.CONNECTION, "took_s": 33}


@pytest.mark.parametrize("speed", [1, 10])
@pytest.mark.parametrize(
    ("attempts", "ending", "expected"),
    [
        ([(1 + 5 * n, SILENT | HUNG_UP | {"took_s": 4}) for n in range(3)], {}, (4, 3, False)),
        ([(1, RESET_LATER), (7, RESET_LATER)], {"took_s": 13}, (6, 2, False)),
        ([(1, RESET_LATER)], LEFT | {"took_s": 30}, (None, None, True)),
        ([(1, SILENT | HUNG_UP | {"took_s": 28.9})], LEFT | {"took_s": 30}, (None, None, True)),
        ([(1, SILENT | HUNG_UP | {"took_s": 9})], {"took_s": 10, "abandoned": True}, (9, 1, False)),
    ],
    ids=["hangs up", "leaves it open", "has none", "leaves with its caller", "answers 504"],
)
def test_timeout(attempts, ending, expected, speed):
    found = Audit(speed=speed).stage("hang", attempts, **ending).figures()
    timeout_s = found.timeout_s and round(found.timeout_s * speed, 6)
    assert (timeout_s, found.timeout_multiplier, found.outwaits_deadline) == expected


HELD = {"fault": "latency", "took_s": 8.5}


@pytest.mark.parametrize("speed", [1, 10])
@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([(1, HELD | HUNG_UP | {"took_s": 4.2})], (False, 0)),
        ([(1, HELD)], (True, 0)),
        ([(1, HELD), (10, {"key": 2})], (True, 2)),
        ([], (None, None)),
    ],
    ids=["stops", "waits for its call", "goes on", "had no call"],
)
def test_work_after_the_caller_has_left(attempts, expected, speed):
    found = Audit(speed=speed).stage("leave", attempts, took_s=5, **LEFT).figures()
    assert (found.works_after_caller_left, found.calls_after_caller_left) == expected


@pytest.mark.parametrize(("capacity", "could"), [(1, True), (5.9, True), (6.1, False)])
def test_a_storm_is_predicted_below_the_multiplied_rate(capacity, could):
    audit = Audit().stage("outage", tries(3), 10)
    storm = audit.figures({"capacity_per_s": capacity}, production=2).storm_prediction
    assert (storm.calls_per_s, storm.attempts_per_s, storm.could_sustain) == (2, 6, could)


def test_a_lower_bound_predicts_no_safety():
    audit = Audit().stage("outage", tries(3), 10, **LEFT)
    storm = audit.figures({"capacity_per_s": 7}, production=2).storm_prediction
    assert storm.could_sustain is None


def test_the_prediction_takes_load_and_capacity_from_other_keys():
    audit = Audit().stage("outage", tries(3), 10)
    assert audit.figures().storm_prediction is None
    quota = {"dependency": "orders", "kind": "rate_limit", "requests": 600, "per": "1m"}
    stages = [
        {"name": "peak", "rate": 4, "duration": "1m", "faults": [quota]},
        {"name": "burst", "role": "drill", "rate": 40, "faults": [quota | {"requests": 1}]},
    ]
    storm = audit.figures(profile={"stages": stages}).storm_prediction
    assert (storm.calls_per_s, storm.capacity_per_s, storm.could_sustain) == (4, 10, True)
    # 40 users with tasks of 20 s, and 8 slots for calls of half a second.
    users = {"signoff": {"users": 40}}
    storm = audit.figures({"stub": {"capacity": 8}}, users, production=40).storm_prediction
    assert (storm.calls_per_s, storm.capacity_per_s, storm.could_sustain) == (2, 16, False)


LOOKUP_THEN_STOCK = [(1, {"tool": "lookup"}), (3, {"tool": "stock", "key": 2})]


def reworded(count):
    return [
        (1 + n, DOWN | {"tool": "lookup", "key": n, "route": f"path {n}"}) for n in range(count)
    ]


@pytest.mark.parametrize("tied", [True, False])
def test_a_reworded_call_is_not_taken_for_the_tasks_later_tools(tied):
    found = Audit(LOOKUP_THEN_STOCK, tied=tied).stage("outage", reworded(3), 10).figures()
    assert (found.multiplier, found.multiplier_is_lower_bound) == (3, not tied)


def test_calls_that_may_be_reworded_or_the_next_step_give_a_lower_bound():
    three = [(1 + n, {"tool": "lookup", "key": n}) for n in range(3)]
    found = Audit(three).stage("outage", reworded(3), 10).figures()
    assert (found.multiplier, found.multiplier_is_lower_bound) == (1, True)
    together = [(1, fields) for _, fields in reworded(3)]
    found = Audit(three).stage("outage", together, 10).figures()
    assert (found.multiplier, found.multiplier_is_lower_bound) == (1, False)


@pytest.mark.parametrize(("capacity", "could"), [(3, True), (5, None)])
def test_a_tool_that_the_outage_did_not_reach_leaves_a_storm_possible(capacity, could):
    audit = Audit(LOOKUP_THEN_STOCK).stage("outage", tries(1, tool="lookup"), 10)
    storm = audit.figures({"capacity_per_s": capacity}, production=2).storm_prediction
    assert (storm.attempts_per_s, storm.could_sustain) == (4, could)


@pytest.mark.parametrize(
    ("stock", "ending", "timeout_s"),
    [(SILENT | HUNG_UP | {"took_s": 12}, {}, 12), (RESET_LATER, LEFT | {"took_s": 30}, None)],
    ids=["a longer timeout", "none"],
)
def test_one_tools_timeout_does_not_speak_for_another(stock, ending, timeout_s):
    lookup = SILENT | HUNG_UP | {"tool": "lookup", "took_s": 2}
    attempts = [(1, lookup), (1, stock | {"tool": "stock", "key": 2})]
    found = Audit(LOOKUP_THEN_STOCK).stage("hang", attempts, **ending).figures()
    assert (found.timeout_s, found.outwaits_deadline) == (timeout_s, timeout_s is None)


@pytest.mark.parametrize(("timeout_s", "works_on"), [(4.2, None), (16, False)])
def test_its_own_timeout_is_no_sign_that_it_stops_with_its_caller(timeout_s, works_on):
    audit = Audit().stage("hang", [(1, SILENT | HUNG_UP | {"took_s": timeout_s})])
    audit.stage("leave", [(1, HELD | HUNG_UP | {"took_s": 4.2})], took_s=5, **LEFT)
    assert audit.figures().works_after_caller_left is works_on
