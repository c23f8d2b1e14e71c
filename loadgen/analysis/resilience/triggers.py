"""Finds what may set off a storm or a slump, and how long the target was then left to recover.

A trigger is a fault that fired, over its window or the stages that carry it, or a stretch of
higher load before a lower one. What follows it is watched for as long as the load stays the same
and no other trigger begins: a target that gets better once the load is eased has not recovered.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

from loadgen.analysis.data.tables import RunTables, StageRun

LONGEST_PAUSE = 0.1  # of a stage; a longer wait before it lets a backlog drain
SAME_TIME_S = 0.001  # absorbs rounding in sums of durations


@dataclass(frozen=True)
class Trigger:
    """A fault or a stretch of higher load, and how long the target was watched after it."""

    label: str
    stage: StageRun  # the one in which it ended
    start_s: float
    end_s: float
    dependencies: frozenset[str] = frozenset()  # those with the faults; none for higher load
    windowed: bool = False
    has_end: bool = False  # the profile says how long it lasts
    last_fired_s: float = 0.0
    watched_until_s: float = 0.0  # `end_s` where nothing could be seen afterwards
    followed_until_s: float = 0.0  # the same, but on through changes of load

    @property
    def over_s(self) -> float:
        """When it stopped acting. A stage's fault follows its slow tasks into the next stage."""
        return max(self.end_s, self.last_fired_s)


def find_triggers(run: RunTables) -> list[Trigger]:
    """The run's triggers, in order of their end."""
    stages = [stage for stage in run.stages if stage.end_s > stage.start_s]
    triggers = _merged(_faults(run, stages)) + _higher_loads(stages)
    watched = []
    for trigger in sorted(triggers, key=lambda trigger: trigger.end_s):
        later_s = [t.start_s for t in triggers if t.start_s >= trigger.end_s - SAME_TIME_S]
        followed_s = min([_ordinary_until_s(run, trigger.end_s), *later_s])
        watched_s = min([steady_until_s(run, trigger.end_s), *later_s])
        if watched_s <= trigger.end_s + SAME_TIME_S:
            watched_s = trigger.end_s
        if followed_s <= watched_s + SAME_TIME_S:
            followed_s = watched_s
        watched.append(replace(trigger, watched_until_s=watched_s, followed_until_s=followed_s))
    return watched


def stages_after(run: RunTables, at_s: float) -> list[StageRun]:
    return [s for s in run.stages if s.end_s > max(s.start_s, at_s + SAME_TIME_S)]


def steady_until_s(run: RunTables, at_s: float) -> float:
    """When the load that was offered just after `at_s` stopped or changed."""
    stages = stages_after(run, at_s)
    until_s = at_s
    for stage in stages:
        same = (stage.spec.rate, stage.spec.users) == (stages[0].spec.rate, stages[0].spec.users)
        paused = stage.start_s - until_s > LONGEST_PAUSE * (stage.end_s - stage.start_s)
        # A sign-off's probes between stages are there to let the target rest.
        if not same or paused or stage.purpose == "settle":
            break
        until_s = stage.end_s
    return until_s


def _ordinary_until_s(run: RunTables, at_s: float) -> float:
    """When the stages after `at_s` gave way to a rest, or to a search for the target's limits."""
    until_s = at_s
    for stage in stages_after(run, at_s):
        if stage.purpose == "settle" or stage.spec.role == "explore":
            break
        until_s = stage.end_s
    return until_s


def _faults(run: RunTables, stages: list[StageRun]) -> list[Trigger]:
    fired = run.calls.loc[run.calls["fault_at"].notna(), ["fault_at", "started_s"]]
    last_fired_s = dict(zip(fired["fault_at"], fired["started_s"], strict=True))
    triggers = []
    for stage in stages:
        for place, fault in enumerate(stage.spec.faults):
            start_s = stage.start_s + (fault.after or 0)
            end_s = min(start_s + fault.lasts, stage.end_s) if fault.lasts else stage.end_s
            if (stage.index, place) in last_fired_s and start_s < end_s:
                trigger = Trigger(
                    fault.label,
                    stage,
                    start_s,
                    end_s,
                    dependencies=frozenset([fault.dependency]),
                    windowed=fault.windowed,
                    has_end=fault.lasts is not None,
                    last_fired_s=last_fired_s[stage.index, place],
                )
                triggers.append(trigger)
    return triggers


def _merged(faults: list[Trigger]) -> list[Trigger]:
    """Joins a fault that goes on in the next stage, then faults that act as one."""
    whole: list[Trigger] = []
    for fault in sorted(faults, key=lambda fault: fault.start_s):
        for place, other in enumerate(whole):
            goes_on = other.end_s == other.stage.end_s and fault.start_s == fault.stage.start_s
            if goes_on and (other.label, other.stage.index + 1) == (fault.label, fault.stage.index):
                whole[place] = _joined(other, fault)
                break
        else:
            whole.append(fault)
    merged: list[Trigger] = []
    for fault in whole:
        for place, other in enumerate(merged):
            overlap = fault.windowed and other.windowed and fault.start_s <= other.end_s
            if overlap or (fault.start_s, fault.end_s) == (other.start_s, other.end_s):
                merged[place] = _joined(other, fault)
                break
        else:
            merged.append(fault)
    return merged


def _joined(earlier: Trigger, later: Trigger) -> Trigger:
    return replace(
        max(earlier, later, key=lambda trigger: trigger.end_s),
        label=" and ".join(dict.fromkeys([*earlier.label.split(" and "), later.label])),
        start_s=earlier.start_s,
        dependencies=earlier.dependencies | later.dependencies,
        last_fired_s=max(earlier.last_fired_s, later.last_fired_s),
    )


def _higher_loads(stages: list[StageRun]) -> list[Trigger]:
    triggers = []
    for place, (stage, following) in enumerate(pairwise(stages)):
        if higher_load(stage, following) or _is_odd_burst(stages[place - 1 : place + 2]):
            first = place
            while first and higher_load(stages[first - 1], following):
                first -= 1
            unit = "users" if stage.spec.users else "tasks a second"
            label = f"load of {max(stage.spec.load):g} {unit}"
            if not max(stage.spec.load):
                label = "the load of a trace"
            triggers.append(Trigger(label, stage, stages[first].start_s, stage.end_s))
    return triggers


def _is_odd_burst(three: list[StageRun]) -> bool:
    """Whether the middle stage is a drill that loads the target in another way than the others.

    Users, clumps of tasks and a trace cannot be compared with a steady rate, but may well be more.
    """
    ways = [(bool(s.spec.users), s.spec.arrivals == "bursty", s.spec.replay) for s in three]
    if len(three) < 3 or three[1].spec.role != "drill" or three[1].spec.faults:
        return False
    return ways[0] == ways[2] != ways[1] and three[2].purpose != "settle"


def higher_load(stage: StageRun, other: StageRun) -> bool:
    """Whether `stage` has the higher load. A rate and a number of users cannot be compared."""
    alike = bool(stage.spec.users) == bool(other.spec.users)
    return alike and max(stage.spec.load) > max(other.spec.load)
