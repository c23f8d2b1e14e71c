"""`replay` in summary.json, and what a replayed run cannot show."""

from collections.abc import Iterator

import msgspec

from loadgen.analysis import words
from loadgen.analysis.data.tables import share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.replay.misses import is_set_aside, recordings_in

_DOUBT = 0.05


class ReplayFigures(msgspec.Struct, frozen=True, kw_only=True):
    """One dependency's requests in every stage, and the recording that answered them."""

    matched: int
    missed: int
    adapted: int  # the part of `matched` that had other numbers or words than were recorded
    forwarded: int  # the part of `missed` that went to the upstream
    missed_task: str | None  # the id of a task that met a miss
    recording: str
    recorded: str  # ISO 8601
    recorded_tasks: int


def replay_figures(evidence: Evidence) -> dict[str, ReplayFigures] | None:
    """By dependency, or None if none was replayed."""
    found = {}
    for name, facts in recordings_in(evidence.run.info).items():
        calls = evidence.all_calls[["dependency", "replay", "task"]]
        own = calls[calls["dependency"] == name]
        counts = {str(result): int(n) for result, n in own["replay"].value_counts().items()}
        adapted, forwarded = counts.get("adapted", 0), counts.get("forwarded", 0)
        missed_by = own["task"][own["replay"].isin(["missed", "forwarded"])].dropna()
        found[name] = ReplayFigures(
            matched=counts.get("matched", 0) + adapted,
            missed=counts.get("missed", 0) + forwarded,
            adapted=adapted,
            forwarded=forwarded,
            missed_task=missed_by.iloc[0] if len(missed_by) else None,
            recording=facts.recording,
            recorded=facts.recorded,
            recorded_tasks=facts.tasks,
        )
    return found or None


def warnings(evidence: Evidence) -> Iterator[str]:
    """Sentences on the misses, and on the tasks that the figures leave out."""
    figures = replay_figures(evidence)
    if figures is None:
        return
    for name, each in figures.items():
        if each.missed:
            asked = words.counted(each.matched + each.missed, "request")
            text = f"The recording of {name} had no reply to {each.missed:,} of {asked}."
            more = "They went to its upstream." if each.forwarded else _why(evidence, name)
            yield f"{text} {more}"
    tasks, calls = evidence.whole.tasks, evidence.whole.calls_with("replay", "task_code", "tied")
    if count := int(is_set_aside(tasks).sum()):
        yield (
            f"Success and latency leave out {words.counted(count, 'task')} that the recording "
            "could not answer. They are counted as interrupted, and not held against the agent."
        )
    adapted = calls[calls["replay"] == "adapted"]
    unsure = share_a_task(tasks, adapted) | (not adapted["tied"].all())
    if count := int((unsure & (tasks["outcome"] == "wrong")).sum()):
        yield (
            f"{words.counted(count, 'wrong task')} may have had a reply that was recorded for "
            "other values. Replay can repeat a value, but cannot compute with it."
        )


def _why(evidence: Evidence, name: str) -> str:
    calls = evidence.all_calls
    errors = calls["error"][(calls["dependency"] == name) & (calls["replay"] == "missed")]
    return f"Most often, {errors.mode().iloc[0].rpartition(': ')[2]}."


def limits(evidence: Evidence) -> Iterator[str]:
    """Sentences on what a replay cannot show."""
    recordings = recordings_in(evidence.run.info)
    if not recordings:
        return
    names = " and ".join(recordings)
    yield (
        f"How {names} would behave under this load: replies were replayed at their recorded pace, "
        "and met only the limits and faults in the profile."
    )
    if tasks := min(facts.tasks for facts in recordings.values()):
        unseen = words.percent(1 - _DOUBT ** (1 / tasks))
        yield (
            f"How often the answers are right: the recording holds {words.counted(tasks, 'task')}, "
            f"which can lack a mistake that is made in up to {unseen} of tasks. Replaying them "
            "more often adds no evidence of that."
        )
    yield from untested_keys(evidence)


def untested_keys(evidence: Evidence) -> Iterator[str]:
    """A sentence for each replayed dependency that writes."""
    dependencies = evidence.run.info.profile.get("dependencies", {})
    for name in recordings_in(evidence.run.info):
        if any(tool["writes"] for tool in dependencies.get(name, {}).get("tools", {}).values()):
            yield f"Whether {name} honours idempotency keys: a replayed write changes nothing."
