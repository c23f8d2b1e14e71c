"""Opens the recordings that a profile names, and checks that they suit it."""

from pathlib import Path

from loadgen.cassettes.format import DependencyKind, Recording, RecordingFacts, read_recording
from loadgen.errors import BadInput
from loadgen.profile.load import Loaded
from loadgen.profile.models.dependencies import Dependency

_KINDS = {"model": "a model", "mcp": "an MCP server", "http": "an HTTP service"}


def kind_of(dependency: Dependency) -> DependencyKind:
    if dependency.is_model:
        return "model"
    return "mcp" if dependency.kind == "mcp" else "http"


def recordings_of(loaded: Loaded) -> dict[str, Recording]:
    """The recording of each dependency that has `replay`; some may share one. Raises BadInput."""
    by_path: dict[Path, Recording] = {}
    found = {}
    for name, dependency in loaded.profile.dependencies.items():
        if not dependency.replayed:
            continue
        written = dependency.replayed.recording
        path = Path(loaded.source.directory, written)
        try:
            if path not in by_path:
                by_path[path] = read_recording(path)
            _require_calls(by_path[path], written, name, dependency)
        except BadInput as error:
            message = loaded.secrets.mask(f"replay: {error}")
            raise loaded.document.error(("dependencies", name, "replay"), message) from None
        found[name] = by_path[path]
    return found


def facts_of(loaded: Loaded) -> dict[str, RecordingFacts]:
    """What reports say of each replayed dependency's recording. Raises BadInput."""
    facts = {}
    for name, (header, calls) in recordings_of(loaded).items():
        settings = loaded.profile.dependencies[name].replayed
        assert settings
        callers = {call.task for call in calls if call.dependency == name}
        tasks = [task for id_, task in header.tasks.items() if id_ in callers or None in callers]
        leaky = sum(task.leaked for task in tasks)
        written = loaded.secrets.mask(settings.recording)
        facts[name] = RecordingFacts(written, header.recorded, len(tasks), leaky)
    return facts


def _require_calls(recording: Recording, written: str, name: str, dependency: Dependency) -> None:
    called = sorted({call.dependency for call in recording.calls})
    if not called:
        raise BadInput(
            f"{written}: the recording holds no call; "
            "point the agent at the gateway's `listen`, and record again"
        )
    if name not in called:
        raise BadInput(
            f'{written}: the recording holds no call to "{name}", only to {", ".join(called)}; '
            "use the name that was recorded, or record this profile"
        )
    if (kind := recording.header.dependencies[name]) != kind_of(dependency):
        raise BadInput(
            f'{written}: "{name}" was recorded as {_KINDS[kind]}, and is '
            f"{_KINDS[kind_of(dependency)]} here; record this profile"
        )
