"""The benchmark claim: a number, or a results file with a row for each trial of each task."""

import re
from pathlib import Path
from typing import Any

from loadgen.analysis.metrics.ladder import pass_k
from loadgen.errors import BadInput
from loadgen.profile.files.tables import Table, read_table
from loadgen.profile.files.text import Warn, read_text
from loadgen.profile.load import Loaded
from loadgen.profile.models.files import TableKeys
from loadgen.records import Claim

MAX_BYTES = 512 * 2**20  # tau-bench keeps whole trajectories
_TASK = ("task_id", "task", "instance_id", "id")
_TRIAL = ("trial", "trial_id", "run", "attempt")
_RESULT = ("reward", "result", "success", "passed", "pass", "outcome", "score")
_WORDS = dict.fromkeys(("true", "pass", "passed", "success", "succeeded", "yes", "ok"), True)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "failure", "no", "error", "errored"), False)
_FULL_MARKS = 1 - 1e-6  # as tau-bench has it: partial credit is a failure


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


def claim_from(path: Path, name: str, warn: Warn, keys: TableKeys | None = None) -> Claim:
    """Work out a claim from a results file. Raises BadInput."""
    text = read_text(path, MAX_BYTES, warn, keys.encoding if keys else None)
    table = read_table(str(path), text, (*_TASK, *_TRIAL, *_RESULT), keys, warn)
    if not table.rows:
        raise BadInput(f"{path}: holds no results; each row needs a task and a result")
    task_at, trial_at, result_at = (table.column(*names) for names in (_TASK, _TRIAL, _RESULT))
    results: dict[str, list[bool]] = {}
    seen: set[tuple[str, str]] = set()
    for place, row in enumerate(table.rows):
        if task_at is None or row.get(task_at) in ("", None):
            raise table.error(place, "has no task; each row needs a task and a result")
        if result_at is None or result_at not in row:
            raise table.error(place, "has no result; each row needs a task and a result")
        task = str(row[task_at]).strip()
        trial = str(row.get(trial_at, place) if trial_at else place).strip()
        if (task, trial) in seen:
            raise table.error(place, f'trial "{trial}" of task "{task}" is repeated; keep one')
        seen.add((task, trial))
        results.setdefault(task, []).append(_succeeded(table, place, row[result_at]))
    if result_at and all(row[result_at] in ("", None) for row in table.rows):
        raise BadInput(f'{path}: "{result_at}" is empty in every row; fill in the results')
    by_k = pass_k((sum(trials), len(trials)) for trials in results.values())
    return Claim(name, by_k["1"], by_k, len(results), len(seen))


def _succeeded(table: Table, place: int, result: Any) -> bool:
    """Return whether a result is a success. An empty one is an error, and so a failure."""
    text = "" if result is None else str(result).strip().lower()
    if not text or text in _WORDS:
        return _WORDS.get(text, False)
    number = re.fullmatch(r"\+?(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(%?)", text)
    score = float(number[1].replace(",", ".")) / (100 if number[2] else 1) if number else 2
    if score > 1:
        raise table.error(
            place, f'"{text[:40]}" is no result; use 0 to 1, true, false, pass or fail'
        )
    return score >= _FULL_MARKS
