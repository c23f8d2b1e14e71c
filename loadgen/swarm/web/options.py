"""What the web UI offers to choose from, profiles and faults, and how it words them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadgen.faults.kinds import web_presets
from loadgen.profile.load import Loaded
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Fault, Stage, kind_label

Spec = dict[str, Any]  # a fault, as it is written in a stage

_WINDOW = ("after", "for")


def profiles_beside(given: Path | None) -> dict[str, Path]:
    """Return the profiles on offer, by file name. A request names one, and never a path."""
    folder = given.parent if given else Path("profiles")
    paths = {path for pattern in ("*.yaml", "*.yml") for path in folder.glob(pattern)}
    if given:
        paths.add(given)
    return {path.name: path for path in sorted(paths) if path.is_file()}


def stamp(path: Path) -> str:
    """Return a text that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_ctime_ns} {status.st_size}"


def untimed(spec: Spec) -> Spec:
    """Return the fault without its `after` and `for`."""
    return {key: value for key, value in spec.items() if key not in _WINDOW}


def faults_of(profile: Profile) -> list[Spec]:
    """Return the faults on offer: the profile's own and the presets, without time windows."""
    found: list[Spec] = []
    for fault in _faults(profile):
        spec = untimed(fault.model_dump(mode="json", exclude_none=True))
        if spec not in found:
            found.append(spec)
    return found


def _faults(profile: Profile) -> Iterator[Fault]:
    for stage in profile.stages:
        yield from stage.faults
    if profile.signoff:
        yield from profile.signoff.faults or ()
    for dependency in profile.all_dependencies:
        if dependency == profile.target.records_as and not profile.target.takes_faults:
            continue
        for spec in web_presets():
            yield Fault.model_validate(spec | {"dependency": dependency})


def fault_words(spec: Spec) -> str:
    """Describe a fault without its dependency, such as "status 503 · 20% of attempts"."""
    head = kind_label(spec["kind"], spec.get("status")).replace("_", " ")
    if "tool" in spec:
        head += f" on {spec['tool']}"
    told = ("dependency", "kind", "status", "tool", "probability")
    settings = [f"{key} {_plain(value)}" for key, value in spec.items() if key not in told]
    if (share := spec.get("probability", 1)) < 1:
        settings.append(f"{share * 100:g}% of attempts")
    return " · ".join([head, *settings])


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return str(value)[:40]


def load_words(stage: Stage) -> str:
    """Describe a stage's load, such as "5 tasks a second" or "1 to 20 users"."""
    first, last = stage.load
    level = f"{first:,.10g}" if first == last else f"{first:,.10g} to {last:,.10g}"
    noun = "task" if stage.rate else "user"
    return f"{level} {noun}{'' if level == '1' else 's'}{' a second' if stage.rate else ''}"


def describe(loaded: Loaded) -> dict[str, Any]:
    """Describe what a Start with this profile would do, for the form."""
    mask, profile = loaded.secrets.mask, loaded.profile
    return {
        "target": mask(profile.place),
        "stages": [
            {
                "name": mask(stage.name),
                "role": stage.role,
                "load": load_words(stage),
                "duration_s": stage.duration,
                "tasks": stage.tasks,
                "faults": [mask(fault.label) for fault in stage.faults],
            }
            for stage in profile.stages
        ],
    }
