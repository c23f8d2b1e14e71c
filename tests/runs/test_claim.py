import json

import pandas as pd
import pytest

from loadgen.errors import BadInput
from loadgen.profile.models.objectives import Benchmark
from loadgen.runs.claim import claim_from

ROWS = [("007", 0, 1), ("007", 1, 1), ("7", 0, 1), ("7", 1, 0)]
OBJECTS = [{"task": task, "trial": trial, "result": bool(result)} for task, trial, result in ROWS]


def claim(tmp_path, text, encoding="utf-8"):
    (tmp_path / "results").write_bytes(text.encode(encoding))
    return claim_from(tmp_path / "results", "suite", print)


def test_tau_bench_gives_the_published_pass_k(public_data):
    found = claim_from(public_data / "taubench_gpt-4o_airline_rewards.json", "tau-bench", print)
    assert found.pass_k == pytest.approx({"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}, abs=5e-4)
    assert (found.tasks, found.trials) == (50, 200)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "task,trial,result\n" + "".join(f"{a},{b},{c}\n" for a, b, c in ROWS),
        "Scores\r\n\r\nTask ID;Trial;Reward\r\n;;\r\n"
        + "".join(f"{a};{b};{c},0\r\n" for a, b, c in ROWS),
        "passed\ttask\n" + "".join(f"{'PASS' if c else 'error'}\t{a}\n" for a, _, c in ROWS),
        json.dumps(OBJECTS, indent=1),
        "\n\n".join(map(json.dumps, OBJECTS)),
    ],
)
def test_every_layout_gives_the_same_claim(tmp_path, text, encoding):
    assert claim(tmp_path, text, encoding).pass_k == {"1": 0.75, "2": 0.5}


def test_partial_credit_and_trials_with_no_result_are_failures(tmp_path):
    rows = [{"task_id": 0, "reward": reward} for reward in (1.0, 0.9, None, 0)]
    assert claim(tmp_path, json.dumps(rows)).rate == 0.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("task,result\n", "holds no results"),
        ("task,result\na,\n", "is empty in every row"),
        ("task,result\na,85\n", ':2: "85" is no result'),
        ("task,result\na,0,5\n", ":2: has more cells"),
        ("task,trial,result\na,1,1\na,1,0\n", ':3: trial "1" of task "a" is repeated'),
        ('{"task": 1, "result": 1}\n{"task": 2}', ":2: has no result"),
        ('{"task": 1, "result": 1}\n{"task": 2', ":2: is not JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        claim(tmp_path, text)


MODELS = "task,model,pass\na,old,0\na,new,1\nb,old,1\nb,new,1\n"


@pytest.mark.parametrize(
    ("text", "keys", "rate"),
    [
        (MODELS, {"metric": "old"}, 0.5),
        (MODELS, {"metric": "new / pass"}, 1),
        ("task,reward,passed\na,1,no\nb,1,yes\n", {"metric": "passed"}, 0.5),
        ("task,grade\na,1\nb,0\n", {"metric": "Grade"}, 0.5),
        ("task,score\na,85\nb,40\n", {"pass_score": 70}, 0.5),
    ],
)
def test_a_table_that_could_give_several_scores_needs_a_key(tmp_path, text, keys, rate):
    with pytest.raises(BadInput, match=f"`{next(iter(keys))}`"):
        claim(tmp_path, text)
    settled = Benchmark(results="results", **keys)
    assert claim_from(tmp_path / "results", "suite", print, settled).rate == rate


def test_a_table_tells_of_the_trials_that_it_counts_as_failures(tmp_path):
    (path := tmp_path / "results").write_text("task,result\na,1\nb,0.9\nc,\nd,failed: why\n")
    warnings = []
    assert claim_from(path, "suite", warnings.append).rate == 0.25
    assert [each.split("`")[1] for each in warnings] == ["pass_score", "unscored"]
    settled = Benchmark(results="results", pass_score=0.9, unscored="skip")
    assert claim_from(path, "suite", pytest.fail, settled).rate == 2 / 3


def test_a_packed_inspect_log_is_refused_with_the_command_that_unpacks_it(tmp_path):
    with pytest.raises(BadInput, match="inspect log convert --to json"):
        claim_from(tmp_path / "log.eval", "suite", print)


@pytest.mark.parametrize("orient", ["index", "split"])
def test_labels_that_join_task_and_trial_are_not_taken_for_tasks(tmp_path, orient):
    frame = pd.DataFrame(OBJECTS).set_index(["task", "trial"])
    with pytest.raises(BadInput, match="reset_index"):
        claim(tmp_path, frame.to_json(orient=orient))
    assert claim(tmp_path, frame.reset_index().to_json(orient=orient)).tasks == 2
