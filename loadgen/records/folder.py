"""A run's folder, and the run.json that describes it."""

from pathlib import Path
from typing import Any

import msgspec

from loadgen.errors import BadInput

FORMAT = 1


class Claim(msgspec.Struct):
    """The benchmark score that is claimed for the agent."""

    name: str
    rate: float
    pass_k: dict[str, float] | None = None
    tasks: int | None = None
    trials: int | None = None


class DataFile(msgspec.Struct, frozen=True):
    """The file that a task takes its rows from."""

    file: str
    order: str
    rows: int  # distinct ones


class RunInfo(msgspec.Struct):
    """The contents of run.json, written once before any load is sent."""

    format: int
    name: str
    command: str
    started: str  # ISO 8601, UTC
    seed: int
    key: str  # makes this run's marks and digests its own
    workers: int
    simulated: bool
    profile: dict[str, Any]  # with defaults, and with ${NAME} for values from the environment
    slo: dict[str, Any] | None
    cost: dict[str, Any] | None
    claim: Claim | None
    hashes: dict[str, str]
    versions: dict[str, str]
    workflows: list[str] = []  # the tasks' names, where a locustfile has them in Python
    sees_writes: bool = False  # some tool is declared to write
    max_repeats: int = 10
    max_lag_s: float | None = None
    production: float | None = None  # a sign-off's production load
    warnings: list[str] = []  # about the profile and its files, known before the run
    data: dict[str, DataFile] = {}  # by task name; without files whose rows are interchangeable
    replays: dict[str, Any] = {}  # by dependency, the RecordingFacts of those that have `replay`
    guards: dict[str, Any] = {}  # by dependency, its own `guards` with their real values


class RunFolder:
    """The paths of one run's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.info = path / "run.json"
        self.tasks = path / "tasks.jsonl"
        self.calls = path / "calls.jsonl"
        self.events = path / "events.jsonl"
        self.cleanup = path / "cleanup.jsonl"  # only where a task has `cleanup`
        self.summary = path / "summary.json"
        self.html = path / "report.html"

    def read_info(self) -> RunInfo:
        try:
            document = msgspec.json.decode(self.info.read_bytes())
            if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
                raise BadInput(
                    f"{self.info}: format {document['format']} is from a newer loadgen; upgrade"
                )
            return msgspec.convert(document, RunInfo)
        except OSError as error:
            raise BadInput(
                f"{self.path}: not a run folder (run.json: {error.strerror}); "
                "name a folder that `loadgen run` wrote"
            ) from None
        except msgspec.DecodeError as error:
            raise BadInput(f"{self.info}: damaged ({error})") from None
