"""The choice of a remedy, and the test that confirms it."""

from dataclasses import replace

import pytest

from loadgen.analysis.remedy.diagnosis import Cause, Diagnosis
from loadgen.analysis.remedy.failures import Presence, RunFailure, Symptom
from loadgen.analysis.remedy.search import RerunResult
from tests.analysis.remedy.simulation import (
    ACTED,
    BUDGET,
    DIAGNOSIS,
    LIMIT,
    OVERLOAD,
    STORM,
    USELESS,
    by_chance,
    confirmed_shares,
    presence,
    search,
)

DUPLICATES = RunFailure(Symptom.WRITES, "duplicate_writes", "shop")
SLOW = RunFailure(Symptom.OBJECTIVE, "p95", stage="calm")
BOTH = Diagnosis(
    {STORM: {0}, DUPLICATES: {1}},
    [OVERLOAD, Cause("repeats", "shop", [DUPLICATES], [{"dedupe": True}])],
    [],
    planned=[0, 1],
)


def cured(planned, number=0, **more):
    result = RerunResult(planned, {STORM: presence(not planned.added)})
    return replace(result, **{"acted": ACTED} | more) if planned.added else result


@pytest.mark.parametrize("name", USELESS)
def test_guards_with_no_effect_are_confirmed_in_at_most_one_run_in_forty(name):
    assert confirmed_shares(USELESS[name], 600)[0] <= 0.025


def test_a_real_cure_is_confirmed_as_often_as_theory_says():
    assert confirmed_shares(by_chance(1, 0), 20)[1] == 1
    # A walk that goes up with chance 0.8 reaches 3 in 3, 5 or 7 steps in 1, 3 and 9 ways.
    power = 0.8**3 + 3 * 0.8**4 * 0.2 + 9 * 0.8**5 * 0.2**2
    assert confirmed_shares(by_chance(0.8, 0), 400)[1] == pytest.approx(power, abs=0.05)


def test_the_simplest_winner_is_tested_in_both_orders():
    orders = set()
    for seed in range(10):
        trial, results = search(cured, seed=seed)
        assert (trial.standing(), trial.winner.planned.added) == ("confirmed", {"model": LIMIT})
        assert [each.planned.round for each in results] == [0, 0, 0, 1, 1, 2, 2, 3, 3]
        assert {bool(each.planned.added) for each in results[3::2]} == {True, False}
        orders.add(str([each.planned.added for each in results]))
    assert len(orders) > 5


def test_only_the_guards_that_work_can_win():
    def result_of(planned, number):
        works = planned.added.get("model", {}).items() >= BUDGET.items()
        return replace(cured(planned), presence={STORM: presence(not works)})

    assert search(result_of)[0].winner.planned.added == {"model": BUDGET}


@pytest.mark.parametrize("flaw", [{"acted": frozenset()}, {"refuses_most": True}])
@pytest.mark.parametrize("step", ["try", "confirm"])
def test_a_guard_that_never_acts_or_refuses_most_tasks_is_no_remedy(flaw, step):
    trial, _ = search(lambda planned, _: cured(planned, **flaw if planned.step == step else {}))
    assert trial.standing() != "confirmed"


def test_guards_that_break_a_stage_that_passed_are_no_remedy():
    def result_of(planned, number):
        return cured(planned, new=frozenset([SLOW] if 1 in planned.repeats else []))

    trial, results = search(result_of, replace(DIAGNOSIS, planned=[0, 1]))
    assert (trial.standing(), trial.broken()) == ("breaks", [SLOW])
    assert results[-1].planned[::3] == ("whole", [0, 1])


@pytest.mark.parametrize("where", [("try", 0), ("confirm", 2)])
def test_one_new_harm_is_enough_to_reject_guards(where):
    def result_of(planned, number):
        return cured(planned, new=frozenset([DUPLICATES] if planned[:2] == where else []))

    assert search(result_of)[0].standing() == "breaks"


@pytest.mark.parametrize(
    ("refused", "allowed", "standing"),
    [(2, [], "lowers"), (2, ["peak"], "confirmed"), (0, [], "confirmed")],
)
def test_guards_may_fail_more_tasks_only_where_an_objective_allows_it(refused, allowed, standing):
    def result_of(planned, number):
        hits = [not planned.added or n % 5 >= refused for n in range(50)]
        return replace(cured(planned), successes={"peak": hits}, meets_success=frozenset(allowed))

    assert search(result_of)[0].standing() == standing


def test_guards_against_a_cause_that_they_did_not_cure_are_left_out():
    def result_of(planned, number):
        seen = {STORM: Presence.PRESENT, DUPLICATES: presence("shop" not in planned.added)}
        return RerunResult(planned, seen, acted=ACTED | {("repeats", "shop")})

    trial, _ = search(result_of, BOTH)
    assert trial.standing() == "confirmed"
    assert trial.winner.planned[2:] == ({"shop": {"dedupe": True}}, [1])


def test_a_guard_is_not_confirmed_on_the_back_of_another():
    def result_of(planned, number):
        seen = {STORM: presence(not planned.added), DUPLICATES: Presence.GONE}
        return RerunResult(planned, seen, acted=ACTED | {("repeats", "shop")})

    assert search(result_of, BOTH)[0].standing() == "chance"


def test_a_void_rerun_is_run_again_but_not_for_ever():
    trial, results = search(lambda planned, n: replace(cured(planned), void=n in (2, 6)))
    assert (trial.standing(), len(results)) == ("confirmed", 11)
    trial, results = search(lambda planned, n: replace(cured(planned), void=n > 3))
    assert (trial.standing(), len(results)) == ("open", 6)


def test_a_write_that_ran_twice_counts_even_in_a_void_rerun():
    def result_of(planned, number):
        void = planned.round == 1 and bool(planned.added) and number < 6
        bare = not planned.added
        seen = {STORM: presence(bare), DUPLICATES: presence(bare or void)}
        return RerunResult(planned, seen, acted=ACTED | {("repeats", "shop")}, void=void)

    assert search(result_of, BOTH)[0].standing() == "came_back"
