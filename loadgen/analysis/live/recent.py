"""The state of the latest tasks, and the alarm for a target that is down, hangs or keeps failing.

"Latest" is counted in tasks and in their own lengths, so that it suits an agent of any pace.
Nothing here has a part in the verdict.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal, NamedTuple

import msgspec

from loadgen.analysis import words
from loadgen.failures import UNJUDGED, FailureKind
from loadgen.records import Outcome, TaskRecord

_SHOWN = 20  # tasks
_KEPT = 2000
_IN_A_ROW = 5  # failures that raise an alarm, or successes that end it
_IN_A_ROW_IF_PLAIN = 3  # where no connection is made, or no task has ever succeeded
_TIMED_TASKS, _FEWEST_TIMED = 200, 3  # the latest answers, from which the usual pace is known
_LENGTHS, _GAPS = 2, 3  # a silence of this many longest tasks and usual gaps is a hang
_CALM_FAILURES = 1 / 3  # an alarm that began at a half ends here, so that it does not flicker
_RECORDS_LAG_S = 3.0  # records reach the monitor late, so a shorter silence cannot be seen

_BROKEN = frozenset({FailureKind.UNREACHABLE, FailureKind.CONNECTION})
_TIMEOUTS = frozenset({FailureKind.TIMEOUT, FailureKind.DEADLINE})
_NOT_THE_TARGETS = UNJUDGED | {FailureKind.GENERATOR}

_NOT_ANSWERING, _FAILING = "The target is not answering", "Tasks are failing"

AlarmKind = Literal["down", "hanging", "failing"]


class EndedTask(NamedTuple):
    """A task, with its final outcome and reason."""

    task: TaskRecord
    outcome: str
    reason: str | None


class Alarm(msgspec.Struct, frozen=True):
    """What is wrong now, in the words that the terminal and the web UI both show."""

    kind: AlarmKind
    title: str
    text: str
    reason: str | None  # why the latest tasks failed, with the detail of one


class RecentFigures(msgspec.Struct, frozen=True):
    """The latest tasks to end, whatever their stage."""

    outcomes: list[str] = []  # the oldest first
    last_ended_s: float | None = None
    alarm: Alarm | None = None


class _Streak:
    """Counts bad tasks in a row.

    A task that began before a good one is left out: its timeout is old news.
    """

    def __init__(self) -> None:
        self.count = 0
        self.latest: deque[EndedTask] = deque(maxlen=_IN_A_ROW)
        self._from_s = -math.inf

    def add(self, ended: EndedTask) -> None:
        if ended.task.scheduled_s >= self._from_s:
            self.count += 1
            self.latest.append(ended)

    def restart(self, scheduled_s: float) -> None:
        self._from_s = max(self._from_s, scheduled_s)
        self.count = 0
        self.latest.clear()


class _Pace:
    """How long the latest answered tasks took, and how often they ended."""

    def __init__(self, names: Iterable[str]) -> None:
        self._tasks: deque[TaskRecord] = deque(maxlen=_TIMED_TASKS)
        self._untimed = set(names)
        self._latest: dict[str, TaskRecord] = {}  # by name, as a rare task may be far longer

    def add(self, task: TaskRecord) -> None:
        self._tasks.append(task)
        self._untimed.discard(task.name)
        if task.name in self._latest or len(self._latest) < _TIMED_TASKS:
            self._latest[task.name] = task

    def longest_silence_s(self, depth: int | None) -> float:
        """The longest wait for an answer that is no hang, if tasks now have `depth` turns."""
        if len(self._tasks) < (_TIMED_TASKS if self._untimed else _FEWEST_TIMED):
            return math.inf
        timed = [*self._tasks, *self._latest.values()]
        longest_s = max(
            _length_s(task) * max((depth or 1) / max(task.depth, 1), 1) for task in timed
        )
        ends_s = [task.ended_s for task in islice(reversed(self._tasks), _SHOWN)]
        gap_s = (max(ends_s) - min(ends_s)) / (len(ends_s) - 1)
        return max(_LENGTHS * longest_s + _GAPS * gap_s, _RECORDS_LAG_S)


class RecentTasks:
    """Follows the tasks as they end, given their `names`. Times are seconds into the run."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._tasks: deque[EndedTask] = deque(maxlen=_KEPT)
        self._at_once = 0  # tasks in the last read that had any; no alarm rests on fewer
        self._failed, self._unanswered = _Streak(), _Streak()
        self._successes_in_a_row = 0
        self._ever_succeeded = False
        self._pace = _Pace(names)
        self._heard_s = 0.0  # when the target last answered or refused a task
        self._busy_since_s: float | None = None  # tasks have been in flight from then on
        self._back_s = -math.inf  # tasks that began before then belong to an alarm that is over
        self._alarm: Alarm | None = None

    def add(self, tasks: Sequence[EndedTask]) -> None:
        """Takes in the tasks of one read."""
        tasks = [each for each in tasks if each.task.failure is not FailureKind.STOPPED]
        self._at_once = len(tasks) or self._at_once
        for ended in sorted(tasks, key=lambda each: each.task.ended_s)[-_KEPT:]:
            self._tasks.append(ended)
            self._count_outcome(ended)
            self._count_answer(ended)

    def _count_outcome(self, ended: EndedTask) -> None:
        if ended.outcome == Outcome.SUCCEEDED:
            self._ever_succeeded = True
            self._successes_in_a_row += 1
            self._failed.restart(ended.task.scheduled_s)
        else:
            self._successes_in_a_row = 0
            self._failed.add(ended)

    def _count_answer(self, ended: EndedTask) -> None:
        task = ended.task
        if task.failure in _NOT_THE_TARGETS:
            return
        if task.failure not in _TIMEOUTS:  # its record is written after its teardown
            self._heard_s = max(self._heard_s, task.ended_s + (task.teardown_s or 0))
        if task.failure in _TIMEOUTS or task.failure in _BROKEN:
            self._unanswered.add(ended)
            return
        self._unanswered.restart(task.scheduled_s)
        if task.outcome in (Outcome.SUCCEEDED, Outcome.WRONG):
            self._pace.add(task)
        if self._alarm and self._alarm.kind != "failing":
            self._end_alarm(task.scheduled_s)

    def judge(self, at_s: float, in_flight: int, load_end_s: float, depth: int | None) -> None:
        """Raises or ends the alarm, given the tasks that were in flight at `at_s`.

        After `load_end_s` only the slowest tasks are left, and they are no sample of the rest.
        """
        if not in_flight:
            self._busy_since_s = None
        elif self._busy_since_s is None:
            self._busy_since_s = at_s
        silent_since_s = at_s
        if self._busy_since_s is not None:
            silent_since_s = max(self._busy_since_s, self._heard_s)
        silent_s = min(at_s, load_end_s) - silent_since_s
        if self._accepts_tasks_again(silent_s):
            self._unanswered.restart(self._heard_s)
            self._failed.restart(self._heard_s)
            self._end_alarm(self._heard_s)

        if self._is_unanswered(in_flight):
            self._alarm = self._no_reply()
        elif silent_s > self._pace.longest_silence_s(depth):
            waiting = f"{words.counted(in_flight, 'task')} in flight"
            text = f"No reply for {words.duration(round(at_s - silent_since_s))}, with {waiting}."
            self._alarm = Alarm("hanging", _NOT_ANSWERING, text, _reason(self._unanswered.latest))
        elif self._alarm is None or self._alarm.kind == "failing":
            self._judge_failures(at_s < load_end_s)

    def _accepts_tasks_again(self, silent_s: float) -> bool:
        """Whether a target that was down now holds its tasks. A slow one answers much later."""
        if not self._alarm or self._alarm.kind != "down":
            return False
        refusal_s = max((_length_s(each.task) for each in self._unanswered.latest), default=0)
        return silent_s > max(_LENGTHS * refusal_s, _RECORDS_LAG_S)

    def _enough(self, plain: bool = False) -> int:
        """How many tasks in a row are no chance."""
        fewest = _IN_A_ROW_IF_PLAIN if plain or not self._ever_succeeded else _IN_A_ROW
        return max(fewest, min(self._at_once, _KEPT))

    def _is_unanswered(self, in_flight: int) -> bool:
        streak = self._unanswered
        if not streak.count:
            return False
        failure = streak.latest[-1].task.failure
        if failure in _BROKEN and streak.count <= in_flight:
            return False  # a few refusals or resets end long before the tasks that go well
        return streak.count >= self._enough(plain=failure is FailureKind.UNREACHABLE)

    def _no_reply(self) -> Alarm:
        streak = self._unanswered
        text, reason = f"The last {streak.count:,} tasks got no reply.", _reason(streak.latest)
        if streak.latest[-1].task.failure in _TIMEOUTS:
            return Alarm("hanging", _NOT_ANSWERING, text, reason)
        return Alarm("down", "The target is down", text, reason)

    def _judge_failures(self, sending: bool) -> None:
        if self._failed.count >= self._enough():
            text = f"The last {self._failed.count:,} tasks failed."
            self._alarm = Alarm("failing", _FAILING, text, _reason(self._failed.latest))
            return
        if self._alarm and self._successes_in_a_row >= self._enough():
            self._end_alarm(self._tasks[-1].task.scheduled_s)
        latest = self._latest(max(self._at_once, _SHOWN))
        counted = [each for each in latest if each.task.scheduled_s >= self._back_s]
        failed = [each for each in counted if each.outcome != Outcome.SUCCEEDED]
        limit = _CALM_FAILURES if self._alarm else 1 / 2
        self._alarm = None
        if sending and len(failed) >= _IN_A_ROW and len(failed) > limit * len(counted):
            text = f"{len(failed):,} of the last {len(counted):,} tasks failed."
            self._alarm = Alarm("failing", _FAILING, text, _reason(failed))

    def _end_alarm(self, back_s: float) -> None:
        self._alarm, self._back_s = None, back_s

    def _latest(self, count: int) -> list[EndedTask]:
        return list(islice(reversed(self._tasks), count))[::-1]

    def figures(self) -> RecentFigures:
        latest = self._latest(_SHOWN)
        return RecentFigures(
            [str(each.outcome) for each in latest],
            latest[-1].task.ended_s if latest else None,
            self._alarm,
        )


def _length_s(task: TaskRecord) -> float:
    return task.ended_s - task.scheduled_s


def _reason(failed: Sequence[EndedTask]) -> str | None:
    """The commonest reason, with the detail of the latest task that had it."""
    reasons = Counter(each.reason for each in reversed(failed) if each.reason)
    if not reasons:
        return None
    reason = reasons.most_common(1)[0][0]
    task = next(each.task for each in reversed(failed) if each.reason == reason)
    if not task.detail or task.reason != reason:
        return reason
    return task.detail if reason in task.detail else f"{reason}: {task.detail}"
