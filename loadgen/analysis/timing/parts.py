"""Names the parts of a task's time, for sentences, tables and charts."""

from typing import NamedTuple

from loadgen.analysis.timing.split import AGENT_WORK, BACKOFF, GUARDS, WAITING, TimeSplit

_OWN = {
    WAITING: ("waiting", "waiting"),
    AGENT_WORK: ("agent", "the agent's own work"),
    BACKOFF: ("backoff", "backoff"),
    GUARDS: ("guards", "the guards' queue"),
}
_DEPENDENCY_PREFIX = "dependencies."


class TimePart(NamedTuple):
    key: str  # its path in `time_ms`, such as "waiting" or "dependencies.model"
    label: str

    @property
    def dependency(self) -> str | None:
        name = self.key.removeprefix(_DEPENDENCY_PREFIX)
        return None if name == self.key else name


# What the split leaves of latency. It is `generator_ms`, and has no key in `time_ms`.
OUTSIDE = TimePart("outside", "handshakes and loadgen")


def _of_dependency(name: str) -> TimePart:
    return TimePart(_DEPENDENCY_PREFIX + name, f"calls to {name}")


def all_parts(dependencies: list[str]) -> list[TimePart]:
    """The parts in the order of the columns of `TaskTimes.parts_ms`."""
    return [*(TimePart(*names) for names in _OWN.values()), *map(_of_dependency, dependencies)]


def part_named(key: str) -> TimePart:
    parts = all_parts([key.removeprefix(_DEPENDENCY_PREFIX)])
    return next(part for part in parts if part.key == key)


def known_parts(split: TimeSplit) -> dict[TimePart, float]:
    """The milliseconds of each part that was measured."""
    dependencies = split.dependencies or {}
    values = [split.waiting, split.agent, split.backoff, split.guards_ms, *dependencies.values()]
    pairs = zip(all_parts(list(dependencies)), values, strict=True)
    return {part: value for part, value in pairs if value is not None}
