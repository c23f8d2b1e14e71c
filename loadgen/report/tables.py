"""Stages and tasks as CSV. What was not measured is an empty cell, and no cell is a formula."""

from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import asdict

from loadgen.analysis.data.tables import lookup_by_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Counts
from loadgen.analysis.stats.latency import latencies_ms
from loadgen.analysis.summary import StageFigures, Summary
from loadgen.profile.models.stages import Stage
from loadgen.report.text import printable

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # also in their full-width forms
_ROWS_AT_ONCE = 10_000
_PERCENTILES = ("p50", "p90", "p95", "p99", "p999", "max")
_PLAIN = ("role", "purpose", "model", "start_s", "end_s", "offered_rate", "goodput", "concurrency")
_STAGE_COLUMNS = [
    "stage", *_PLAIN, *Counts.__struct_fields__, "success", "success_low", "success_high",
    *(f"{name}_ms" for name in _PERCENTILES), "deadline_ms", "ttft_p50_ms", "ttft_p95_ms",
    "input_tokens", "output_tokens", "faults", "simulated",
]  # fmt: skip


def stages_csv(summary: Summary) -> bytes:
    rows = [[*_stage_row(stage), summary.simulated] for stage in summary.stages]
    return _lines([_STAGE_COLUMNS, *(map(_cell, row) for row in rows)])


def _stage_row(stage: StageFigures) -> list[Any]:
    return [
        stage.name,
        *(getattr(stage, name) for name in _PLAIN),
        *asdict(stage.tasks).values(),
        *asdict(stage.success).values(),
        *(getattr(stage.latency_ms, name) for name in _PERCENTILES),
        stage.deadline_ms,
        stage.ttft_ms.p50,
        stage.ttft_ms.p95,
        stage.tokens.input,
        stage.tokens.output,
        "; ".join(stage.faults),
    ]


def tasks_csv(evidence: Evidence) -> bytes:
    """A row for each task, warm-up included, with its final outcome."""
    tasks, calls, stages = evidence.whole.tasks, evidence.whole.calls, evidence.run.stages
    attempts = calls["failed"].groupby(calls["task_code"], sort=False).agg(["size", "sum"])

    def counted(column: str) -> Any:
        """A count of attempts for each task. It is unknown, not 0, if no call has a task."""
        return lookup_by_task(attempts[column], tasks, 0) if calls["tied"].any() else np.nan

    def of_stage(text: Callable[[Stage], str]) -> "pd.Series[Any]":
        return tasks["stage"].map({stage.index: text(stage.spec) for stage in stages})

    columns = {
        "id": tasks["id"],
        "stage": of_stage(lambda spec: spec.name),
        "role": of_stage(lambda spec: spec.role),
        "name": tasks["name"],
        "outcome": tasks["outcome"],
        **{name: tasks[name].round(6) for name in ("scheduled_s", "started_s", "ended_s")},
        "latency_ms": latencies_ms(tasks).round(3),
        "turns": tasks["turns"],
        "attempts": counted("size"),
        "failed_attempts": counted("sum"),
        "reason": tasks["reason"],
        "detail": tasks["detail"],
    }
    table = pd.DataFrame(columns, index=tasks.index, copy=False)
    written = BytesIO()
    written.write(_lines([list(columns)]))
    for first in range(0, len(table), _ROWS_AT_ONCE):
        part = table.iloc[first : first + _ROWS_AT_ONCE]
        written.write(_lines(zip(*(_cells(part[name]) for name in columns), strict=True)))
    return written.getvalue()


def _cells(column: "pd.Series[Any]") -> list[str]:
    """A column's values as CSV cells.

    Written by hand because pandas' `to_csv` takes five times as long over a large run, most of it
    in formatting numbers.
    """
    values = np.asarray(column).tolist()
    if pd.api.types.is_numeric_dtype(column):
        return msgspec.json.encode(values).decode()[1:-1].replace("null", "").split(",")
    cells = {value: _cell(value) for value in set(values)}
    return [cells[value] for value in values]


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(round(value, 6) if isinstance(value, float) else value)
    if value.isalnum():  # as every task's id is, and there may be millions
        return value
    text = printable(value)
    text = f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    return ("\n".join(map(",".join, rows)) + "\n").encode()
