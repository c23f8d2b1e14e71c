"""The results files of benchmark harnesses: one function and one row of `HARNESSES` for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loadgen.importers.draft import NotImportable
from loadgen.profile.files.tables import Row

FULL_MARKS = 1 - 1e-6  # as tau-bench has it
# lm-evaluation-harness's metrics that are a share of right answers, unlike BLEU or perplexity.
_ACCURACY = re.compile(r"(\w+_)?(acc|acc_norm|accuracy|exact_match|em|pass(@|_at_)1)(,.*)?")
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}  # Inspect's: correct, partial, incorrect, no answer


@dataclass
class Trials:
    """Each trial's task and score. A score of None is one that the harness has no figure for."""

    scores: list[tuple[str, Any]] = field(default_factory=list)
    errors: int = 0  # among the failures
    by_task: bool = True  # false if the trials of one task cannot be told from other tasks
    pass_score: float | None = None  # the harness's own, if it has one


@dataclass(frozen=True)
class Totals:
    """The harness's own figure, from a file that does not list each trial."""

    rate: float
    tasks: int | None
    unscored: int = 0  # besides `tasks`
    errors: int = 0  # among the failures


Metrics = dict[str, Trials | Totals]  # by a name, whose parts are joined with " / "


@dataclass(frozen=True)
class Harness:
    name: str
    keys: set[str]  # that the file's first object has
    read: Callable[[list[Row]], Metrics]
    one_object: bool = True  # false for JSON Lines


def harness_of(documents: list[Row]) -> Harness | None:
    """The harness that wrote these objects, if it is a known one."""
    for harness in HARNESSES:
        if documents and all(_has(documents[0], key) for key in harness.keys):
            return harness
    return None


def _has(document: Any, dotted: str) -> bool:
    for key in dotted.split("."):
        if not isinstance(document, dict) or key not in document:
            return False
        document = document[key]
    return True


def _not_run(scores: list[tuple[str, Any]], tasks: list[Any], times: int) -> list[tuple[str, Any]]:
    """A trial with no score for each that was planned, and is not among these."""
    if len(tasks) * times > 10**7:
        raise ValueError(times)
    done = Counter(task for task, _ in scores)
    return [(str(task), None) for task in tasks for _ in range(times - done[str(task)])]


def _tau2(documents: list[Row]) -> Metrics:
    [run] = documents
    scores: list[tuple[str, Any]] = []
    for each in run.get("simulations") or run.get("simulation_index") or ():
        reward = (each.get("reward_info") or each).get("reward")
        ran = reward is not None and each.get("termination_reason") != "infrastructure_error"
        scores.append((str(each["task_id"]), reward if ran else None))
    tasks = [task["id"] for task in run.get("tasks") or ()]
    planned = (run.get("info") or {}).get("num_trials") or 1
    return {"reward": Trials(scores + _not_run(scores, tasks, planned), pass_score=FULL_MARKS)}


def _swe_bench(documents: list[Row]) -> Metrics:
    [report] = documents
    total = report["total_instances"]
    missing = max(total - report.get("submitted_instances", total), 0)
    missing = len(report["incomplete_ids"]) if "incomplete_ids" in report else missing
    rate = report["resolved_instances"] / max(total - missing, 1)
    return {"resolved": Totals(rate, total - missing, missing, report.get("error_instances", 0))}


def _swe_bench_submission(documents: list[Row]) -> Metrics:
    raise NotImportable(
        f"lists {len(documents[0]['resolved']):,} resolved instances, but not how many there are; "
        "give the harness's report, or the score as `completion`"
    )


def _inspect(documents: list[Row]) -> Metrics:
    [log] = documents
    if not log.get("samples"):
        return _inspect_header(log.get("results") or {})
    values = [(str(each["id"]), _inspect_values(each)) for each in log["samples"]]
    tasks = log["eval"].get("dataset", {}).get("sample_ids") or []
    not_run = _not_run(values, tasks, log["eval"].get("config", {}).get("epochs") or 1)
    return {
        name: Trials([(task, found.get(name)) for task, found in values] + not_run)
        for name in dict.fromkeys(name for _, found in values for name in found)
    }


def _inspect_values(sample: Row) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        if isinstance(score["value"], dict):
            values |= {f"{scorer} / {key}": each for key, each in score["value"].items()}
        else:
            values[scorer] = score["value"]
    return {name: _GRADES.get(str(value), value) for name, value in values.items()}


def _inspect_header(results: Row) -> Metrics:
    metrics: Metrics = {}
    for score in results.get("scores") or ():
        if "accuracy" in score["metrics"]:
            scored = score.get("scored_samples") or results["completed_samples"]
            unscored = results["total_samples"] - results["completed_samples"]
            if unscored or score.get("unscored_samples"):
                raise NotImportable("has samples with no score, and does not list them; log them")
            name = " / ".join(filter(None, (score["name"], score.get("reducer"))))
            metrics[name] = Totals(score["metrics"]["accuracy"]["value"], scored)
    return metrics


def _lm_eval(documents: list[Row]) -> Metrics:
    [run] = documents
    counts = run.get("n-samples") or {}
    return {
        f"{task} / {metric}": Totals(value, counts.get(task, {}).get("effective"))
        for task, figures in run["results"].items()
        for metric, value in figures.items()
        if _ACCURACY.fullmatch(metric)
    }


def _lm_eval_samples(documents: list[Row]) -> Metrics:
    metrics: defaultdict[str, Trials] = defaultdict(Trials)
    for sample in documents:
        for metric in filter(_ACCURACY.fullmatch, sample):
            name = f"{metric},{sample.get('filter', 'none')}"
            task = f"{sample['doc_id']} {sample.get('doc_hash', '')[:8]}".strip()
            metrics[name].scores.append((task, sample[metric]))
    return dict(metrics)


def _promptfoo(documents: list[Row]) -> Metrics:
    [run] = documents
    results = run["results"]
    return _promptfoo_rows(results["results"] if isinstance(results, dict) else results)


def _promptfoo_rows(documents: list[Row]) -> Metrics:
    metrics: defaultdict[str, Trials] = defaultdict(Trials)
    for row in documents:
        provider = row["provider"].get("label") or row["provider"]["id"]
        trials = metrics[f"{provider} / prompt {row['promptIdx']}"]
        trials.scores.append((str(row["testIdx"]), row["success"]))
        trials.errors += row.get("failureReason") == 2
    return dict(metrics)


def _bfcl(documents: list[Row]) -> Metrics:
    """The first line has the totals. The lines after it are only the failures."""
    if any("total_count" in each for each in documents[1:]):
        raise NotImportable("joins several score files; give one")
    total = documents[0]["total_count"]
    return {"accuracy": Totals(documents[0]["correct_count"] / total, total)}


def _terminal_bench(documents: list[Row]) -> Metrics:
    [run] = documents
    resolved = [(str(each["task_id"]), each["is_resolved"]) for each in run["results"]]
    errors = sum(each is None for _, each in resolved)
    return {"accuracy": Trials([(task, each or False) for task, each in resolved], errors)}


def _harbor(documents: list[Row]) -> Metrics:
    [job] = documents
    done = job["stats"].get("n_completed_trials", job["stats"].get("n_trials"))
    if done < job["n_total_trials"]:
        raise NotImportable(f"has {done:,} of its {job['n_total_trials']:,} trials; finish the job")
    metrics: Metrics = {}
    for agent, stats in job["stats"]["evals"].items():
        rewards = {
            key: {trial: float(reward) for reward, trials in by_reward.items() for trial in trials}
            for key, by_reward in stats["reward_stats"].items()
        }
        raised = [trial for trials in stats.get("exception_stats", {}).values() for trial in trials]
        names = set(raised).union(*rewards.values())
        if len(job["stats"]["evals"]) == 1 and len(names) < done:
            raise NotImportable(f"names {len(names):,} of its {done:,} trials; give `completion`")
        # A trial is named by its task, cut to 32 characters, and a random ending.
        tasks = {trial: trial.rsplit("__", 1)[0] for trial in sorted(names)}
        even = len(set(Counter(tasks.values()).values())) == 1
        by_task = even and any(len(task) < 30 for task in tasks.values())
        for key, given in (rewards or {"reward": {}}).items():
            scores = [(task, given.get(trial, False)) for trial, task in tasks.items()]
            metrics[f"{agent} / {key}"] = Trials(scores, len(names) - len(given), by_task)
    return metrics


def _openai_evals(documents: list[Row]) -> Metrics:
    reports = [each["final_report"] for each in documents if "final_report" in each]
    if len(reports) != 1:
        raise NotImportable(f"has {len(reports)} final reports; give the log of one finished run")
    if "accuracy" not in reports[0]:
        return {}
    samples = {each["sample_id"] for each in documents if each.get("type") in ("match", "metrics")}
    return {"accuracy": Totals(reports[0]["accuracy"], len(samples) or None)}


HARNESSES = [
    Harness("tau2-bench", {"simulations"}, _tau2),
    Harness("tau2-bench", {"simulation_index"}, _tau2),
    Harness("SWE-bench", {"total_instances", "resolved_instances"}, _swe_bench),
    Harness("SWE-bench", {"resolved", "no_generation"}, _swe_bench_submission),
    Harness("Inspect", {"eval.task", "status"}, _inspect),
    Harness("lm-evaluation-harness", {"results", "versions"}, _lm_eval),
    Harness("lm-evaluation-harness", {"doc_id", "resps"}, _lm_eval_samples, one_object=False),
    Harness("promptfoo", {"results.results", "results.stats"}, _promptfoo),
    Harness("promptfoo", {"results", "stats.successes"}, _promptfoo),
    Harness("promptfoo", {"testIdx", "promptIdx"}, _promptfoo_rows, one_object=False),
    Harness("BFCL", {"correct_count", "total_count", "accuracy"}, _bfcl, one_object=False),
    Harness("Terminal-Bench", {"results", "n_resolved"}, _terminal_bench),
    Harness("Harbor", {"n_total_trials", "stats.evals"}, _harbor),
    Harness("OpenAI Evals", {"spec.eval_name"}, _openai_evals, one_object=False),
]
