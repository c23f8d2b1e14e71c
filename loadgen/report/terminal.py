"""The report in a terminal or a CI log: the verdict first, and nothing wider than 80 columns."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict
from rich.console import Console, RenderableType
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.metrics.figures import Counts
from loadgen.analysis.summary import Summary
from loadgen.report import horizon
from loadgen.report.console import SHOWN, STYLES, Cell, bullets, glyph, heading, line, table, tick
from loadgen.report.headline import RUNGS, failures_cover, is_closed, is_faulted
from loadgen.report.text import printable

_BAR = 28
_Parts = Iterator[RenderableType]


def print_summary(console: Console, summary: Summary, brief: bool = False) -> None:
    """`brief` leaves out the detail that a first look does not need."""
    sections = [_verdict, _objectives, _ladder, _latency, _stages, horizon.in_terminal]
    sections += [_capacity, _cost, _dependencies, _storms, _failure_modes, _failures, _caveats]
    for section in sections:
        if not (brief and section in (_stages, horizon.in_terminal, _cost, _caveats)):
            for part in section(console, summary):
                console.print(part)


def _verdict(console: Console, summary: Summary) -> _Parts:
    word = "NO VERDICT" if summary.verdict == "none" else summary.verdict.upper()
    if summary.verdict == "none" and summary.exit_code:
        word += ", and the run is " + ("a failure" if summary.exit_code == 1 else "INCONCLUSIVE")
    yield Text.assemble(
        "\n",
        (f" {word} ", f"bold reverse {STYLES[summary.verdict]}"),
        (f" {printable(summary.name)}", "bold"),
        (" (simulated, not a real system)" * summary.simulated, "dim"),
    )
    yield bullets(summary.reasons)


def _objectives(console: Console, summary: Summary) -> _Parts:
    if summary.objectives:
        yield heading("Objectives (with 95% intervals)")
        rows = [
            (tick(console, j.result), j.subject, j.stage or "", j.wanted, j.measured)
            for j in summary.objectives
        ]
        yield table([""] * 5, rows, left=5)


def _outcomes(counts: Counts) -> str:
    named = {name.replace("_", " "): n for name, n in asdict(counts).items() if name != "scheduled"}
    return ", ".join(f"{count:,} {name}" for name, count in named.items() if count)


def _ladder(console: Console, summary: Summary) -> _Parts:
    if not summary.ladder:
        return
    yield heading("Success rate")
    rows: list[list[Cell]] = []
    for rung in summary.ladder:
        filled = int(rung.rate * _BAR)
        bar = Text(glyph(console, "█", "#") * filled, "cyan" if rung.tasks else "dim")
        bar.append(glyph(console, "░", ".") * (_BAR - filled), "dim")
        spread = f"{words.percent(rung.low)} to {words.percent(rung.high)}"
        name = RUNGS[rung.rung]
        rows.append([name, bar, words.percent(rung.rate), spread if rung.tasks else "claimed"])
        lost = sorted((rung.drop or {}).items(), key=lambda item: -item[1])
        parts = [f"{n.replace('_', ' ')} {words.points(v)}" for n, v in lost[:2] if v >= 0.0005]
        if parts:
            rows.append(["", Text(", ".join(parts), "dim"), "", ""])
    yield table([""] * 4, rows, left=2)
    if summary.tasks.scheduled:
        tasks = words.counted(summary.tasks.scheduled, "task")
        where = "the load stages" + ", faults included" * is_faulted(summary)
        yield line(f"{tasks} in {where}: {_outcomes(summary.tasks)}.")


def _latency(console: Console, summary: Summary) -> _Parts:
    kinds = {"task": summary.latency_ms, "turn": summary.turn_ms, "first token": summary.ttft_ms}
    if summary.first_answer_ms != summary.ttft_ms:
        kinds["first answer text"] = summary.first_answer_ms
    kinds["errored task"] = summary.error_ms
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
        closed = is_closed(summary)
        yield heading("Latency" + " (closed model: a slow target is sent less)" * closed)
        yield table(["", "p50", "p90", "p95", "p99", "p99.9", "max"], rows)
    if summary.tokens.input is not None or summary.tokens.output is not None:
        counts = [f"{n:,} {name}" for name, n in asdict(summary.tokens).items() if n is not None]
        yield line(f"Tokens: {', '.join(counts)}.")


def _stages(console: Console, summary: Summary) -> _Parts:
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


def _capacity(console: Console, summary: Summary) -> _Parts:
    capacity = summary.capacity
    if capacity is None:
        return
    yield heading("Capacity")
    if capacity.rate is None:
        yield line("No load that was tested met the SLO.")
    else:
        yield line(
            f"{'At least ' * (capacity.failed is None)}{words.number(capacity.rate)} tasks a "
            f"second, or {words.number(capacity.concurrency)} at once: "
            f"{words.number(capacity.headroom)}x production."
        )
    if capacity.failed is not None:
        passed = (
            f"Passed at {words.number(capacity.passed)}, failed" if capacity.passed else "Failed"
        )
        yield line(f"{passed} at {words.number(capacity.failed)} {capacity.unit}.")
    if capacity.gave_way:
        yield line(f"First to give way: {capacity.gave_way}.")


def _cost(console: Console, summary: Summary) -> _Parts:
    cost, sentences = summary.cost, []
    if cost.spent is not None:
        sentences.append(f"The run spent {words.number(cost.spent)} {cost.currency}.")
    if cost.per_completed_task.rate is not None:
        sentences.append(
            f"A completed task costs {words.number(cost.per_completed_task.rate)} {cost.currency}, "
            f"and {words.percent(cost.retry_share)} of the spend went on retries."
        )
    if (failures := cost.failures_per_day).rate is not None:
        sentences.append(
            f"At {cost.tasks_per_day:,} tasks a day, about {failures.rate:,.0f} would fail "
            f"({failures.low:,.0f} to {failures.high:,.0f})."
        )
    if sentences:
        yield heading("Cost")
        yield from map(line, sentences)


def _dependencies(console: Console, summary: Summary) -> _Parts:
    if not summary.dependencies:
        return
    yield heading("Dependencies")
    yield table(
        ["", "calls", "attempts", "amplification", "failed calls", "no task"],
        (
            (
                name,
                f"{each.calls:,}",
                f"{each.attempts:,}",
                f"{each.amplification:.2f}",
                f"{each.failed_calls:,}",
                words.percent(each.unattributed),
            )
            for name, each in summary.dependencies.items()
        ),
    )
    tools = summary.tool_failures
    if tools.attempts.rate is not None:
        yield line(
            f"Under load {words.percent(tools.attempts.rate)} of tool attempts failed, and "
            f"{words.percent(tools.calls.rate)} of tool calls after retries."
        )
    if summary.duplicate_writes is not None:
        yield line(
            f"Duplicate writes: {summary.duplicate_writes:,}. Leaks: {summary.leaks or 0:,}."
        )


def _storms(console: Console, summary: Summary) -> _Parts:
    kinds = {True: "self-sustaining", False: "ended by itself", None: "not seen to end"}
    advice = [text for storm in summary.storms for text in storm.advice[:2]]
    advice += [text for habits in summary.retries.values() for text in habits.advice]
    if summary.storms or summary.recoveries or advice or summary.loops:
        yield heading("Retry storms and recovery")
    for storm in summary.storms[:SHOWN]:
        yield line(
            f"Storm on {storm.dependency} from {words.duration(storm.start_s)} to "
            f"{words.duration(storm.end_s)}: {kinds[storm.self_sustaining]}, up to "
            f"{storm.peak_amplification:.1f} attempts a call.",
            "red",
        )
    if not summary.storms and (summary.recoveries or advice):
        yield line("No storm.")
    for recovery in summary.recoveries[:SHOWN]:
        yield line(f"After {recovery.trigger}: {recovery.finding}.")
    for loop in summary.loops[:1]:
        called = loop.tool or loop.dependency
        yield line(f"Longest loop: task {loop.task} called {called} {loop.repeats} times.")
    if advice:
        yield bullets(list(dict.fromkeys(advice)))


def _failure_modes(console: Console, summary: Summary) -> _Parts:
    if not summary.failure_modes:
        return
    yield heading("What each fault did to the tasks that it hit")
    columns = ("tasks", "recovered", "failed_cleanly", "silently_wrong", "timed_out", "looped")
    yield table(
        ["", "hit", "recovered", "errored", "wrong", "timed out", "looped"],
        (
            [mode.fault] + [words.number(getattr(mode, column)) for column in columns]
            for mode in summary.failure_modes
        ),
    )


def _failures(console: Console, summary: Summary) -> _Parts:
    if not summary.failures:
        return
    yield heading(f"Commonest failures ({failures_cover(summary)})")
    rows: list[list[Cell]] = []
    for failure in summary.failures[:SHOWN]:
        text = Text(printable(f"{failure.outcome.replace('_', ' ')}: {failure.reason}"))
        detail = (failure.detail or "").removeprefix(failure.reason).removeprefix(": ")
        detail = detail and f": {detail}"
        text.append("\n" + printable(f"{failure.example} in {failure.stage}{detail}"), "dim")
        rows.append([f"{failure.count:,}", text])
    yield table(["", ""], rows, left=2)


def _caveats(console: Console, summary: Summary) -> _Parts:
    if summary.warnings:
        yield heading("Warnings")
        yield bullets(summary.warnings, most=10)
    if summary.not_tested:
        yield heading("Not tested")
        yield bullets(summary.not_tested, most=10)


def print_side_by_side(console: Console, summaries: Sequence[Summary]) -> None:
    """The demo's closing table."""

    def column(summary: Summary) -> dict[str, Cell]:
        rungs: dict[str, Cell] = {RUNGS[r.rung]: words.percent(r.rate) for r in summary.ladder}
        sustained = sum(bool(storm.self_sustaining) for storm in summary.storms)
        return rungs | {
            "p95": words.latency(summary.latency_ms.p95, summary.deadline_ms),
            "duplicate writes": words.number(summary.duplicate_writes),
            "self-sustaining storms": str(sustained),
            "verdict": Text(summary.verdict.upper(), f"bold {STYLES[summary.verdict]}"),
        }

    columns = [column(summary) for summary in summaries]
    rows = ([name, *(each.get(name, words.NOTHING) for each in columns)] for name in columns[0])
    console.print(heading("Side by side (simulated)"))
    console.print(table(["", *(summary.name for summary in summaries)], rows))
