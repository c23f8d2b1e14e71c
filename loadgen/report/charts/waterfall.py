"""Draws one task as a waterfall: its turns, and each attempt at a call that it caused."""

from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import share_a_task
from loadgen.analysis.data.turns import turns_of
from loadgen.analysis.evidence import Evidence
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import INK, MUTED, RED, SKY, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEFT, _RIGHT, _ROW = 180, 330, 19
_MOST_ROWS = 20
_THINNEST = 0.004  # of the axis, so that an instant refusal can still be seen


class WaterfallRow(NamedTuple):
    name: str
    from_s: float
    to_s: float
    note: str
    failed: bool
    notable: bool
    turn: bool = False


def waterfall_chart(evidence: Evidence, task_id: str) -> Chart | None:
    tasks, calls = evidence.whole.tasks, evidence.whole.calls
    found = tasks[tasks["id"] == task_id][:1]
    own = calls[share_a_task(calls, found)]
    task: Any = next(found.itertuples(), None)
    if task is None or (own.empty and task.turns < 2):
        return None
    turns = map(_turn, turns_of(found, evidence.run.turns).itertuples())
    rows = sorted([*turns, *map(_attempt, own.itertuples())], key=lambda row: row.from_s)
    shown = _chosen(rows)
    length_s = max(task.ended_s, *(row.to_s for row in shown)) - task.scheduled_s
    with canvas.drawing(canvas.WIDE, _ROW * len(shown) + 30) as figure:
        axes = canvas.panel(figure, _LEFT, 4, _RIGHT, _ROW * len(shown))
        axes.set(xlim=(0, 1.02 * max(length_s, 0.001)), ylim=(len(shown), 0), yticks=[])
        canvas.ticks(axes.xaxis, canvas.seconds)
        axes.grid(axis="x")
        for place, row in enumerate(shown):
            _draw(axes, place, row, task.scheduled_s)
        axes.axvline(task.ended_s - task.scheduled_s, color=INK, linestyle=":", linewidth=1.2)
        stage = evidence.run.stages[task.stage].spec.name
        caption = f"Why it failed: {_why(task.reason or task.outcome, task.detail)}"
        if len(shown) < len(rows):
            caption = f"{len(shown)} of its {len(rows):,} turns and attempts are shown. {caption}"
        label = f"Task {task_id}: {words.counted(len(own), 'attempt')} over "
        label += f"{words.duration(length_s)}, of which {own['failed'].sum():,} failed."
        return Chart(
            f'{task.outcome.replace("_", " ").capitalize()}: {task.name} in "{stage}" ({task_id})',
            caption,
            canvas.svg(figure, label),
            wide=True,
        )


def _why(reason: str, detail: str | None) -> str:
    if not detail:
        return reason
    return detail if reason in detail else f"{reason} ({detail})"


def _turn(turn: Any) -> WaterfallRow:
    to_s, failed = turn.at_s + turn.ms / 1000, not turn.passed
    note = "failed" if failed else "passed"
    return WaterfallRow(
        f"turn {turn.place + 1}", turn.at_s, to_s, note, failed, notable=failed, turn=True
    )


def _attempt(call: Any) -> WaterfallRow:
    parts = []
    if call.committed:
        parts.append("write committed")  # first, as a long note is cut
    if call.fault and call.fault != "status":
        parts.append(f"injected {call.fault}")
    reply = call.error or ("ok" if pd.isna(call.status) else f"HTTP {call.status:.0f}")
    parts.append(f"injected {reply}" if call.fault == "status" else reply)
    name = canvas.short(call.dependency + (f".{call.tool}" if call.tool else ""), 22)
    if call.attempt > 1:
        name += f" #{call.attempt}"
    notable = bool(call.failed or call.fault or call.committed or call.attempt > 1)
    return WaterfallRow(name, call.started_s, call.ended_s, ", ".join(parts), call.failed, notable)


def _chosen(rows: list[WaterfallRow]) -> list[WaterfallRow]:
    """The rows that fit in the chart.

    The first and last are kept, then what failed, was retried or wrote, then the latest.
    """
    last = len(rows) - 1
    ranked = sorted(
        range(len(rows)), key=lambda n: (n not in (0, last), not rows[n].notable, last - n)
    )
    return [rows[place] for place in sorted(ranked[:_MOST_ROWS])]


def _draw(axes: "Axes", place: int, row: WaterfallRow, zero_s: float) -> None:
    width_s = max(row.to_s - row.from_s, _THINNEST * axes.get_xlim()[1])
    colour = RED if row.failed else MUTED if row.turn else SKY
    thickness = 0.16 if row.turn else 0.62
    bar = (place + 0.5 - thickness / 2, thickness)
    axes.broken_barh([(row.from_s - zero_s, width_s)], bar, facecolor=colour, linewidth=0, zorder=2)
    beside, y = axes.get_yaxis_transform(), place + 0.72
    indent = 2 if row.turn else 12
    left = (indent - _LEFT) / (canvas.WIDE - _LEFT - _RIGHT)
    axes.text(left, y, row.name, transform=beside, weight="bold" if row.turn else "normal")
    note = canvas.short(f"{words.duration(row.to_s - row.from_s)}, {row.note}", 44)
    axes.text(1.03, y, note, transform=beside, color=RED if row.failed else MUTED)
