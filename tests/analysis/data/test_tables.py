"""A folder read into tables, across many batches and chunks."""

import gc

from loadgen.analysis.data.tables import read_run
from loadgen.analysis.data.turns import turns_of
from loadgen.records import TurnRecord
from tests.analysis.builders import call, task
from tests.report.folders import write_folder

COUNT = 5000


def test_every_value_stays_with_its_record_when_rows_are_put_in_order(tmp_path):
    numbers = range(COUNT)[::-1]
    tasks = [task(f"T{n}", n, turns=[TurnRecord(n, True)] * (n % 3)) for n in numbers]
    calls = [
        call(f"T{n}", n, status=n if n < 9 else None, leaked=["x"] * (n == 7)) for n in numbers
    ]
    run = read_run(write_folder(tmp_path, tasks, calls))
    assert list(run.tasks["id"]) == list(run.calls["task"]) == [f"T{n}" for n in range(COUNT)]
    assert list(run.tasks["task_code"]) == list(run.calls["task_code"])
    assert run.calls["status"].dropna().to_dict() == {n: n for n in range(9)}
    assert [n for n, leaked in enumerate(run.calls["leaked"]) if leaked] == [7]
    in_order = [n for n in range(COUNT) for _ in range(n % 3)]
    assert list(turns_of(run.tasks, run.turns)["ms"]) == in_order
    assert gc.isenabled()


def test_a_damaged_line_and_a_torn_one_cost_only_themselves(tmp_path):
    folder = write_folder(tmp_path, calls=[call(None, n) for n in range(COUNT)])
    lines = folder.calls.read_bytes().splitlines(keepends=True)
    lines[3000] = b"{\n"
    folder.calls.write_bytes(b"".join(lines)[:-5])
    run = read_run(folder)
    assert len(run.calls) == COUNT - 2
    assert run.problems == ["2 line(s) of calls.jsonl are damaged and were left out."]
