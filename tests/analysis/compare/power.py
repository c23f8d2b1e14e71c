"""Simulates pairs of runs to measure the gate's false alarms and its power.

`python -m tests.analysis.compare.power` prints the table in docs/reference/compare.md.
"""

from collections import Counter

import numpy as np
import pandas as pd

from loadgen.analysis.compare.changes import Samples
from loadgen.analysis.compare.gate import decisive
from loadgen.cli.compare import DEFAULT_MARGIN_POINTS

FAILING = 0.05  # of the reference's tasks


def failures(random, tasks, share, clump):
    """Independent, or in runs of geometric length with a mean of `clump`."""
    if clump == 1 or not share:
        return random.random(tasks) < share
    means = np.tile([clump * (1 - share) / share, clump], tasks // clump + 10)
    states = np.arange(len(means)) % 2 == 1
    first = int(random.random() < share)
    return np.repeat(states[first:], random.geometric(1 / means)[first:])[:tasks]


def samples(before, after, same_draws=True):
    """From each run's failures, which are all silent: both decisive figures are then at stake."""

    def table(failed):
        outcome = pd.Categorical.from_codes(failed.astype(int), ["succeeded", "wrong"])
        columns = {"part": 0, "name": 0, "closed": False, "outcome": outcome}
        return pd.DataFrame(columns | {"index": np.arange(len(failed))})

    return Samples(table(before), table(after), same_draws)


def gate_results(tasks, worse_by, *, clump=1, repeats=False, trials):
    """The share of comparisons with each result.

    With `repeats` the target fails the same tasks in every run; without, it fails afresh.
    """
    random, results = np.random.default_rng(0), Counter()
    no_suite = samples(np.array([]), np.array([]))
    for _ in range(trials):
        before = failures(random, tasks, FAILING, clump)
        if repeats:
            after = before | failures(random, tasks, worse_by / (1 - FAILING), clump)
        else:
            after = failures(random, tasks, FAILING + worse_by, clump)
        figures = decisive(samples(before, after), no_suite, DEFAULT_MARGIN_POINTS / 100)
        own = {figure.result for figure in figures}
        results["fail" if "fail" in own else "pass" if own == {"pass"} else "inconclusive"] += 1
    return {result: results[result] / trials for result in ("pass", "inconclusive", "fail")}


if __name__ == "__main__":
    cases = [
        ("The same tasks in every run", {"repeats": True}, {200: 2000, 1000: 2000, 2000: 2000}),
        ("Afresh, one at a time", {}, {1000: 2000, 4000: 2000}),
        ("Afresh, in clumps of 5", {"clump": 5}, {4000: 2000, 30_000: 200}),
        ("Afresh, in clumps of 20", {"clump": 20}, {1000: 400, 4000: 400}),
    ]
    for name, options, sizes in cases:
        for tasks, trials in sizes.items():
            same, edge, worse = (
                gate_results(tasks, by, trials=trials, **options) for by in (0, 0.025, 0.05)
            )
            shares = same["pass"], same["fail"], edge["pass"], worse["fail"], worse["pass"]
            cells = [name, f"{tasks:,}", f"{trials:,}", *(f"{share:.1%}" for share in shares)]
            print(f"| {' | '.join(cells)} |", flush=True)
