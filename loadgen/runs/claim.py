"""The benchmark claim: a number, a harness's results file, or a table of each task's trials."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loadgen.analysis import words
from loadgen.analysis.metrics.ladder import pass_k
from loadgen.errors import BadInput
from loadgen.importers.documents import json_objects
from loadgen.importers.draft import NotImportable, refusing
from loadgen.importers.harnesses import FULL_MARKS, Harness, Metrics, Totals, Trials, harness_of
from loadgen.profile.files.tables import Row, Table, read_table
from loadgen.profile.files.text import Warn, read_text
from loadgen.profile.load import Loaded
from loadgen.profile.models.objectives import Benchmark
from loadgen.records import Claim

MAX_BYTES = 512 * 2**20  # tau-bench keeps whole trajectories
_TASK = ("task_id", "task", "instance_id", "id", "index")
_TRIAL = ("trial", "trial_id", "run", "attempt")
_RESULT: tuple[str, ...] = ("reward", "result", "success", "passed", "pass", "outcome", "score")
_RESULT += ("resolved", "is_resolved", "correct", "is_correct")
_GROUP = ("model", "model_name", "agent", "provider", "scorer", "metric")
_WORDS = dict.fromkeys(("true", "pass", "passed", "success", "succeeded", "yes", "ok"), 1)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "failure", "no", "error", "errored"), 0)
_WORDS |= {"timed out": 0}


def read_claim(loaded: Loaded, warn: Warn) -> Claim | None:
    """Return the profile's benchmark claim, or None if it has none. Raises BadInput."""
    benchmark = loaded.profile.benchmark
    if benchmark is None:
        return None
    name = loaded.secrets.mask(benchmark.name)
    if benchmark.completion is not None:
        return Claim(name, benchmark.completion)
    try:
        path = Path(loaded.source.name).parent / str(benchmark.results)
        return claim_from(path, name, warn, benchmark)
    except BadInput as error:
        cause = loaded.secrets.mask(f"results: {error}")
        raise loaded.document.error(("benchmark", "results"), cause) from None


def claim_from(path: Path, name: str, warn: Warn, keys: Benchmark | None = None) -> Claim:
    """Work out a claim from a results file. Raises BadInput."""
    keys = keys or Benchmark.model_construct()
    if path.suffix == ".eval":
        raise BadInput(
            f"{path}: is a packed Inspect log; name the file that "
            f"`inspect log convert --to json --output-dir json {path.name}` writes"
        )
    text = read_text(path, MAX_BYTES, warn, keys.encoding)

    def note(warning: str) -> None:
        warn(f"{path}: {warning}")

    with refusing(path):
        scores = _from_harness(str(path), text, keys)
        if scores is None:
            wanted = [*_TASK, *_TRIAL, *_RESULT, *filter(None, [keys.metric])]
            scores = _from_table(read_table(str(path), text, wanted, keys, warn), keys, note)
        if scores.errors:
            note(f"{scores.errors:,} trial(s) ended in an error, and count as failures.")
        if isinstance(scores, Totals):
            return _claim_of_totals(name, scores, keys)
        return _claim_of_trials(name, scores, keys)


def _from_harness(name: str, text: str, keys: Benchmark) -> Trials | Totals | None:
    documents: list[Row] = []
    if not text.lstrip().startswith("[") or '"doc_id"' in text[:1000]:
        with suppress(BadInput):  # reading it as a table finds the same fault
            documents = json_objects(name, text)
    harness = harness_of(documents)
    return _chosen(_read(harness, documents), keys.metric) if harness else None


def _read(harness: Harness, documents: list[Row]) -> Metrics:
    if harness.one_object and len(documents) > 1:
        raise NotImportable(f"joins {len(documents):,} runs of {harness.name}; give one")
    if metrics := harness.read(documents):
        return metrics
    raise NotImportable(
        f"is from {harness.name}, and has no share of tasks that succeeded; "
        "give the score as `completion`"
    )


def _chosen(metrics: Metrics, asked: str | None) -> Trials | Totals:
    """The only metric, or the one that is named, in whole or by some of its parts."""
    names = list(metrics)
    if asked in metrics:
        names = [asked]
    elif asked:
        names = [name for name in names if _parts(asked) <= _parts(name)]
    if len(names) == 1:
        return metrics[names[0]]
    known = words.listed([f'"{name}"' for name in names or metrics], 20)
    if not names:
        raise NotImportable(f'has no score "{asked}"; set `metric` to one of: {known}')
    raise NotImportable(f"has {len(names):,} scores; set `metric` to one of: {known}")


def _parts(name: str) -> set[str]:
    return {part.strip() for part in re.split("[/,]", name)}


def _claim_of_totals(name: str, totals: Totals, keys: Benchmark) -> Claim:
    if keys.pass_score is not None:
        raise NotImportable("has no score for each trial; remove `pass_score`")
    if totals.tasks == 0:
        raise NotImportable("holds no results; run the benchmark first")
    if not 0 <= totals.rate <= 1:
        raise NotImportable(f"has a score of {totals.rate:g}, not 0 to 1; give it as `completion`")
    rate, tasks = float(totals.rate), None if totals.tasks is None else _count(totals.tasks)
    if tasks and _fails_unscored(_count(totals.unscored), tasks, keys):
        rate, tasks = rate * tasks / (tasks + totals.unscored), tasks + totals.unscored
    return Claim(name, rate, tasks=tasks)


def _count(number: Any) -> int:
    if not isinstance(number, int) or not 0 <= number < 10**12:
        raise ValueError(number)
    return number


def _claim_of_trials(name: str, trials: Trials, keys: Benchmark) -> Claim:
    unscored = sum(score is None for _, score in trials.scores)
    if unscored == len(trials.scores):
        raise NotImportable("holds no results; run the benchmark first")
    keeps_unscored = _fails_unscored(unscored, len(trials.scores) - unscored, keys)
    pass_score = trials.pass_score if keys.pass_score is None else keys.pass_score
    results: defaultdict[str, list[bool]] = defaultdict(list)
    for task, score in trials.scores:
        if score is not None or keeps_unscored:
            results[task].append(score is not None and _passes(task, score, pass_score))
    count = sum(map(len, results.values()))
    if not trials.by_task:
        return Claim(name, sum(map(sum, results.values())) / count, trials=count)
    by_k = pass_k((sum(each), len(each)) for each in results.values())
    return Claim(name, by_k["1"], by_k, len(results), count)


def _fails_unscored(unscored: int, scored: int, keys: Benchmark) -> bool:
    if unscored and not keys.unscored:
        raise NotImportable(
            f"{unscored:,} of its {unscored + scored:,} trials are missing or have no score; "
            "add `unscored: fail` to count them as failures, or `unscored: skip` to leave them out"
        )
    return keys.unscored == "fail"


def _passes(task: str, score: Any, pass_score: float | None) -> bool:
    number = _number(score)
    if number is None:
        raise NotImportable(f'"{str(score)[:40]}" of task "{task}" is no score; give `completion`')
    if pass_score is not None and not isinstance(score, bool):
        return number >= pass_score
    if number and not FULL_MARKS <= number <= 1:
        raise NotImportable(
            f'task "{task}" scored {number:g}, which is neither a pass nor a failure; '
            "add the lowest score that passes, like `pass_score: 1`"
        )
    return bool(number)


def _number(score: Any) -> float | None:
    """A score as a number, if it is one, a percentage, or a word such as "passed"."""
    text = str(score).strip().lower()
    if (word := text.partition(":")[0]) in _WORDS:  # HumanEval has "failed: " and the reason
        return _WORDS[word]
    found = re.fullmatch(r"([-+]?(?:\d*+[.,])?\d++(?:e[-+]?\d+)?)\s*(%?)", text)
    number = float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else math.nan
    return number if math.isfinite(number) else None


def _from_table(table: Table, keys: Benchmark, note: Warn) -> Trials:
    """The trials in a table. Unless `keys` say otherwise, partial credit and a blank both fail."""
    if not table.rows:
        raise NotImportable("holds no results; each row needs a task and a result")
    task_at, trial_at = table.column(*_TASK), table.column(*_TRIAL)
    for place, row in enumerate(table.rows):
        if task_at is None or row.get(task_at) in ("", None):
            raise table.error(place, "has no task; each row needs a task and a result")
    tasks = [str(row[str(task_at)]).strip() for row in table.rows]
    if task_at == "index" and all(re.fullmatch(r"[(\[].+, .+[)\]]", task) for task in tasks):
        raise NotImportable(
            f"its rows have labels like {tasks[0][:40]}, which do not say what the task is; "
            "call `reset_index()` before you save it"
        )
    result_at, table, tasks = _narrowed(table, tasks, keys.metric)
    scores: list[tuple[str, bool | None]] = []
    seen: set[tuple[str, str]] = set()
    partial = blank = 0
    for place, (task, row) in enumerate(zip(tasks, table.rows, strict=True)):
        if result_at is None or result_at not in row:
            raise table.error(
                place, "has no result; each row needs one, in a column that `metric` may name"
            )
        trial = str(row.get(trial_at, place) if trial_at else place).strip()
        if (task, trial) in seen:
            raise table.error(place, f'trial "{trial}" of task "{task}" is repeated; keep one')
        seen.add((task, trial))
        if row[result_at] is None or not str(row[result_at]).strip():
            blank += 1
            scores.append((task, None if keys.unscored else False))
            continue
        number = _number(row[result_at])
        if number is None or (keys.pass_score is None and not 0 <= number <= 1):
            raise table.error(
                place,
                f'"{str(row[result_at])[:40]}" is no result; use 0 to 1, true, false, pass or '
                "fail, or add the lowest score that passes as `pass_score`",
            )
        partial += 0 < number < FULL_MARKS
        least = FULL_MARKS if keys.pass_score is None else keys.pass_score
        scores.append((task, number >= least))
    if blank == len(scores):
        raise NotImportable(f'"{result_at}" is empty in every row; fill in the results')
    if partial and keys.pass_score is None:
        note(f"{partial:,} trial(s) with partial credit count as failures; see `pass_score`.")
    if blank and not keys.unscored:
        note(f"{blank:,} trial(s) with no result count as failures; see `unscored`.")
    return Trials(list(scores))


def _narrowed(
    table: Table, tasks: list[str], asked: str | None
) -> tuple[str | None, Table, list[str]]:
    """The column of results, and the rows and tasks of one model, where a table has several."""
    asked_parts = [part.strip() for part in asked.split(" / ")] if asked else []
    for column in filter(None, map(table.column, _GROUP)):
        groups = [str(row.get(column)) for row in table.rows]
        if chosen := next((part for part in asked_parts if part in groups), None):
            asked_parts.remove(chosen)
            kept = [place for place, group in enumerate(groups) if group == chosen]
            rows, lines = [table.rows[p] for p in kept], [table.lines[p] for p in kept]
            table, tasks = replace(table, rows=rows, lines=lines), [tasks[p] for p in kept]
        elif len(set(zip(tasks, groups, strict=True))) > len(set(tasks)):
            known = words.listed([f'"{group}"' for group in dict.fromkeys(groups)], 20)
            raise NotImportable(
                f'has results of one task for more than one "{column}"; '
                f'name one in `metric`, after any other name and " / ": {known}'
            )
    if not asked_parts:
        return _result_column(table), table, tasks
    if len(asked_parts) > 1 or not table.column(*asked_parts):
        known = words.listed(table.columns, 30)
        raise NotImportable(f'has no column "{asked}"; set `metric` to one of: {known}')
    return table.column(*asked_parts), table, tasks


def _result_column(table: Table) -> str | None:
    """The first column with a usual name, unless another says pass or fail and disagrees."""
    columns = list(dict.fromkeys(filter(None, map(table.column, _RESULT))))
    if len(columns) < 2:
        return next(iter(columns), None)
    first, *others = ([_number(row.get(column)) for row in table.rows] for column in columns)
    for column, numbers in zip(columns[1:], others, strict=True):
        passes = [(number or 0) >= FULL_MARKS for number in first]
        if set(numbers) <= {0, 1} and passes != numbers:
            raise NotImportable(
                f'"{columns[0]}" and "{column}" disagree on what passed; set `metric` to one'
            )
    return columns[0]
