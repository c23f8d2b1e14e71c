"""A run's progress: redrawn in a terminal, and a line now and then in a log."""

from textwrap import TextWrapper
from types import TracebackType
from typing import TYPE_CHECKING, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from loadgen.records import Outcome
from loadgen.report.text import printable

if TYPE_CHECKING:
    from loadgen.analysis.live.monitor import LiveFigures

_LOG_EVERY_S = 10.0
_INDENT = " " * 5


class ProgressDisplay:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(Text("Starting..."), console=console, transient=True, auto_refresh=False)
        self._last: tuple[LiveFigures, str, list[str]] | None = None
        self._logged_s = 0.0
        self._narrated = False

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start(refresh=True)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def narrate(self, text: str) -> None:
        """Say a line. From now on a log gets such lines, and no figures."""
        self._narrated = True
        self.say(text)

    def show(self, figures: "LiveFigures") -> None:
        minutes, seconds = divmod(int(figures.elapsed_s), 60)
        place = f"{minutes}:{seconds:02} {printable(figures.stage)}"
        counts, alarms = _counts(figures), _alarms(figures)
        if self._console.is_interactive:
            top = Table.grid(padding=(0, 2))
            bar = ProgressBar(1, figures.stage_done or 0, 30, pulse=figures.stage_done is None)
            note = "simulated" if figures.simulated else ""
            top.add_row(Text(place, "bold"), bar, Text(note, "dim"))
            lines = [Text(counts), *(Text(alarm, "bold red") for alarm in alarms)]
            self._live.update(Group(top, *lines), refresh=True)
            return
        if self._narrated:
            return
        if figures.simulated:
            place += " (simulated)"
        # A log gets the last of each stage, a new storm, a change of alarm, and a sign of life.
        before, self._last = self._last, (figures, f"{place}: {counts}", alarms)
        if before and before[0].stage != figures.stage and not before[0].stage.startswith("settle"):
            self._log(*before)
        storm_began = figures.storms and not (before and before[0].storms)
        alarm_changed = _alarm_kind(figures) != (_alarm_kind(before[0]) if before else None)
        if storm_began or alarm_changed or figures.elapsed_s >= self._logged_s + _LOG_EVERY_S:
            self._log(*self._last)

    def _log(self, figures: "LiveFigures", text: str, alarms: list[str]) -> None:
        if figures.elapsed_s > self._logged_s:
            self._logged_s = figures.elapsed_s
            wrapper = TextWrapper(
                self._console.width,
                subsequent_indent=_INDENT,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for line in (text, *(_INDENT + alarm for alarm in alarms)):
                self._console.print(wrapper.fill(line), soft_wrap=True)


def _counts(figures: "LiveFigures") -> str:
    from loadgen.analysis import words  # with pandas, which a run has loaded by now

    current = figures.current
    parts = [f"{current.tasks.scheduled:,} done", f"{figures.in_flight:,} in flight"]
    if current.tasks.scheduled:
        parts.append(f"{words.percent(current.success.rate)} ok")
    latest = figures.recent.outcomes
    if (succeeded := latest.count(Outcome.SUCCEEDED)) < len(latest):
        parts.append(f"{succeeded} of the last {len(latest)} ok")
    if current.latency_ms.count:
        parts.append(f"p95 {words.latency(current.latency_ms.p95, current.deadline_ms)}")
    if refused := sum(each.refused + each.dropped for each in figures.guards.values()):
        parts.append(f"guards kept back {words.counted(refused, 'attempt')}")
    if figures.spent is not None:
        about = "about " if figures.estimated_spend else ""
        parts.append(printable(f"{about}{words.number(figures.spent)} {figures.currency}"))
    return ", ".join(parts)


def _alarm_kind(figures: "LiveFigures") -> str | None:
    return figures.recent.alarm.kind if figures.recent.alarm else None


def _alarms(figures: "LiveFigures") -> list[str]:
    alarms = []
    if alarm := figures.recent.alarm:
        alarms.append(f"{alarm.title}. {alarm.text}")
        if alarm.reason:
            alarms.append(f"Reason: {alarm.reason}")
    for name in figures.storms:
        alarms.append(f"retry storm on {name}: amplification {figures.amplification[name]:.1f}")
    return [printable(alarm) for alarm in alarms]
