"""How the agent held up under load: outcomes, latency, stages and tasks.

On the page this section also holds capacity, depth and cost.
"""

from typing import Any

from rich.console import Console

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.charts.depth import depth_chart
from loadgen.report.charts.load import load_charts
from loadgen.report.charts.percentiles import percentile_chart
from loadgen.report.charts.timeline import stage_numbers, timeline_chart
from loadgen.report.console import (
    Parts,
    heading,
    line,
    table,
)
from loadgen.report.facts import cost_facts
from loadgen.report.headline import is_closed
from loadgen.report.sections.capacity import capacity_sentences
from loadgen.report.sections.section import Link, Section


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    numbers = stage_numbers(evidence.run.stages)
    return {
        "stages": [(number, summary.stages[index]) for index, number in numbers.items()],
        "capacity_sentences": capacity_sentences,
        "closed": is_closed(summary),
        "cost_facts": list(cost_facts(evidence, summary)),
        "load_charts": load_charts(evidence, summary),
        "percentile_chart": percentile_chart(evidence, summary),
        "depth_chart": depth_chart(summary.depth),
        "timeline_chart": timeline_chart(evidence),
    }


def _latency(console: Console, summary: Summary) -> Parts:
    kinds = {"task": summary.latency_ms, "turn": summary.turn_ms, "first token": summary.ttft_ms}
    if summary.first_answer_ms != summary.ttft_ms:
        kinds["first answer"] = summary.first_answer_ms
    kinds["time to error"] = summary.error_ms
    names = ("p50", "p90", "p95", "p99", "p999", "max")
    rows = [
        [kind]
        + [
            words.latency(getattr(figures, name), summary.deadline_ms if kind == "task" else None)
            for name in names
        ]
        for kind, figures in kinds.items()
        if figures.count
    ]
    if rows:
        note = " (closed model: a slow target is sent less)" if is_closed(summary) else ""
        yield heading(f"Latency{note}")
        yield table(["", "p50", "p90", "p95", "p99", "p99.9", "max"], rows)
    if summary.tokens.input is not None or summary.tokens.output is not None:
        counts = [f"{n:,} {name}" for name, n in summary.tokens.totals.items()]
        yield line(f"Tokens: {', '.join(counts)}.")


def _stages(console: Console, summary: Summary) -> Parts:
    stages = [stage for stage in summary.stages if stage.purpose != "settle"]
    if len(stages) > 1:
        yield heading("Stages")
        rows = [
            (
                stage.name,
                stage.role,
                words.number(stage.offered_rate),
                words.number(stage.concurrency),
                f"{stage.tasks.scheduled:,}",
                words.percent(stage.success.rate),
                words.latency(stage.latency_ms.p95, stage.deadline_ms),
            )
            for stage in stages
        ]
        yield table(["", "role", "tasks/s", "at once", "tasks", "success", "p95"], rows, left=2)
    if len(summary.by_task) > 1:
        yield heading("Tasks")
        yield table(
            ["", "tasks", "success", "95% interval", "p95"],
            (
                (
                    name,
                    f"{each.tasks.scheduled:,}",
                    words.percent(each.success.rate),
                    words.interval(each.success),
                    words.latency(each.latency_ms.p95, each.deadline_ms),
                )
                for name, each in summary.by_task.items()
            ),
        )


SECTION = Section(
    template="sections/reliability.html",
    page_values=_page_values,
    link=Link("reliability", "Reliability"),
    terminal=(_latency,),
    terminal_detail=(_stages,),
)
