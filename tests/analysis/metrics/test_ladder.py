"""Each drop of the ladder compares the same rows, and no effect reads as none."""

import numpy as np
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.ladder import RungChange, ladder
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.stats.paired import matched_shares
from loadgen.analysis.summarise import summarise
from loadgen.records import DataFile
from loadgen.report.charts.ladder import ladder_chart
from loadgen.report.headline import ladder_sentences
from loadgen.report.markdown import report_markdown
from tests.analysis.builders import build_run, stage, task
from tests.analysis.slo.test_clumps import geometric, independent

STAGES = [stage("alone", role="baseline"), stage("peak")]


def run_of(alone, loaded, order="sequential"):
    """Each stage is a list of the fields of its tasks."""
    tasks = [
        task(f"{place}-{n}", 60 * place + n * 60 / len(own), stage=place, **fields)
        for place, own in enumerate([alone, loaded])
        for n, fields in enumerate(own)
    ]
    return Evidence(build_run(tasks, stages=STAGES, data={"task": DataFile("q.csv", order, 9999)}))


def answers(rows, wrong):
    return [{"row": row, "outcome": "wrong" if wrong(row) else "succeeded"} for row in rows]


def test_harder_rows_are_not_blamed_on_load():
    def hard(row):
        return row >= 200 and row % 2

    evidence = run_of(answers(range(100), hard), answers(range(400), hard))
    summary = summarise(evidence)
    rung = summary.ladder[1]
    assert (rung.rate, rung.drop["wrong"]) == (0.75, 0)
    assert (rung.change.effect, rung.change.rows, rung.change.tasks) == ("none", 100, 100)
    assert "no clear change" in report_markdown(evidence, summary)
    assert "on the same rows (100)" in ladder_sentences(summary.ladder)[0]
    assert "Same rows: no clear change" in ladder_chart(summary.ladder).svg


def test_a_real_drop_is_found_among_rows_that_always_fail():
    alone = answers(range(200), lambda row: row % 2)
    rungs = ladder(run_of(alone, answers(range(200), lambda row: row % 2 or row % 10 == 0)))
    assert (rungs[1].change.effect, rungs[1].drop["wrong"]) == ("lower", pytest.approx(0.1))
    assert ladder_sentences(rungs)[0].endswith("By outcome: wrong +10.0.")


def test_another_mix_of_tasks_is_not_blamed_on_load():
    easy, hard = {"name": "easy"}, {"name": "hard", "outcome": "wrong"}
    change = ladder(run_of([easy] * 95 + [hard] * 5, [easy, hard] * 200))[1].change
    assert (change.effect, change.success.rate) == ("none", 0)


@pytest.mark.parametrize(("order", "effect"), [("once", "unknown"), ("random", "lower")])
def test_rungs_with_no_row_in_common_are_compared_only_if_drawn_at_random(order, effect):
    alone, loaded = answers(range(100), lambda _: False), answers(range(100, 300), lambda r: r % 2)
    rung = ladder(run_of(alone, loaded, order))[1]
    assert (rung.change.effect, rung.drop is None) == (effect, effect == "unknown")


@pytest.mark.parametrize("agent", [independent, geometric])
@pytest.mark.parametrize("rows", [1, 10, 100])
@pytest.mark.parametrize("failing", [0.03, 0.3])
def test_with_no_effect_the_interval_holds_zero(agent, rows, failing):
    random, held = np.random.default_rng(rows), []
    groups = np.arange(100) % rows, np.arange(400) % rows
    for _ in range(300):
        before, after = (agent(random, len(own), failing) for own in groups)
        change = matched_shares(before, groups[0], after, groups[1])
        held.append(change.low <= 0 <= change.high)
    assert np.mean(held) >= 0.92


@pytest.mark.parametrize(
    ("effect", "change"), [("lower", (-0.12, -0.151, -0.089)), ("higher", (0.12, 0.089, 0.151))]
)
def test_a_change_whose_direction_is_in_words_has_no_signs(effect, change):
    finding = RungChange(effect=effect, success=Estimate(*change)).finding
    assert finding == f"12.0 points {effect} (8.9 to 15.1)"
