"""Finds whether two runs were given the same work, and how else their set-ups differ."""

import json
from collections.abc import Iterator
from typing import Any

from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.guards.settings import guards_in_words
from loadgen.analysis.replay.misses import recordings_in

_LONGEST_VALUE = 70
_SHOWN_BEFORE = 20  # characters ahead of the place where two long values part
_SET_UP = ("target", "dependencies", "slo", "cost")
# The parts of a sign-off that follow from its block alone, whatever the seed and the target.
_FIXED = ("unloaded", "depth", "burst")
_Difference = tuple[str, Any, Any]  # a place, and what each run has there


def differences(before: RunTables, after: RunTables, names: tuple[str, str]) -> list[str]:
    """Each way in which the tasks, the deadline, the load, the faults or a recording differed."""
    found = [*_tasks(before, after), *_deadline(before, after), *_load(before, after)]
    return [_sentence(pair, names) for pair in found] + recordings(before, after, names)


def recordings(before: RunTables, after: RunTables, names: tuple[str, str]) -> list[str]:
    """Each dependency that only one run replayed, or that they replayed from two recordings."""
    old, new = (
        {name: f"the recording made {each.recorded}" for name, each in recordings_in(info).items()}
        for info in (before.info, after.info)
    )
    return [
        f"{name}: {old.get(name, 'not replayed')} in {names[0]}, "
        f"{new.get(name, 'not replayed')} in {names[1]}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]


def guards(before: RunTables, after: RunTables, names: tuple[str, str]) -> list[str]:
    """One sentence if the two runs had different guards, and else none."""
    old, new = ("; ".join(guards_in_words(run)) or "none" for run in (before, after))
    return [] if old == new else [f"guards: {old} in {names[0]}, {new} in {names[1]}"]


def set_up_changes(before: RunTables, after: RunTables, names: tuple[str, str]) -> list[str]:
    """The differences that a comparison is for: the target, and how it is judged and priced."""
    profiles = _without_guards(before.info.profile), _without_guards(after.info.profile)
    found = [pair for key in _SET_UP for pair in _walk(key, *(p.get(key) for p in profiles))]
    found += _walk("seed", before.info.seed, after.info.seed)
    return guards(before, after, names) + [_sentence(pair, names) for pair in found]


def _without_guards(profile: dict[str, Any]) -> dict[str, Any]:
    dependencies = profile.get("dependencies")
    if not dependencies:
        return profile
    bare = {name: each | {"guards": None} for name, each in dependencies.items()}
    return profile | {"dependencies": bare}


def _tasks(before: RunTables, after: RunTables) -> list[_Difference]:
    a, b = before.info, after.info
    if a.workflows or b.workflows:
        found = list(_walk("the locustfile's workflows", a.workflows or None, b.workflows or None))
        hashed = "the code of the locustfile's workflows (hash)"
    else:
        old, new = ({task["name"]: task for task in i.profile.get("tasks", [])} for i in (a, b))
        found = [
            pair
            for name in old | new
            for pair in _walk(f'task "{name}"', old.get(name), new.get(name), separator=", ")
        ]
        found = found or list(_walk("the order of the tasks", ", ".join(old), ", ".join(new)))
        hashed = "a file that the profile names, or a task's value from the environment (hash)"
    return found or list(_walk(hashed, a.hashes.get("tasks"), b.hashes.get("tasks")))


def _deadline(before: RunTables, after: RunTables) -> list[_Difference]:
    """Compares the deadlines that the tasks had, as the profile may only say ${DEADLINE}."""
    given = []
    for run in (before, after):
        usual = [stage.index for stage in run.stages if stage.spec.deadline is None]
        given.append(run.tasks["deadline_s"][run.tasks["stage"].isin(usual)])
    if any(deadlines.empty for deadlines in given):
        return []
    return list(_walk("deadline", *(f"{deadlines.iloc[0]:.12g}s" for deadlines in given)))


def _load(before: RunTables, after: RunTables) -> list[_Difference]:
    signoffs = [run.info.command == "signoff" for run in (before, after)]
    if all(signoffs):
        return _signoff(before, after)
    if any(signoffs):
        return [("command", before.info.command, after.info.command)]
    found = [
        pair for both in zip(before.stages, after.stages, strict=False) for pair in _stage(*both)
    ]
    shorter, longer = sorted((before, after), key=lambda run: len(run.stages))
    # A run that was cut short is void, which is said elsewhere. It was not given other work.
    planned_alike = before.info.profile.get("stages") == after.info.profile.get("stages")
    if (extra := longer.stages[len(shorter.stages) :]) and not (shorter.problems and planned_alike):
        beyond = ", ".join(f'"{stage.spec.name}"' for stage in extra)
        found.insert(0, (f"number of stages ({beyond})", len(before.stages), len(after.stages)))
    return found


def _signoff(before: RunTables, after: RunTables) -> list[_Difference]:
    """Compares two `signoff` blocks. The stages would not do: they depend on how the target did."""
    blocks = [run.info.profile.get("signoff") for run in (before, after)]
    found = list(_walk("signoff", *blocks))
    if found or "${" not in json.dumps(blocks):
        return found
    # Blocks that read the environment can be spelled alike and mean different loads.
    found += _walk("production load", before.info.production, after.info.production)
    fixed = ([s for s in run.stages if s.purpose in _FIXED] for run in (before, after))
    return found or [pair for both in zip(*fixed, strict=False) for pair in _stage(*both)]


def _stage(before: StageRun, after: StageRun) -> Iterator[_Difference]:
    old, new = (
        stage.spec.model_dump(mode="json", by_alias=True, exclude={"guards"})
        for stage in (before, after)
    )
    place = f'stage "{before.spec.name}"'
    old_faults, new_faults = (dict(enumerate(spec.pop("faults"))) for spec in (old, new))
    yield from _walk(place, old, new, separator=", ")
    for at in old_faults | new_faults:
        label = (before if at in old_faults else after).spec.faults[at].label
        fault = f"{place}, fault {at + 1} ({label})"
        yield from _walk(fault, old_faults.get(at), new_faults.get(at), separator=", ")


def _walk(place: str, old: Any, new: Any, *, separator: str = ".") -> Iterator[_Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _walk(f"{place}{separator}{key}", old.get(key), new.get(key))
    elif all(isinstance(v, list) and any(isinstance(i, dict) for i in v) for v in (old, new)):
        for at in range(max(len(old), len(new))):
            yield from _walk(
                f"{place}[{at}]", *(v[at] if at < len(v) else None for v in (old, new))
            )
    elif old != new:
        yield place, old, new


def _sentence(pair: _Difference, names: tuple[str, str]) -> str:
    place, old, new = pair
    if isinstance(old, dict) and new is None:
        return f"{place}: only in {names[0]}"
    if isinstance(new, dict) and old is None:
        return f"{place}: only in {names[1]}"
    texts = [_formatted(value) for value in (old, new)]
    if max(map(len, texts)) > _LONGEST_VALUE:
        alike = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0)
        start = max(0, alike - _SHOWN_BEFORE)
        texts = [_excerpt(text, start, start + _LONGEST_VALUE) for text in texts]
    return f"{place}: {texts[0]} in {names[0]}, {texts[1]} in {names[1]}"


def _excerpt(text: str, start: int, end: int) -> str:
    before = "..." if start else ""
    after = "..." if len(text) > end else ""
    return f"{before}{text[start:end]}{after}"


def _formatted(value: Any) -> str:
    if value is None:
        return "not set"
    return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
