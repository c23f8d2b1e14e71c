"""Repeated data rows widen an interval, and rows that were never reached block a pass."""

from random import Random

import numpy as np
import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.intervals import rate_of, wilson
from loadgen.analysis.summarise import summarise
from loadgen.records import DataFile
from loadgen.report.markdown import report_markdown
from tests.analysis.builders import build_run, stage, task
from tests.harness import Echo, profile_for, run


def quiz(rows, count, slo, order="sequential", hard=()):
    """A run on a file of `rows`, of which the agent always fails the `hard` ones."""
    random = Random(1)
    drawn = [random.randrange(rows) if order == "random" else n % rows for n in range(count)]
    tasks = [
        task(str(n), n * 60 / count, outcome="wrong" if row in hard else "succeeded", row=row)
        for n, row in enumerate(drawn)
    ]
    evidence = Evidence(build_run(tasks, slo=slo, data={"task": DataFile("q.csv", order, rows)}))
    return evidence, summarise(evidence)


@pytest.mark.parametrize("rows", [5, 20, 100])
def test_the_interval_holds_the_rate_of_the_population_that_the_rows_came_from(rows):
    random, drawn = np.random.default_rng(rows), np.arange(1000) % rows
    estimates = [rate_of((random.random(rows) < 0.8)[drawn], drawn) for _ in range(500)]
    assert np.mean([each.low <= 0.8 <= each.high for each in estimates]) >= 0.92


def test_rows_that_never_repeat_cost_nothing():
    hits = np.random.default_rng(0).random(300) < 0.9
    assert rate_of(hits, np.arange(300)) == rate_of(hits)


def test_a_few_rows_show_only_what_so_few_can_and_the_advice_is_enough():
    evidence, summary = quiz(5, 400, {"success": 0.95})
    assert summary.success.low == pytest.approx(wilson(1, 5)[0])
    assert summary.verdict == "inconclusive"
    assert "Give q.csv at least 73 distinct rows, in place of 5" in summary.reasons[0]
    assert "On 5 of 5 distinct data rows" in report_markdown(evidence, summary)
    assert quiz(73, 730, {"success": 0.95})[1].verdict == "pass"


def test_a_miss_on_every_row_of_the_file_is_a_fail_however_few_they_are():
    assert quiz(5, 400, {"success": 0.97}, hard=[2])[1].verdict == "fail"


@pytest.mark.parametrize("slo", [{"success": 0.9}, {"p90": "8s"}, {"silent_failures": 0.1}])
@pytest.mark.parametrize(
    ("rows", "order", "verdict"),
    [
        (1000, "sequential", "inconclusive"),
        (1000, "once", "inconclusive"),
        (1000, "random", "pass"),
        (400, "sequential", "pass"),
        (410, "sequential", "pass"),
    ],
)
def test_the_top_of_a_file_does_not_stand_for_the_rest(slo, rows, order, verdict):
    _, summary = quiz(rows, 400, slo, order)
    assert summary.verdict == verdict
    assert ("only the top of the file" in summary.reasons[0]) == (verdict != "pass")


def test_once_data_is_read_through_by_the_stages_together():
    tasks = [task(str(n), n * 0.6, row=n, stage=n // 100) for n in range(200)]
    data = {"task": DataFile("q.csv", "once", 200)}
    run = build_run(tasks, stages=[stage("a"), stage("b")], slo={"success": 0.9}, data=data)
    assert summarise(Evidence(run)).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(("interchangeable", "covered"), [(False, [(2, 3, 1)]), (True, [])])
def test_a_real_run_counts_equal_rows_as_one(serve, tmp_path, interchangeable, covered):
    (tmp_path / "q.csv").write_text("word\na\nb\na\nc\n")
    data = {"file": "q.csv", "interchangeable": interchangeable}
    tasks = [{"name": "quiz", "data": data, "turns": [{"say": "{{ word }}"}]}]
    stages = [{"name": "s", "users": 1, "tasks": 3}]
    ran = run(tmp_path, profile_for(serve(Echo().handle), stages, tasks=tasks))
    assert [(d["covered"], d["rows"], d["unreached"]) for d in ran.summary["data"]] == covered
