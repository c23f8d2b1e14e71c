"""Turns each run of a watch into a check: its figures, and what they say of drift."""

from collections import deque
from typing import Literal

import msgspec

from loadgen.analysis import words
from loadgen.analysis.compare.changes import Samples
from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.drift.cusum import MARGIN, Cusum, Sample, change_point, sample_of
from loadgen.analysis.slo.verdict import never_reached
from loadgen.analysis.stats.intervals import Estimate, rate_of
from loadgen.records import Outcome, Record

State = Literal["baseline", "steady", "drift", "void"]
EXIT_CODES: dict[State, int] = {"baseline": 0, "steady": 0, "drift": 1, "void": 3}
SHOWN = 200  # checks in a trend, which bounds both the page and the memory of a long watch


class Pin(Record, tag="pin"):
    """The record that makes a run the baseline for the checks that follow."""

    folder: str  # from the watch's folder, or absolute
    key: str
    sample: Sample


class DriftCheck(Record, tag="check"):
    """The record of one run of a watch. A void one has no figures, as they cannot be trusted."""

    number: int
    folder: str
    started: str
    state: State
    reason: str | None = None  # why it is void, or why no task succeeded
    sample: Sample | None = None
    success: Estimate = Estimate()
    difference: Estimate = Estimate()  # in success, this run minus the baseline
    cusum: float | None = None  # as a share of its limit
    line: float | None = None
    p95_ms: float | None = None
    deadline_ms: float | None = None
    probes: dict[str, Estimate] = {}
    simulated: bool = False


class Trend:
    """The state of a watch: its baseline, the checks since then, and any alarm."""

    def __init__(self) -> None:
        self.pin: Pin | None = None
        self.checks: deque[DriftCheck] = deque(maxlen=SHOWN)  # since the pin
        self.count = 0
        self.alarm: DriftCheck | None = None  # the first check of a drift that has not ended
        self.fall: DriftCheck | None = None  # where that drift most likely began
        self._cusum: Cusum | None = None

    def repin(self, pin: Pin) -> None:
        self.pin, self._cusum, self.alarm = pin, Cusum(pin.sample), None
        self.fall = None
        self.checks.clear()

    def add(self, check: DriftCheck) -> DriftCheck:
        """Adds a check, and returns it with the state that the CUSUM gives it."""
        if check.state in ("steady", "drift") and check.sample and (cusum := self._cusum):
            cusum.add(check.sample)
            state: State = "drift" if cusum.drifting else "steady"
            check = msgspec.structs.replace(check, state=state, cusum=cusum.level, line=cusum.line)
            if not cusum.drifting:
                self.alarm = self.fall = None
            elif self.alarm is None:
                self.alarm, self.fall = check, self._start_of_fall(check)
        self.count = max(self.count, check.number)
        self.checks.append(check)
        return check

    def _start_of_fall(self, alarm: DriftCheck) -> DriftCheck:
        """The first low check: an alarm comes only once several have added up."""
        assert self.pin
        checks = [alarm]
        for check in reversed(self.checks):
            if check.state == "drift":  # an earlier one, which has ended
                break
            if check.state == "steady":
                checks.insert(0, check)
        samples = [self.pin.sample, *(check.sample for check in checks if check.sample)]
        return checks[change_point(samples) - 1]


def _successes(side: ComparedRun) -> list[bool]:
    tasks = side.tasks[side.tasks["part"].isin(side.headline)]
    return list(tasks["outcome"] == Outcome.SUCCEEDED)


def _unreachable(side: ComparedRun) -> bool:
    return never_reached(side.evidence.whole) is not None


def _void(side: ComparedRun) -> str | None:
    if not _successes(side):
        return next(iter(side.voids), "No task was run outside warm-up.")
    # A run gives up on a target that it never reaches. That is the target's failure, not the run's.
    return None if _unreachable(side) else next(iter(side.voids), None)


def _failure(side: ComparedRun) -> str | None:
    if any(_successes(side)):
        return None
    return side.summary.reasons[0] if _unreachable(side) else "No task succeeded."


def baseline_problem(side: ComparedRun) -> str | None:
    """Why a run cannot be a baseline, or None if it can."""
    return _void(side) or _failure(side)


def pin_of(side: ComparedRun) -> Pin:
    return Pin(side.folder, side.run.info.key, sample_of(_successes(side)))


def check_of(number: int, side: ComparedRun, baseline: ComparedRun | None) -> DriftCheck:
    """Makes the check for a run. With no baseline yet, a run that is fit to be one becomes it."""
    summary, started = side.summary, side.run.info.started
    reason = _void(side) if baseline else baseline_problem(side)
    if reason:
        return DriftCheck(number, side.folder, started, "void", reason, simulated=summary.simulated)
    difference, successes = Estimate(), _successes(side)
    if baseline:
        old, new = (each.tasks[each.tasks["part"].isin(each.headline)] for each in (baseline, side))
        difference = Samples(old, new, same_draws=True).share("outcome", Outcome.SUCCEEDED).by
    return DriftCheck(
        number,
        side.folder,
        started,
        "steady" if baseline else "baseline",
        _failure(side),
        sample_of(successes),
        rate_of(successes),
        difference,
        p95_ms=summary.latency_ms.p95,
        deadline_ms=summary.deadline_ms,
        probes={kind: probe.score for kind, probe in (summary.probes or {}).items()},
        simulated=summary.simulated,
    )


def change(check: DriftCheck) -> str:
    """The difference from the baseline, in points."""
    by = check.difference
    if by.rate is None or by.low is None or by.high is None:
        return words.NOTHING
    return f"{words.points(by.rate)} ({words.points(by.low)} to {words.points(by.high)})"


def sentences(trend: Trend) -> list[str]:
    """What the latest check found, the conclusion first."""
    check, alarm, fall = trend.checks[-1], trend.alarm, trend.fall
    if check.sample is None or trend.pin is None:
        said = ["This check is void, and counts neither way.", check.reason or ""]
        if alarm:
            said.append(f"The drift signalled at check {alarm.number} stands.")
        return said
    tasks = words.counted(check.sample.tasks, "task")
    measured = f"{words.percent(check.success.rate)} of {tasks} succeeded"
    if check.state == "baseline":
        return ["This run is now the baseline.", f"{measured} ({words.interval(check.success)})."]
    said = [
        f"Success has drifted down, since check {fall.number}."
        if fall
        else "No drift is signalled.",
        f"{measured}, against {words.percent(trend.pin.sample.rate)} in the baseline: "
        f"{change(check)} points.",
    ]
    if check.reason:
        said.append(check.reason)
    if alarm and fall and fall.number != alarm.number:
        said.append(
            f"The fall most likely began at check {fall.number}, on "
            f"{fall.started[:16].replace('T', ' at ')} UTC. It took until check {alarm.number} "
            "to tell it from chance."
        )
    if alarm and check.line is not None and check.sample.rate > check.line:
        said.append("This check was better. The drift ends when the alarm level is back at 0%.")
    if not alarm and (check.difference.high or 0) < 0:
        said.append("This check is below the baseline, but that may still be chance.")
    if not alarm and check.line is not None and trend.pin.sample.rate - check.line > 2 * MARGIN:
        said.append(
            f"So far only a fall below {words.percent(check.line)} would be signalled; "
            "more tasks a check would show a smaller one."
        )
    return said
