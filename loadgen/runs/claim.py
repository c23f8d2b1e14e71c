"""The benchmark claim: a number, or a results file with a row for each trial of each task."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadgen.analysis.ladder import pass_k
from loadgen.errors import BadInput
from loadgen.profile.load import Loaded, read_text
from loadgen.records import Claim

MAX_BYTES = 512 * 2**20  # tau-bench keeps whole trajectories
_COLUMNS = {
    "task": ("taskid", "task", "instanceid", "id"),
    "trial": ("trial", "trialid", "run", "attempt"),
    "result": ("reward", "result", "success", "passed", "pass", "outcome", "score"),
}
_WORDS = dict.fromkeys(("true", "pass", "passed", "success", "succeeded", "yes", "ok"), True)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "failure", "no", "error", "errored"), False)
_FULL_MARKS = 1 - 1e-6  # as tau-bench has it: partial credit is a failure
_Rows = Iterator[tuple[str, dict[str, Any]]]  # each with its place, for errors


def read_claim(loaded: Loaded) -> Claim | None:
    benchmark = loaded.profile.benchmark
    if benchmark is None:
        return None
    name = loaded.secrets.mask(benchmark.name)
    if benchmark.completion is not None:
        return Claim(name, benchmark.completion)
    try:
        return claim_from(Path(loaded.source.name).parent / str(benchmark.results), name)
    except BadInput as error:
        cause = loaded.secrets.mask(f"results: {error}")
        raise loaded.document.error(("benchmark", "results"), cause) from None


def claim_from(path: Path, name: str) -> Claim:
    text = read_text(path, MAX_BYTES)
    rows = _json_rows(path, text) if text.lstrip()[:1] in ("[", "{") else _csv_rows(path, text)
    results: dict[str, list[bool]] = {}
    seen: set[tuple[str, str]] = set()
    for place, row in rows:
        fields = _fields(row)
        for needed in ("task", "result"):
            if needed not in fields or fields["task"] in ("", None):
                raise BadInput(f"{place}: has no {needed}; each row needs a task and a result")
        task, trial = str(fields["task"]).strip(), str(fields.get("trial", len(seen))).strip()
        if (task, trial) in seen:
            raise BadInput(f'{place}: trial "{trial}" of task "{task}" is repeated; keep one')
        seen.add((task, trial))
        results.setdefault(task, []).append(_succeeded(place, fields["result"]))
    if not results:
        raise BadInput(f"{path}: holds no results; each row needs a task and a result")
    by_k = pass_k((sum(trials), len(trials)) for trials in results.values())
    return Claim(name, by_k["1"], by_k, len(results), len(seen))


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    folded = {re.sub(r"[\W_]", "", name).lower(): value for name, value in row.items()}
    return {
        field: next(folded[name] for name in names if name in folded)
        for field, names in _COLUMNS.items()
        if any(name in folded for name in names)
    }


def _succeeded(place: str, result: Any) -> bool:
    """A trial with no result errored, and is a failure."""
    text = "" if result is None else str(result).strip().lower()
    if not text or text in _WORDS:
        return _WORDS.get(text, False)
    number = re.fullmatch(r"\+?(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(%?)", text)
    score = float(number[1].replace(",", ".")) / (100 if number[2] else 1) if number else 2
    if score > 1:
        raise BadInput(
            f'{place}: "{text[:40]}" is no result; use 0 to 1, true, false, pass or fail'
        )
    return score >= _FULL_MARKS


def _json_rows(path: Path, text: str) -> _Rows:
    """One array, or one object after another."""
    decoder, blank, position, line = json.JSONDecoder(), re.compile(r"\s*"), 0, 1
    while (start := blank.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            place = f"{path}:{getattr(error, 'lineno', line)}"
            raise BadInput(f"{place}: is not JSON ({getattr(error, 'msg', 'too deep')})") from None
        for number, row in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"{path}: item {number}" if isinstance(value, list) else f"{path}:{line}"
            yield place, row if isinstance(row, dict) else {}
        line += text.count("\n", start, position)


def _csv_rows(path: Path, text: str) -> _Rows:
    """The header is the first line that names a task and a result, under any usual delimiter."""
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            named = (
                row for row in reader if {"task", "result"} <= _fields(dict.fromkeys(row)).keys()
            )
            if header := next(named, None):
                break
        else:
            raise BadInput(f"{path}: has no header; start it with a line like task,trial,result")
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise BadInput(f"{path}:{reader.line_num}: has more cells than the header")
            if any(cell.strip() for cell in row):
                yield f"{path}:{reader.line_num}", dict(zip(header, row, strict=False))
    except csv.Error as error:
        raise BadInput(f"{path}: is not CSV ({error})") from None
