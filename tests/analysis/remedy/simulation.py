"""Seeded searches for a remedy, through the real choice of reruns and the real test.

A target says how likely each rerun is to fail. `python -m tests.analysis.remedy.simulation`
prints the rates that the docs quote.
"""

from random import Random

from loadgen.analysis.remedy.diagnosis import Cause, Diagnosis
from loadgen.analysis.remedy.failures import Presence, RunFailure, Symptom
from loadgen.analysis.remedy.search import RemedyTrial, RerunResult

STORM = RunFailure(Symptom.STORM, dependency="model")
LIMIT, BUDGET = {"concurrency": 8, "queue": 8, "cancel": True}, {"retry_budget": 0.1}
OVERLOAD = Cause("overload", "model", [STORM], [BUDGET, LIMIT, LIMIT | BUDGET])
DIAGNOSIS = Diagnosis({STORM: {0}}, [OVERLOAD], [], planned=[0])
ACTED = frozenset([("overload", "model")])


def presence(fails):
    return Presence.PRESENT if fails else Presence.GONE


def by_chance(chance, guarded_chance=None):
    def target(random):
        def run(number, guarded):
            cured = guarded and guarded_chance is not None
            return presence(random.random() < (guarded_chance if cured else chance))

        return run

    return target


def in_spells(switches):
    """Each run is like the one before it, but for this chance of a change."""

    def target(random):
        bad = random.random() < 0.5

        def run(number, guarded):
            nonlocal bad
            bad ^= random.random() < switches
            return presence(bad)

        return run

    return target


def warming_up(random):
    warm_at = random.randrange(1, 12)
    return lambda number, guarded: presence(number < warm_at)


def drifting(random):
    return lambda number, guarded: presence(random.random() < 1 - number / 12)


def on_the_edge(random):
    """Its objective is missed, met or left open, whatever the guards."""
    states = [Presence.PRESENT, Presence.GONE, Presence.UNCLEAR]
    return lambda number, guarded: random.choices(states, [0.45, 0.45, 0.1])[0]


USELESS = {
    "fails in 10% of runs": by_chance(0.1),
    "fails in 40% of runs": by_chance(0.4),
    "fails in half of the runs": by_chance(0.5),
    "a duplicate in 1 of 100 tasks, 100 a run": by_chance(1 - 0.99**100),
    "fails in 90% of runs": by_chance(0.9),
    "long bad spells": in_spells(0.25),
    "short bad spells": in_spells(0.75),
    "fails every other run": in_spells(1),
    "warms up": warming_up,
    "drifts": drifting,
    "on the edge of its objective": on_the_edge,
}
USEFUL = {
    f"cures a failure of {chance:.0%} of runs": by_chance(chance, 0)
    for chance in (1, 0.9, 0.8, 0.5)
} | {"leaves a certain failure in 5% of runs": by_chance(1, 0.05)}


def search(result_of, diagnosis=DIAGNOSIS, seed=0):
    """Runs a search to its end. `result_of` is given each planned rerun and its number."""
    results = []
    while planned := (trial := RemedyTrial(diagnosis, results, seed)).next_rerun():
        results.append(result_of(planned, len(results) + 1))
    return trial, results


def confirms(target, seed):
    """Whether a remedy is confirmed. None if the first run did not fail, so nothing was tried."""
    run = target(Random(seed))
    if run(0, False) is not Presence.PRESENT:
        return None

    def result_of(planned, number):
        guarded = bool(planned.added)
        acted = ACTED if guarded else frozenset()
        return RerunResult(planned, {STORM: run(number, guarded)}, acted=acted)

    return search(result_of, seed=seed)[0].standing() == "confirmed"


def confirmed_shares(target, runs):
    """The share of all runs that confirm a remedy, and the share of those that failed at first."""
    outcomes = [confirms(target, seed) for seed in range(runs)]
    return outcomes.count(True) / runs, outcomes.count(True) / (runs - outcomes.count(None))


if __name__ == "__main__":
    for name, target in (USELESS | USEFUL).items():
        print("{:>6.1%} of all, {:>6.1%} of failing:".format(*confirmed_shares(target, 5000)), name)
