"""Estimated spend, and what an objective may conclude from it."""

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.live.spend import LiveSpend
from loadgen.analysis.summarise import summarise
from loadgen.profile.models.objectives import Cost
from loadgen.records import TurnRecord, Uncounted
from tests.analysis.builders import build_run, call, task

PRICE = {"input": 1000, "output": 1000}  # so a thousand tokens cost 1
TASKS = [task(str(n), n / 2, index=n) for n in range(100)]
MODEL = {"dependency": "model", "model": True, "prompt_bytes": 2000}
ANSWERED = [call(t.id, t.ended_s, input_tokens=800, output_tokens=200, **MODEL) for t in TASKS]


def abandoned(count, **fields):
    fields = MODEL | {"error": "caller gave up", "uncounted": Uncounted.ABANDONED} | fields
    return [call(t.id, t.scheduled_s, **fields) for t in TASKS[:count]]


def judged(calls, limit, prices=None, tasks=TASKS):
    cost = {"prices": prices or {"model": PRICE}}
    summary = summarise(Evidence(build_run(tasks, calls, cost=cost, slo={"cost_per_task": limit})))
    return summary, summary.objectives[0]


@pytest.mark.parametrize(
    ("limit", "output_limit", "result"),
    [
        (0.9, 500, "fail"),  # the reported tokens alone are too many
        (1.5, 500, "inconclusive"),  # only the guess is over
        (2.2, 500, "inconclusive"),  # the guess is under, and the worst case over
        (2.4, 500, "pass"),
        (2.4, None, "inconclusive"),  # nothing bounds the abandoned replies
    ],
)
def test_an_estimate_neither_passes_nor_fails_by_itself(limit, output_limit, result):
    summary, objective = judged(ANSWERED + abandoned(100, output_limit=output_limit), limit)
    assert (objective.result, objective.value.rate) == (result, pytest.approx(2))
    assert "estimated" in objective.measured
    cost = summary.cost
    assert (cost.spent, cost.estimated_spend, cost.retry_share) == pytest.approx((200, 100, 0.5))


def test_a_rare_abandoned_attempt_does_not_block_a_generous_limit():
    assert judged(ANSWERED + abandoned(1), 10)[1].result == "pass"


def test_a_larger_request_is_estimated_as_larger():
    summary, _ = judged(ANSWERED + abandoned(1, prompt_bytes=20_000, seen_output_tokens=900), 10)
    assert summary.cost.estimated_spend == pytest.approx(8 + 0.9)


def test_a_model_that_never_counts_is_estimated_by_size_and_cannot_pass():
    facts = {"uncounted": Uncounted.OMITTED, "seen_output_tokens": 100, "output_limit": 100}
    summary, objective = judged([call(t.id, **MODEL, **facts) for t in TASKS], 1000)
    assert summary.cost.spent == summary.cost.estimated_spend == pytest.approx(100 * 0.6)
    assert objective.result == "inconclusive" and "include_usage" in objective.note


def test_an_agents_timed_out_request_counts_as_an_average_one():
    turns = [TurnRecord(1, True)]
    tasks = [task(str(n), n, turns=turns, input_tokens=800, output_tokens=200) for n in range(20)]
    tasks += [task(f"late{n}", n, 30, "timed_out", turns=turns) for n in range(20)]
    summary, objective = judged([], 1.9, {"agent": PRICE}, tasks)
    assert (summary.cost.spent, summary.cost.estimated_attempts) == (40, {"agent": 20})
    assert objective.result == "inconclusive"


@pytest.mark.parametrize(
    ("prices", "reason"),
    [
        ({"model": PRICE, "search": {"call": 1}}, 'no call to "search" was seen'),
        ({"agent": {"call": 1}}, '"model" has no price'),
        ({"agent": PRICE}, "the agent reported no input tokens"),
    ],
)
def test_spend_that_cannot_be_estimated_is_named(prices, reason):
    summary, objective = judged(ANSWERED, 1000, prices)
    assert objective.result == "inconclusive" and reason in objective.note
    assert any(reason in warning for warning in summary.warnings)


@pytest.mark.parametrize("name", ["model", "agent"])
def test_cache_reads_and_writes_have_their_own_prices_or_nothing_passes(name):
    counts = {"input_tokens": 1000, "output_tokens": 100}
    counts |= {"cached_tokens": 500, "cache_write_tokens": 400}
    tasks, calls = TASKS, [call(t.id, t.ended_s, **counts | MODEL) for t in TASKS]
    if name == "agent":
        tasks, calls = [task(t.id, t.scheduled_s, index=t.index, **counts) for t in TASKS], []
    price = PRICE | {"cached": 100}
    for more, spent, result in [({"cache_write": 1250}, 75, "pass"), ({}, 65, "inconclusive")]:
        summary, objective = judged(calls, 5, {name: price | more}, tasks)
        live = LiveSpend(Cost.model_validate({"prices": {name: price | more}}))
        live.add(tasks, calls)
        assert (summary.cost.spent, live.total) == pytest.approx((spent, spent))
        assert (objective.result, summary.tokens.cache_write) == (result, 40_000)
        for told in (summary.warnings, live.gaps()):
            assert any("`cache_write` price" in each for each in told) == (not more)
