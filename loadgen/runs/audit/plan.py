"""Plans an audit's stages. Times come from what the earlier stages showed of the agent."""

import math
from collections.abc import Iterator
from typing import Any

from loadgen.analysis.audit.experiments import Experiment
from loadgen.analysis.audit.healthy import Healthy
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.values import format_seconds
from loadgen.runs.audit.draws import covering, drawing_only, drawn

AT_ONCE = 5
TASKS = {
    Experiment.LOST_REPLY: 3,
    Experiment.OUTAGE: 10,  # fewer waits cannot show backoff or jitter
    Experiment.RATE_LIMIT: 2,
    Experiment.HANG: 2,
    Experiment.SLOW_WRITE: 2,
    Experiment.CALLER_LEAVES: 2,
}
_MOST_UNLOADED_STAGES = 3
_LEAST_RETRY_AFTER_S, _MOST_RETRY_AFTER_S = 2, 59  # SDKs ignore one of over a minute
_OWN_WAITS = 3  # Retry-After is this many times the agent's own wait, to tell the two apart
_HANG_DEADLINES = 1.1
_SLOW_WRITE_TIMEOUTS = 1.5
_SLOW_WRITE_SPARE = 0.75  # of the time that the slowest task had left before its deadline
# An error that came at once would make the second of two parallel calls look like a retry.
_ERROR = {"kind": "status", "delay": "200ms"}
_LEAST_HOLD_S = 2.0  # leaves a quick agent time to notice that its caller has gone
_REFUSED = 400  # a status that clients do not retry


def audited_dependencies(profile: Profile) -> list[str]:
    """What there is to break. A bare endpoint has nothing: no code would be there to cope."""
    own = []
    if profile.own_tools or profile.mcp_servers or profile.target.retry:
        own = [name for name in profile.own_dependencies if name != AGENT]
    return list(dict.fromkeys([*profile.dependencies, *own]))


def declared_writes(profile: Profile) -> list[tuple[str, str]]:
    """Each dependency and tool that writes, and whose calls a fault can reach."""
    found = [
        (name, tool)
        for name, dependency in profile.dependencies.items()
        for tool, route in dependency.tools.items()
        if route.writes
    ]
    for name, tools in profile.own_dependencies.items():
        found += [(name, tool) for tool in tools if profile.own_tools[tool].writes]
        if name in profile.mcp_servers:
            found += [(name, tool) for tool in profile.mcp_servers[name].writes]
    return found


def unloaded_stages(profile: Profile) -> Iterator[Stage]:
    """Stages with no fault that run each task once, as far as a few stages can."""
    missing = {task.name for task in profile.tasks}
    for number in range(1, _MOST_UNLOADED_STAGES + 1):
        name = "unloaded" if number == 1 else f"unloaded {number}"
        count = AT_ONCE if number == 1 else min(AT_ONCE, len(missing))
        stage = covering(profile, _stage(name, "baseline", count), missing)
        yield stage
        missing -= set(drawn(profile, stage, count))
        if not missing:
            return


def _stage(name: str, role: str, tasks: int, **more: Any) -> Stage:
    spec = {"name": name, "role": role, "users": min(AT_ONCE, tasks), "tasks": tasks}
    return Stage.model_validate(spec | more)


class AuditPlan:
    """Makes the stage of each experiment, once the unloaded tasks have been seen."""

    def __init__(self, profile: Profile, healthy: Healthy) -> None:
        self._profile = profile
        self._healthy = healthy
        self._task_s = float(healthy.lengths_s.median())

    def lost_reply(self, dependency: str, tool: str) -> Stage:
        fault = {"kind": "lost_reply"} | self._first_attempt(dependency, tool)
        return self._breaking(Experiment.LOST_REPLY, dependency, tool, [fault])

    def outage(self, dependency: str) -> Stage:
        return self._breaking(Experiment.OUTAGE, dependency, None, [_ERROR])

    def rate_limit(self, dependency: str, own_wait_s: float) -> Stage:
        """A 429 that asks for clearly more than the agent would wait anyway, if there is time."""
        wanted_s = max(_LEAST_RETRY_AFTER_S, math.ceil(_OWN_WAITS * own_wait_s))
        spare_s = math.floor((self._profile.deadline - self._task_s) / 2)
        wait_s = max(1, min(wanted_s, spare_s, _MOST_RETRY_AFTER_S))
        fault = _ERROR | {"status": 429, "retry_after": format_seconds(wait_s)}
        fault |= self._first_attempt(dependency)
        return self._breaking(Experiment.RATE_LIMIT, dependency, None, [fault])

    def hang(self, dependency: str) -> Stage:
        """No answer until the callers have left.

        Then attempts are refused, so that an agent which is still trying soon ends, and does not
        go on to write.
        """
        tasks, deadline_s = self._healthy.tasks, self._profile.deadline
        off_clock_s = float((tasks["paused_s"] + tasks["setup_s"].fillna(0)).max())
        silent = {
            "kind": "timeout",
            "delay": format_seconds(_HANG_DEADLINES * deadline_s),
            "for": format_seconds(deadline_s + off_clock_s),
        }
        refused = {"kind": "status", "status": _REFUSED}
        return self._breaking(Experiment.HANG, dependency, None, [silent, refused])

    def slow_writes(self, dependency: str, tool: str, timeout_s: float | None) -> Iterator[Stage]:
        """Writes that land ever later, for an agent that repeats one only after its timeout.

        `timeout_s` may be that of another tool, so the last takes what time the task can spare.
        """
        delay_s = _SLOW_WRITE_TIMEOUTS * (timeout_s or 0)
        if delay_s:
            yield self._slow_write(dependency, tool, delay_s)
        spare_s = _SLOW_WRITE_SPARE * (self._profile.deadline - self._healthy.lengths_s.max())
        if spare_s > delay_s:
            stage = self._slow_write(dependency, tool, float(spare_s))
            yield stage.model_copy(update={"name": f"{stage.name}, longest"})

    def _slow_write(self, dependency: str, tool: str, delay_s: float) -> Stage:
        fault = {"kind": "latency", "delay": format_seconds(delay_s)}
        fault |= self._first_attempt(dependency, tool)
        return self._breaking(Experiment.SLOW_WRITE, dependency, tool, [fault])

    def caller_leaves(self, dependency: str, first_call_s: float, timeout_s: float | None) -> Stage:
        """The caller leaves while a call is held up. No write gets through, as it would be late."""
        healthy, writes = self._healthy, declared_writes(self._profile)
        hold_s = min(max(self._task_s / 2, _LEAST_HOLD_S), (timeout_s or math.inf) / 2)
        held = {"delay": format_seconds(hold_s)}
        faults: list[dict[str, Any]] = [{"dependency": dependency, "kind": "latency"} | held]
        faults[0] |= self._first_attempt(dependency)
        for name, tool in writes:
            aim = {"dependency": name, "tool": tool}
            faults.append(aim | held | {"kind": "timeout", "step": 1})
            faults.append(aim | {"kind": "status", "status": _REFUSED})
        deadline_s = min(first_call_s + hold_s / 2, self._profile.deadline)
        experiment = Experiment.CALLER_LEAVES
        more = {"faults": faults, "deadline": format_seconds(deadline_s)}
        stage = _stage(experiment.value, "drill", TASKS[experiment], **more)
        callers = healthy.callers(dependency)
        writers = {caller for write in writes for caller in healthy.callers(*write)}
        return drawing_only(self._profile, stage, writers.intersection(callers) or callers)

    def probe(self, number: int, dependency: str) -> Stage:
        """One quick task with no fault, to see whether the agent calls the dependency again."""
        stage = _stage(f"settle {number}", "warmup", 1)
        return drawing_only(self._profile, stage, self._healthy.callers(dependency)[:1])

    def again(self, stage: Stage) -> Stage:
        """A second try, with other draws, at a stage whose fault no call met."""
        fault = stage.faults[0]
        update = {"name": f"{stage.name}, again", "tasks": AT_ONCE, "trials": 1, "draws": None}
        callers = self._healthy.callers(fault.dependency, fault.tool)
        if stage.users != 1:
            update["users"] = AT_ONCE
        return drawing_only(self._profile, stage.model_copy(update=update), callers)

    def _first_attempt(self, dependency: str, tool: str | None = None) -> dict[str, Any]:
        """Limits a fault to each task's first attempt, which only a tied call can be known as."""
        return {"step": 1} if self._healthy.is_tied(dependency, tool) else {}

    def _breaking(
        self,
        experiment: Experiment,
        dependency: str,
        tool: str | None,
        faults: list[dict[str, Any]],
    ) -> Stage:
        aim = {"dependency": dependency} | ({"tool": tool} if tool else {})
        more: dict[str, Any] = {"faults": [aim | fault for fault in faults]}
        if tool and not self._healthy.is_tied(dependency, tool):
            more["users"] = 1  # then a write can only be that one task's
        name = f"{'.'.join(aim.values())}: {experiment}"
        stage = _stage(name, "drill", TASKS[experiment], **more)
        return drawing_only(self._profile, stage, self._healthy.callers(dependency, tool))
