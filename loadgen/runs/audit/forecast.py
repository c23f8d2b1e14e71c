"""What an audit will send, worked out before it sends anything."""

from typing import NamedTuple

from loadgen.analysis import words
from loadgen.analysis.audit.experiments import Experiment
from loadgen.profile.load import Loaded
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage
from loadgen.runs.audit.plan import (
    AT_ONCE,
    TASKS,
    audited_dependencies,
    declared_writes,
    unloaded_stages,
)
from loadgen.workload.rows import DataFeeder

_PROBES = 2  # for each dependency: after its outage, and after its silence


class AuditStep(NamedTuple):
    what: str
    tasks: int


def audit_steps(profile: Profile) -> list[AuditStep]:
    """What is sent to an agent that reaches every dependency and recovers at once."""
    dependencies, writes = audited_dependencies(profile), declared_writes(profile)
    unloaded = sum(stage.tasks or 0 for stage in unloaded_stages(profile))
    steps = [AuditStep("Nothing is broken", unloaded)]
    for _, tool in writes:
        steps.append(AuditStep(f"{tool} runs, and its reply is lost", TASKS[Experiment.LOST_REPLY]))
    for name in dependencies:
        steps += [
            AuditStep(f"{name} answers 503", TASKS[Experiment.OUTAGE]),
            AuditStep(f"{name} answers 429 with Retry-After", TASKS[Experiment.RATE_LIMIT]),
            AuditStep(f"{name} does not answer", TASKS[Experiment.HANG]),
        ]
    for _, tool in writes:
        what = f"{tool} is slow, if it was not sent again above"
        steps.append(AuditStep(what, TASKS[Experiment.SLOW_WRITE]))
    steps.append(AuditStep("The caller leaves early", TASKS[Experiment.CALLER_LEAVES]))
    probes = _PROBES * len(dependencies) + 1
    steps.append(AuditStep("Between and after those, to see it recover", probes))
    return steps


def audit_notices(profile: Profile, steps: list[AuditStep]) -> list[str]:
    """Sentences on the total, the time, the spend and the writes."""
    tasks, cost = sum(step.tasks for step in steps), profile.cost
    notices = [
        f"About {tasks:,} tasks, at most {AT_ONCE} at once, and a few more if the agent is slow to "
        "recover.",
        "If the agent has no timeout, each dependency that does not answer takes the whole "
        f"deadline of {words.duration(profile.deadline)}.",
    ]
    if cost and cost.expected_per_task:
        spend = words.number(tasks * cost.expected_per_task)
        notices.append(f"At cost.expected_per_task, that is about {spend} {cost.currency}.")
    replayed = [
        name for name, each in profile.dependencies.items() if not each.upstream and each.replay
    ]
    if tools := [tool for name, tool in declared_writes(profile) if name not in replayed]:
        notices.append(
            f"Writes are real, and a careless agent will repeat some: {', '.join(tools)}. "
            "Use a test system."
        )
    return notices


def require_auditable(loaded: Loaded) -> None:
    """Raise BadInput if the profile has no task, nothing to break, or too few `once` rows."""
    profile = loaded.profile
    if not profile.tasks:
        raise loaded.document.error((), 'missing key "tasks"; an audit needs some to run')
    if not audited_dependencies(profile):
        raise loaded.document.error(
            (),
            "has no `dependencies`, so an audit has nothing to break; declare the agent's model "
            "and tools there, and point the agent at each `listen` address",
        )
    tasks = sum(step.tasks for step in audit_steps(profile))
    whole = Stage.model_validate({"name": "audit", "users": 1, "tasks": tasks})
    DataFeeder(loaded).require_rows([whole], "tasks")
