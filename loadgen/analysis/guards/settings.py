"""Which guards were in force in each stage of a run."""

from typing import Any

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.profile.models.guards import Guards

GuardSettings = dict[str, Any]  # the keys of `guards` that are on, as in the profile
_LISTED = 3


def guards_of(run: RunTables, stage: StageRun) -> dict[str, GuardSettings]:
    """The guards of each dependency that had any during this stage."""
    own = {name: Guards.model_validate(each) for name, each in run.info.guards.items()}
    return {
        name: guards.model_dump(exclude_defaults=True)
        for name, guards in (own | (stage.spec.guards or {})).items()
        if guards.active
    }


def settings_words(settings: GuardSettings) -> str:
    """Such as "concurrency 20, queue 50, cancel"."""
    return ", ".join(
        key if value is True else f"{key} {value:.12g}" for key, value in settings.items()
    )


def reached_stages(run: RunTables) -> list[StageRun]:
    """The stages that the run came to."""
    return [s for s in run.stages if s.end_s > s.start_s]


def guards_in_words(run: RunTables) -> list[str]:
    """Such as `model (concurrency 20)`, with the stages if only some had those guards."""
    stages = reached_stages(run)
    places: dict[str, list[str]] = {}
    for stage in stages:
        for name, settings in guards_of(run, stage).items():
            text = f"{words.clipped(name)} ({settings_words(settings)})"
            places.setdefault(text, []).append(f'"{words.clipped(stage.spec.name)}"')
    return [
        text if len(names) == len(stages) else f"{text} in {words.listed(names, _LISTED)}"
        for text, names in sorted(places.items())
    ]
