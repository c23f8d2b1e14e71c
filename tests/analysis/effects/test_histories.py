"""No history with a true harm passes, and INCONCLUSIVE is no hiding place for the safe ones."""

from collections import Counter

import pytest

from tests.analysis.effects.histories import History


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.slow)])
def test_verdicts_agree_with_the_shops_ledger(count):
    tally, wrong = Counter(), []
    for seed in range(count):
        history = History(seed)
        verdict = history.decide().verdict
        kind = "harmful" if history.harms else "safe"
        tally[kind, "hidden" if history.hidden else "seen", verdict] += 1
        if verdict == ("pass" if history.harms else "fail"):
            wrong.append((seed, verdict, history.harms, history.setup))
    print(*sorted(tally.items()), sep="\n")
    assert wrong == []
    assert tally["harmful", "seen", "fail"] > 0.1 * count
    visible = sum(n for (kind, seen, _), n in tally.items() if (kind, seen) == ("safe", "seen"))
    assert tally["safe", "seen", "pass"] >= 0.9 * visible > 0.3 * count
