import csv
import time
from collections import Counter
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from tests.harness import Echo, loadgen, profile_for, run

pytestmark = pytest.mark.slow


@pytest.mark.alone
def test_a_replay_sends_every_row_at_the_pace_of_the_trace(tmp_path, serve, public_data):
    path, speed, echo, heard_s = public_data / "azure2023_code_first2000.csv", 40, Echo(), []

    async def handle(request):
        heard_s.append(time.monotonic())
        return await echo.handle(request)

    (tmp_path / "trace.csv").symlink_to(path)
    stage = {"name": "replay", "arrivals": {"trace": "trace.csv", "speed": speed}}
    say = "{{ trace.input_tokens }} {{ trace.output_tokens }}"
    tasks = [{"name": "code", "turns": [{"say": say}]}]
    ran = run(tmp_path, profile_for(serve(handle), [stage], tasks=tasks))
    assert ran.code == 0, ran.output
    rows = list(csv.reader(path.read_text().splitlines()))[1:]
    assert Counter(body["message"] for body in echo.ledger) == Counter(
        " ".join(row[1:]) for row in rows
    )
    recorded_s = np.array([datetime.fromisoformat(row[0] + "Z").timestamp() for row in rows])
    pace = np.polyfit(np.array(heard_s) - heard_s[0], recorded_s - recorded_s[0], 1)[0]
    assert pace == pytest.approx(speed, rel=0.01)
    (tmp_path / "trace.csv").unlink()
    assert loadgen("report", ran.folder).code == 0
    assert ran.summary["stages"][0]["model"] == "open"


def once(tmp_path, url, stages, rows):
    ids = pd.DataFrame({"id": [f"{n:04}" for n in range(rows)]})
    ids.to_excel(tmp_path / "ids.xlsx", index=False)
    turns = [{"say": "{{ id }}", "expect": [{"equals": "{{ id }}"}]}]
    task = {"data": {"file": "ids.xlsx", "order": "once"}, "turns": turns}
    tasks = [task | {"name": "often", "weight": 3}, task | {"name": "seldom"}]
    tasks += [{"name": "plain", "turns": [{"say": "Hello"}]}]
    return run(tmp_path, profile_for(url, stages, tasks=tasks), "--processes", 2)


def test_two_workers_send_once_data_exactly_once(tmp_path, serve):
    echo = Echo()
    stages = [{"name": "open", "rate": 40, "duration": "1s"}, {"name": "rest", "rate": 80}]
    stages += [{"name": "closed", "users": 3, "tasks": 30}]
    ran = once(tmp_path, serve(echo.handle), stages, 150)
    assert ran.code == 0, ran.output
    ids = [body["message"] for body in echo.ledger if body["message"] != "Hello"]
    assert sorted(ids) == [f"{n:04}" for n in range(150)]
    assert {task["worker"] for task in ran.tasks if "worker" in task} - {0} == {1}


def test_running_out_of_once_data_voids_the_run(tmp_path, serve):
    echo = Echo()
    ran = once(tmp_path, serve(echo.handle), [{"name": "s", "users": 2, "duration": "30s"}], 20)
    assert (ran.code, "used up its 20 rows" in ran.words) == (3, True), ran.output
    ids = [body["message"] for body in echo.ledger if body["message"] != "Hello"]
    assert len(ids) == len(set(ids))


def test_too_little_once_data_is_refused_before_anything_is_sent(tmp_path, serve):
    echo = Echo()
    ran = once(tmp_path, serve(echo.handle), [{"name": "s", "users": 2, "tasks": 90}], 20)
    assert (ran.code, "more than the 20 rows" in ran.words, echo.ledger) == (2, True, [])
