"""A watch's trend, in a terminal and as one page: the latest check's conclusion first."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from loadgen.analysis import words
from loadgen.analysis.drift.checks import DriftCheck, State, Trend, change, sentences
from loadgen.analysis.summary import Summary
from loadgen.report.charts.drift import trend_charts
from loadgen.report.console import STYLES, bullets, glyph, heading, line, table
from loadgen.report.files import write_whole
from loadgen.report.headline import SIMULATED
from loadgen.report.html import render

_TONES: dict[State, str] = {
    "baseline": "none", "steady": "pass", "drift": "fail", "void": "inconclusive",
}  # fmt: skip
_HEADER = ("Check", "Started (UTC)", "State", "Success", "Change, points", "Alarm", "p95")
_ALARM = (
    "The alarm level adds up how far success falls short, check after check. Drift begins when it "
    "reaches 100%, and ends when it is back at 0%."
)
_ROWS, _BARS = 8, 50  # checks in the terminal's table, and in its line of bars


def print_trend(console: Console, trend: Trend, summary: Summary) -> None:
    checks = list(trend.checks)
    last, (conclusion, *reasons) = checks[-1], _conclusions(trend, summary)
    badge = (f" {last.state.upper()} ", f"bold reverse {STYLES[_TONES[last.state]]}")
    console.print(Text.assemble("\n", badge, " ", (conclusion, "bold")))
    console.print(bullets(reasons, len(reasons)))
    if last.simulated:
        console.print(line(SIMULATED, "bold"))
    if last.probes:
        scores = (f"{kind} {words.percent(score.rate)}" for kind, score in last.probes.items())
        console.print(line(f"Probes: {', '.join(scores)}"))
    console.print(heading("Trend"))
    if bars := _sparkline(checks[-_BARS:], glyph(console, "▁▂▃▄▅▆▇█", "_.-=+*#@")):
        console.print(line(bars))
    rows = [(row[0], row[1][5:], *row[2:]) for row in map(_row, checks[-_ROWS:])]
    console.print(table(("#", "UTC", *_HEADER[2:]), rows, left=3))
    if any(check.cusum is not None for check in checks):
        console.print(line(_ALARM, "dim"))


def write_trend(path: Path, trend: Trend, summary: Summary) -> list[str]:
    """Writes the trend's HTML page. Returns the error message, if that failed."""
    checks = list(trend.checks)
    kinds = list(dict.fromkeys(kind for check in checks for kind in check.probes))
    html = render(
        "drift.html",
        name=summary.name,
        pin=trend.pin,
        last=checks[-1],
        said=_conclusions(trend, summary),
        tones=_TONES,
        simulated_words=SIMULATED,
        charts=trend_charts(trend),
        header=[*_HEADER[:3], *(f">{title}" for title in (*_HEADER[3:], *kinds))],
        rows=[(check, [*_row(check), *_scores(check, kinds)]) for check in reversed(checks)],
        count=trend.count,
        alarm_words=_ALARM,
    )
    error = write_whole(path, html.encode())
    return [error] if error else []


def _conclusions(trend: Trend, summary: Summary) -> list[str]:
    said, last = sentences(trend), trend.checks[-1]
    # A target can be steady and bad.
    if summary.verdict == "fail" and not last.reason:
        said.append(f"The run's own verdict is FAIL. {summary.reasons[0]}")
    if summary.guards_note:
        said.append(summary.guards_note)
    return said


def _row(check: DriftCheck) -> tuple[str, ...]:
    return (
        str(check.number),
        check.started[:16].replace("T", " "),
        check.state,
        words.percent(check.success.rate),
        change(check),
        words.NOTHING if check.cusum is None else _level(check.cusum),
        words.latency(check.p95_ms, check.deadline_ms),
    )


def _level(share: float) -> str:
    """It reads 0% or 100% only where it is that, as those end and begin a drift."""
    return f"{share if share in (0, 1) else min(max(share, 0.01), 0.99):.0%}"


def _scores(check: DriftCheck, kinds: list[str]) -> list[str]:
    return [words.percent(check.probes[k].rate if k in check.probes else None) for k in kinds]


def _sparkline(checks: Sequence[DriftCheck], glyphs: str) -> str | None:
    """A sparkline of the success rates, or None for fewer than two.

    Its scale spans at least ten points, so that noise does not look like a fall.
    """
    rates = [check.success.rate for check in checks]
    known = [rate for rate in rates if rate is not None]
    if len(known) < 2:
        return None
    high = max(*known, 0.1)
    low = min(*known, high - 0.1)
    step = (high - low) / (len(glyphs) - 1)
    bars = "".join("?" if rate is None else glyphs[round((rate - low) / step)] for rate in rates)
    return f"{bars}  scale: {words.percent(low)} to {words.percent(high)}"
