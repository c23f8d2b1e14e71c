"""Stages and tasks as CSV. What was not measured is an empty cell, and no cell is a formula."""

from typing import Any

import pandas as pd
from msgspec.structs import asdict

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.figures import Counts
from loadgen.analysis.latency import latencies_ms
from loadgen.analysis.summary import StageFigures, Summary
from loadgen.report.text import printable

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # also in their full-width forms
_PERCENTILES = ("p50", "p90", "p95", "p99", "p999", "max")
_PLAIN = ("role", "purpose", "model", "start_s", "end_s", "offered_rate", "goodput", "concurrency")
_STAGE_COLUMNS = [
    "stage", *_PLAIN, *Counts.__struct_fields__, "success", "success_low", "success_high",
    *(f"{name}_ms" for name in _PERCENTILES), "deadline_ms", "ttft_p50_ms", "ttft_p95_ms",
    "input_tokens", "output_tokens", "faults", "simulated",
]  # fmt: skip


def stages_csv(summary: Summary) -> bytes:
    rows = [[*_stage_row(stage), summary.simulated] for stage in summary.stages]
    return _encoded(pd.DataFrame(rows, columns=_STAGE_COLUMNS, dtype=object).map(_rounded))


def _stage_row(stage: StageFigures) -> list[Any]:
    return [
        _text(stage.name),
        *(getattr(stage, name) for name in _PLAIN),
        *asdict(stage.tasks).values(),
        *asdict(stage.success).values(),
        *(getattr(stage.latency_ms, name) for name in _PERCENTILES),
        stage.deadline_ms,
        stage.ttft_ms.p50,
        stage.ttft_ms.p95,
        stage.tokens.input,
        stage.tokens.output,
        _text("; ".join(stage.faults)),
    ]


def tasks_csv(evidence: Evidence) -> bytes:
    """A row for each task, warm-up included, with its final outcome."""
    tasks, calls, stages = evidence.whole.tasks, evidence.whole.calls, evidence.run.stages
    attempts = calls.groupby("task")["failed"].agg(["size", "sum"])

    def counted(column: str) -> "pd.Series[Any]":
        """With no call tied to any task, none is known to have made none."""
        counts = tasks["id"].map(attempts[column]).astype("Int64")
        return counts.fillna(0) if len(attempts) else counts

    table = {
        "id": _texts(tasks["id"]),
        "stage": tasks["stage"].map({stage.index: _text(stage.spec.name) for stage in stages}),
        "role": tasks["stage"].map({stage.index: stage.spec.role for stage in stages}),
        "name": _texts(tasks["name"]),
        "outcome": tasks["outcome"],
        **{name: tasks[name].round(6) for name in ("scheduled_s", "started_s", "ended_s")},
        "latency_ms": latencies_ms(tasks).round(3),
        "turns": tasks["turns"].map(len),
        "attempts": counted("size"),
        "failed_attempts": counted("sum"),
        "reason": _texts(tasks["reason"]),
        "detail": _texts(tasks["detail"]),
    }
    return _encoded(pd.DataFrame(table, index=tasks.index))


def _text(text: str) -> str:
    if text.isalnum():  # as every task's id is, and there may be millions
        return text
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _texts(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return column.map({text: _text(text) for text in column.dropna().unique()})


def _rounded(value: Any) -> str:
    return "" if value is None else str(round(value, 6) if isinstance(value, float) else value)


def _encoded(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False, lineterminator="\n").encode()
