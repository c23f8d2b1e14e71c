"""Each harness's file for an agent that passes task "a" twice and task "b" once in two trials."""

import copy
import gzip
import json
from contextlib import suppress
from random import Random

import pytest

from loadgen.errors import BadInput
from loadgen.profile.models.objectives import Benchmark
from loadgen.runs.claim import claim_from
from tests.importers.mutation import ROUNDS, mutated

TRIALS = [("a", 0, True), ("a", 1, True), ("b", 0, True), ("b", 1, False)]


def tau2():
    runs = [
        {"id": f"{t}{n}", "task_id": t, "trial": n, "reward_info": {"reward": 1.0 if won else 0.5}}
        for t, n, won in TRIALS
    ]
    return [{"info": {"num_trials": 2}, "tasks": [{"id": "a"}, {"id": "b"}], "simulations": runs}]


def tau2_folder():
    index = [{"task_id": t, "trial": n, "reward": float(won)} for t, n, won in TRIALS]
    return [{"info": {"num_trials": 2}, "tasks": [{"id": "a"}], "simulation_index": index}]


def swe_bench():
    counts = {"total": 4, "submitted": 9, "completed": 3, "resolved": 3, "error": 1}
    return [{f"{name}_instances": n for name, n in counts.items()} | {"incomplete_ids": []}]


def swe_bench_instances():
    return [{f"{t}__{n}": {"patch_exists": True, "resolved": won} for t, n, won in TRIALS}]


def inspect():
    samples = [
        {"id": t, "epoch": n + 1, "scores": {"match": {"value": "C" if won else "I"}}}
        for t, n, won in TRIALS
    ]
    spec = {"task": "t", "dataset": {"sample_ids": ["a", "b"]}, "config": {"epochs": 2}}
    score = {"name": "match", "metrics": {"accuracy": {"value": 0.75}, "stderr": {"value": 0.2}}}
    results = {"total_samples": 4, "completed_samples": 4, "scores": [score]}
    return [{"status": "success", "eval": spec, "results": results, "samples": samples}]


def inspect_header():
    return [inspect()[0] | {"samples": None}]


def lm_eval():
    figures = {"alias": "arc", "acc,none": 0.75, "acc_stderr,none": 0.2, "perplexity,none": 0.9}
    return [{"results": {"arc": figures}, "versions": {}, "n-samples": {"arc": {"effective": 4}}}]


def lm_eval_samples():
    return [
        {"doc_id": n, "resps": [], "filter": "none", "acc": float(won)}
        for n, (_, _, won) in enumerate(TRIALS)
    ]


def promptfoo_lines():
    return [
        {
            "id": f"r{n}",
            "testIdx": n,
            "promptIdx": 0,
            "provider": {"id": "p:m"},
            "success": won,
            "score": 0.6,
        }
        for n, (_, _, won) in enumerate(TRIALS)
    ]


def promptfoo():
    return [{"evalId": "e", "results": {"version": 3, "results": promptfoo_lines(), "stats": {}}}]


def bfcl():
    return [{"accuracy": 0.75, "correct_count": 3, "total_count": 4}, {"id": "b", "valid": False}]


def terminal_bench():
    results = [{"id": f"{t}{n}", "task_id": t, "is_resolved": won or None} for t, n, won in TRIALS]
    return [{"id": "r", "results": results, "n_resolved": 3}]


def harbor():
    stats = {
        "reward_stats": {"reward": {"1.0": ["a__x", "a__y", "b__x"]}},
        "exception_stats": {"AgentTimeoutError": ["a__y", "b__y"]},
    }
    return [{"n_total_trials": 4, "stats": {"n_completed_trials": 4, "evals": {"agent": stats}}}]


def openai_evals():
    events = [
        {"sample_id": f"{t}{n}", "type": "match", "data": {"correct": won}} for t, n, won in TRIALS
    ]
    return [{"spec": {"eval_name": "e"}}, {"final_report": {"accuracy": 0.75}}, *events]


BY_TRIAL = [tau2, tau2_folder, inspect, terminal_bench, harbor]
FILES = [*BY_TRIAL, swe_bench, inspect_header, lm_eval, lm_eval_samples, promptfoo]
FILES += [promptfoo_lines, swe_bench_instances, bfcl, openai_evals]


def claim(tmp_path, documents, warn=print, **keys):
    (tmp_path / "r").write_text("\n".join(map(json.dumps, documents)))
    return claim_from(tmp_path / "r", "suite", warn, Benchmark(results="r", **keys))


def changed(write, path, value):
    documents = holder = copy.deepcopy(write())
    *parents, last = [int(key) if key.isdigit() else key for key in path.split("/")]
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return documents


@pytest.mark.parametrize("write", FILES)
def test_each_harness_gives_three_in_four(tmp_path, write):
    found = claim(tmp_path, write())
    assert (found.rate, found.trials or found.tasks) == (0.75, 4)
    assert (found.pass_k or {}).get("2") == (0.5 if write in BY_TRIAL else None)


def test_a_packed_file_is_read_and_errors_that_count_as_failures_are_told(tmp_path):
    (tmp_path / "r.gz").write_bytes(gzip.compress(json.dumps(harbor()[0], indent=1).encode()))
    warnings = []
    assert claim_from(tmp_path / "r.gz", "suite", warnings.append).rate == 0.75
    assert warnings == [
        f"{tmp_path / 'r.gz'}: 1 trial(s) ended in an error, and count as failures."
    ]


REWARDS = "0/stats/evals/agent/reward_stats"
UNCLEAR = [
    (tau2, "0/simulations/0/termination_reason", "infrastructure_error", "unscored",
     {"fail": 0.5, "skip": 0.75}),
    (tau2, "0/simulations/3/reward_info", None, "unscored", {"fail": 0.75, "skip": 1}),
    (tau2, "0/tasks/0/id", "never run", "unscored", {"fail": 0.5, "skip": 0.75}),
    (swe_bench, "0/incomplete_ids", ["c"], "unscored", {"fail": 0.75, "skip": 1}),
    (inspect, "0/samples/3/scores", None, "unscored", {"fail": 0.75, "skip": 1}),
    (inspect, "0/samples/3/scores/match/value", float("nan"), "unscored", {"skip": 1}),
    (inspect, "0/eval/config/epochs", 4, "unscored", {"fail": 0.375, "skip": 0.75}),
    (inspect, "0/samples/3/scores/match/value", "P", "pass_score", {1: 0.75, 0.5: 1}),
    (inspect, "0/samples/3/scores/match/value", 7, "pass_score", {5: 0.25}),
    (inspect, "0/samples/3/scores/judge", {"value": {"tone": 1}}, "metric", {"match": 0.75}),
    (lm_eval, "0/results/arc/acc_norm,none", 0.5, "metric", {"acc": 0.75, "arc/acc_norm": 0.5}),
    (lm_eval, "0/results/gsm8k", {"exact_match,strict": 0.1}, "metric", {"gsm8k": 0.1}),
    (lm_eval_samples, "3/filter", "strict", "metric", {"none": 1, "acc,strict": 0}),
    (promptfoo, "0/results/results/3/provider/label", "new", "metric", {"new": 0, "p:m": 1}),
    (promptfoo_lines, "3/promptIdx", 1, "metric", {"prompt 0": 1}),
    (harbor, f"{REWARDS}/reward/0.4", ["b__y"], "pass_score", {0.4: 1, 1: 0.75}),
    (harbor, f"{REWARDS}/style", {"1": ["a__x"]}, "metric", {"style": 0.25, "reward": 0.75}),
]  # fmt: skip


@pytest.mark.parametrize(("write", "path", "value", "key", "rates"), UNCLEAR)
def test_an_unclear_score_is_refused_until_a_key_settles_it(
    tmp_path, write, path, value, key, rates
):
    documents = changed(write, path, value)
    with pytest.raises(BadInput, match=f"`{key}"):
        claim(tmp_path, documents)
    assert {each: claim(tmp_path, documents, **{key: each}).rate for each in rates} == rates


@pytest.mark.parametrize(
    ("documents", "keys", "message"),
    [
        (tau2() * 2, {}, "joins 2 runs of tau2-bench"),
        (bfcl() * 2, {}, "joins several score files"),
        (bfcl(), {"metric": "f1"}, 'has no score "f1"; set `metric` to one of: "accuracy"'),
        (bfcl(), {"pass_score": 0.5}, "remove `pass_score`"),
        ([{"resolved": ["a"], "no_generation": []}], {}, "not how many there are"),
        (changed(harbor, "0/n_total_trials", 8), {}, "has 4 of its 8 trials"),
        (changed(lm_eval, "0/results/arc", {"bleu,none": 0.3}), {}, "has no share of tasks"),
        (changed(lm_eval, "0/results/arc/acc,none", 75), {}, "not 0 to 1"),
        (changed(inspect_header, "0/results/completed_samples", 3), {}, "samples with no score"),
        (
            changed(inspect, "0/samples/0/scores/match/value", "B"),
            {},
            '"B" of task "a" is no score',
        ),
        (changed(lm_eval, "0/n-samples/arc/effective", ""), {}, "has a wrong type"),
        (openai_evals()[:1], {}, "has 0 final reports"),
    ],
)
def test_a_file_that_cannot_give_a_true_score_is_refused(tmp_path, documents, keys, message):
    with pytest.raises(BadInput, match=message):
        claim(tmp_path, documents, **keys)


def test_harbor_tasks_that_cannot_be_told_apart_give_a_rate_and_no_pass_k(tmp_path):
    found = claim(tmp_path, changed(harbor, f"{REWARDS}/reward", {"1": ["a__x", "a__y", "a__z"]}))
    assert (found.rate, found.pass_k) == (0.75, None)


def test_no_damaged_file_crashes_or_gives_an_impossible_score(tmp_path):
    for seed, write in enumerate(FILES * 25 * ROUNDS):
        random = Random(seed)
        keys = random.choice([{}, {"unscored": "fail"}, {"unscored": "skip", "pass_score": 0.5}])
        with suppress(BadInput):
            found = claim(tmp_path, mutated(write(), random), lambda _: None, **keys)
            assert 0 <= found.rate <= 1, seed
            assert isinstance(found.tasks, int | None), seed
