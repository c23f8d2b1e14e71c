"""The parts of a sign-off, and the making of their stages."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from loadgen.errors import BadInput
from loadgen.profile.models.stages import Stage
from loadgen.records import Purpose
from loadgen.workload.arrivals import length_s


class Part(NamedTuple):
    """Stages that run back to back. The target may recover before the next part."""

    purpose: Purpose
    stages: list[Stage]
    fallback: "Part | None" = None  # run next, if its fault kept tasks from their later calls


def checked_stage(spec: dict[str, Any]) -> Stage:
    """Return the stage. Raises BadInput if the sign-off's figures take it past a limit."""
    try:
        return Stage.model_validate(spec)
    except ValidationError as error:
        found = error.errors()[0]
        key = next(iter(found["loc"]), "load")
        raise BadInput(
            f'signoff: the stage "{spec["name"]}" is past a limit ({key}: {found["msg"]}); '
            "lower the sign-off's load, `search_up_to`, `burst`, `stage` or count of tasks"
        ) from None


def with_exact_rate(stage: Stage, seed: int) -> Stage:
    """Return the stage with its random arrivals stretched to offer its rate exactly."""
    if not isinstance(stage.rate, float) or not stage.duration:
        return stage
    tasks = max(1, round(stage.rate * stage.duration))
    counted = stage.model_copy(update={"tasks": tasks, "duration": None})
    natural_s = length_s(counted, seed) or stage.duration
    return counted.model_copy(update={"rate": stage.rate * natural_s * stage.rate / tasks})
