"""Where the time went, and how fast tokens came."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import asdict
from rich.console import Console

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.delay import DelayBySource
from loadgen.analysis.metrics.figures import Figures
from loadgen.analysis.summary import Summary
from loadgen.analysis.timing.breakdown import load_steps
from loadgen.analysis.timing.parts import OUTSIDE, TimePart, known_parts
from loadgen.analysis.timing.split import TimeSplit
from loadgen.analysis.timing.token_rates import MINUTE_S
from loadgen.report.charts.time_split import time_charts
from loadgen.report.console import Parts, heading, line, table
from loadgen.report.headline import KeyFigure
from loadgen.report.sections.section import Link, Section

TITLE = "Where the time went"
_MOST_PARTS, _MOST_COLUMNS, _MOST_ROWS = 15, 7, 50
_NOTABLE_LAG = 0.02  # of a task's time


class TimeTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]  # the last is the total, if the table has one


def time_table(summary: Summary) -> TimeTable | None:
    """A row for each part: its mean and share, and its mean in the slowest tasks and the rest."""
    split, breakdown = summary.time_ms, summary.time_breakdown
    parts = _shown_parts([split], _MOST_PARTS)
    if not parts or not split.total:
        return None
    header, columns = ["", "Mean", "Share"], [split]
    outside_ms = [breakdown.generator_ms]
    if breakdown.slowest and breakdown.rest:
        header += ["Slowest 5%", "The rest"]
        columns += [breakdown.slowest, breakdown.rest]
        outside_ms += [breakdown.slowest_generator_ms, breakdown.rest_generator_ms]
    by_row = {_capital(part.label): [_ms_of(each, part) for each in columns] for part in parts}
    if split.waiting is None or len(parts) < len(_shown_parts([split], None)):
        by_row["Not seen" if split.waiting is None else "Other calls"] = [
            max((each.total or 0) - sum(_ms_of(each, part) or 0 for part in parts), 0)
            for each in columns
        ]
    totals_ms = [each.total or 0 for each in columns]
    if _leaves_much_out(summary):
        by_row[_capital(OUTSIDE.label)] = outside_ms
        totals_ms = [total + (ms or 0) for total, ms in zip(totals_ms, outside_ms, strict=True)]
    by_row["Total"] = list(totals_ms)
    rows = []
    for label, (mean_ms, *others_ms) in by_row.items():
        share = words.percent(round((mean_ms or 0) / totals_ms[0], 3))
        rows.append([label, words.latency(mean_ms), share, *map(words.latency, others_ms)])
    return TimeTable(header, rows)


def _leaves_much_out(summary: Summary) -> bool:
    return (summary.time_breakdown.generator_ms or 0) > _NOTABLE_LAG * (summary.time_ms.total or 0)


def time_sentences(summary: Summary) -> list[str]:
    """What grows first, what is left out, and what cannot be seen."""
    breakdown, sentences = summary.time_breakdown, []
    if breakdown.grows_first:
        sentences.append(breakdown.grows_first.sentence)
    if _leaves_much_out(summary):
        sentences.append(
            f"Latency includes {words.latency(breakdown.generator_ms)} a task of late starts, "
            "loadgen's own work, any code in a locustfile, and any handshake with an MCP server. "
            "Charts and times by stage or task leave that out."
        )
    return sentences + breakdown.unseen + _delay_sentences(summary)


def _delay_sentences(summary: Summary) -> list[str]:
    """The delay that loadgen added under load, if any of it was measured."""
    delay = summary.loadgen_delay_ms
    amounts = [
        f"{_delay_words(each)} to the mean {name}"
        for name, each in (("latency", delay.latency), ("TTFT", delay.ttft))
        if each != DelayBySource()
    ]
    if not amounts:
        return []
    return [f"loadgen itself added {', and '.join(amounts)}."]


def _delay_words(delay: DelayBySource) -> str:
    """Such as "about 12 ms (generator 2 ms, gateway 10 ms)"."""
    known = {name: round(ms) for name, ms in asdict(delay).items() if ms is not None}
    total_ms = sum(known.values())
    amount = f"about {total_ms:,} ms" if total_ms else "under 1 ms"
    if len(known) == 1:
        return f"{amount} ({next(iter(known))})"
    parts = ", ".join(f"{name} {ms:,} ms" for name, ms in known.items())
    return f"{amount} ({parts})" if total_ms else amount


def token_facts(summary: Summary) -> Iterator[KeyFigure]:
    """The figures of tokens against time that were measured."""
    token_ms, tokens = summary.token_ms, summary.tokens
    if token_ms.count:
        tail = f"p95 {words.latency(token_ms.p95)}, p99 {words.latency(token_ms.p99)}"
        notes = [tail, words.counted(token_ms.count, "sample")]
        yield KeyFigure("Time per output token", f"p50 {words.latency(token_ms.p50)}", notes)
    partial = ["Only those that were reported"] if summary.cost.estimated_attempts else []
    if tokens.output_per_s is not None:
        yield KeyFigure("Output tokens a second", words.number(tokens.output_per_s), partial)
    if tokens.peak_per_minute is not None:
        notes = ["Input and output", *partial]
        if (tokens.peak_window_s or MINUTE_S) < MINUTE_S:
            notes.append(f"Scaled up from {words.duration(tokens.peak_window_s)}")
        yield KeyFigure("Peak tokens a minute", f"{tokens.peak_per_minute:,}", notes)


def token_sentences(summary: Summary) -> list[str]:
    sentences = []
    for fact in token_facts(summary):
        notes = f" ({'; '.join(fact.notes).lower()})" if fact.notes else ""
        sentences.append(f"{fact.name}: {fact.value}{notes}.")
    return sentences


def _shown_parts(splits: list[TimeSplit], most: int | None) -> list[TimePart]:
    """The largest parts that took any time, in their usual order."""
    sizes: dict[TimePart, float] = {}
    for split in splits:
        for part, mean_ms in known_parts(split).items():
            sizes[part] = max(sizes.get(part, 0), mean_ms)
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:most]
    shown = [part for part in sizes if sizes[part] and part in largest]
    return sorted(shown, key=lambda part: part.dependency is not None)


def _ms_of(split: TimeSplit, part: TimePart) -> float | None:
    return known_parts(split).get(part, None if split.waiting is None else 0.0)


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _table_by(title: str, named: list[tuple[str, Figures]]) -> TimeTable | None:
    """A row for each stage or task name, and a column for each part."""
    named = [(name, each) for name, each in named if each.time_ms.total is not None][:_MOST_ROWS]
    parts = _shown_parts([each.time_ms for _, each in named], _MOST_COLUMNS)
    streams = any(each.token_ms.count for _, each in named)
    if len(named) < 2 or not (parts or streams):
        return None
    header = [title, "Total", *(_capital(part.label) for part in parts)]
    if streams:
        header.append("p95 per output token")
    rows = []
    for name, each in named:
        values_ms = [each.time_ms.total, *(_ms_of(each.time_ms, part) for part in parts)]
        if streams:
            values_ms.append(each.token_ms.p95)
        rows.append([name, *map(words.latency, values_ms)])
    return TimeTable(header, rows)


def _page_values(evidence: Evidence, summary: Summary) -> dict[str, Any]:
    stages: list[tuple[str, Figures]] = [
        (stage.name, stage) for stage in summary.stages if stage.purpose != "settle"
    ]
    tables = [_table_by("Stage", stages), _table_by("Task", list(summary.by_task.items()))]
    return {
        "title": TITLE,
        "table": time_table(summary),
        "sentences": time_sentences(summary),
        "charts": time_charts(load_steps(evidence), summary.time_breakdown),
        "tables_by": [each for each in tables if each],
        "token_facts": list(token_facts(summary)),
    }


def _time(console: Console, summary: Summary) -> Parts:
    yield heading(TITLE)
    if found := time_table(summary):
        yield table([title.lower() for title in found.header], found.rows)
    yield from map(line, time_sentences(summary) + token_sentences(summary))


SECTION = Section(
    applies=lambda summary: summary.time_ms.total is not None or any(token_facts(summary)),
    template="sections/timing.html",
    page_values=_page_values,
    link=Link("time", "Time"),
    terminal_detail=(_time,),
)
