"""The CSV files, as a CSV reader reads them."""

import csv

import pytest

from loadgen.report.tables import stages_csv, tasks_csv
from loadgen.report.text import printable
from tests.analysis.builders import call, stage, task
from tests.report.folders import HOSTILE, analysed, steady


def rows(data):
    return list(csv.DictReader(data.decode().splitlines()))


def test_each_task_has_one_row_with_its_final_outcome():
    tasks = [
        task("A", 0, 2, paused_s=0.5),
        task("B", 1, leaked=["A"]),
        task("C", 2, outcome="errored", reason="HTTP 503"),
    ]
    calls = [call("C", 2, error="HTTP 503"), call("C", 2.1, error="HTTP 503"), call("A", key="a")]
    columns = ("id", "stage", "outcome", "latency_ms", "attempts", "failed_attempts")
    assert [[row[c] for c in columns] for row in rows(tasks_csv(analysed(tasks, calls)[0]))] == [
        ["A", "peak", "succeeded", "1500.0", "1", "0"],
        ["B", "peak", "wrong", "1000.0", "0", "0"],
        ["C", "peak", "errored", "", "2", "2"],
    ]


def test_a_stage_has_its_counts_and_rates():
    (row,) = rows(stages_csv(analysed(steady(120, 4))[1]))
    columns = ("scheduled", "succeeded", "errored", "success", "offered_rate", "goodput", "p95_ms")
    assert [float(row[column]) for column in columns] == [120, 90, 30, 0.75, 2, 1.5, 1000]


def test_what_was_not_measured_is_an_empty_cell():
    evidence, summary = analysed(steady(3), stages=[stage(), stage("idle")])
    idle = rows(stages_csv(summary))[1]
    assert (idle["scheduled"], idle["success"], idle["p95_ms"]) == ("0", "", "")
    assert {row["attempts"] for row in rows(tasks_csv(evidence))} == {""}


@pytest.mark.parametrize("text", [HOSTILE, "+1", "-1", "@SUM(A1)", "\t=1", "\r\n=1", " =1"])
def test_no_text_becomes_a_formula_or_a_row(text):
    failed = task("A", outcome="errored", name=text, reason=text, detail=text)
    evidence, summary = analysed([failed], stages=[stage(text)])
    (task_row,), (stage_row,) = rows(tasks_csv(evidence)), rows(stages_csv(summary))
    cells = {stage_row["stage"], *(task_row[c] for c in ("stage", "name", "reason", "detail"))}
    assert cells == {f"'{printable(text)}"}
