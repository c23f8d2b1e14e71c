"""Makes the folder of a new run, and says in run.json what is about to be run."""

import hashlib
import platform
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from loadgen.cassettes.sources import facts_of
from loadgen.control import Ready
from loadgen.errors import BadInput
from loadgen.profile.load import Loaded
from loadgen.records import FORMAT, Claim, RunFolder, RunInfo
from loadgen.version import __version__
from loadgen.workload.rows import data_files

_LIBRARIES = ("locust", "httpx", "hdrhistogram", "pandas", "tenacity", "anyio")
# Held back on disk and given up when the load ends, so that a full disk still leaves a report.
_RESERVE_BYTES = 2 * 2**20
_RESERVE = ".reserve"


def new_key() -> str:
    return secrets.token_hex(16)


def choose(out: Path | None, name: str) -> RunFolder:
    """Return the folder for a new run, and write nothing yet. Raises BadInput."""
    if out is None:
        slug = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "run"
        stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
        out = Path("results", f"{stamp}-{slug}-{secrets.token_hex(2)}")
    folder = RunFolder(out)
    if out.exists() and not out.is_dir():
        raise BadInput(f"{out}: is a file; give --out a folder")
    if any(path.exists() for path in (folder.info, folder.tasks, folder.calls, folder.events)):
        raise BadInput(
            f"{out}: already holds a run, which is never overwritten; choose another --out"
        )
    return folder


def create(folder: RunFolder, info: RunInfo) -> None:
    """Write run.json, the empty record files and the disk reserve. Raises BadInput."""
    made: list[Path] = []
    contents = {
        folder.info: msgspec.json.format(msgspec.json.encode(info, enc_hook=float)) + b"\n",
        **dict.fromkeys((folder.tasks, folder.calls, folder.events), b""),
        folder.path / _RESERVE: secrets.token_bytes(_RESERVE_BYTES),  # no disk can compress it
    }
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        for path, data in contents.items():
            with path.open("xb") as file:  # of two runs started at once, one gets the folder
                made.append(path)
                file.write(data)
    except OSError as error:
        for path in made:  # or the next try would be told that the folder holds a run
            path.unlink()
        raise BadInput(
            f"{folder.path}: cannot be written ({error.strerror}); choose another --out"
        ) from None


def release_reserve(folder: RunFolder) -> None:
    with suppress(OSError):
        (folder.path / _RESERVE).unlink()


def describe(
    loaded: Loaded, command: str, key: str, ready: Ready, claim: Claim | None, warnings: list[str]
) -> RunInfo:
    """Return the contents of run.json, with secrets masked."""
    profile, stored = loaded.profile, loaded.stored()
    dependencies = profile.dependencies.values()
    plain, mask = profile.model_dump(mode="json", exclude_none=True), loaded.secrets.mask
    resolved, slo, cost = loaded.secrets.mask_json(plain), plain.get("slo"), plain.get("cost")
    files = dict(loaded.source.files)
    agent = files.pop(resolved["target"].get("function", "").rpartition(":")[0], None)
    files |= {
        name: hashlib.sha256(data).hexdigest() for name, data in loaded.source.uploads.items()
    }
    plans_for_production = command in ("signoff", "audit")
    return RunInfo(
        format=FORMAT,
        name=loaded.name,
        command=command,
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        seed=profile.seed,
        key=key,
        workers=ready.workers,
        simulated=profile.simulated or any(d.simulate or d.replay for d in dependencies),
        profile=stored,
        # These are read back, so only their free text is masked, as it is in the records.
        slo=slo and slo | {"tasks": {mask(name): each for name, each in slo["tasks"].items()}},
        cost=cost and cost | {"currency": mask(cost["currency"])},
        claim=claim,
        hashes={
            "profile": _hash(resolved),
            "target": _hash([resolved["target"], agent]),
            "tasks": ready.workflow_hash or _hash([resolved["tasks"], files]),
        },
        versions={"loadgen": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        workflows=ready.tasks if ready.workflow_hash else [],
        sees_writes=profile.sees_writes,
        guards={name: d["guards"] for name, d in plain["dependencies"].items() if "guards" in d},
        max_repeats=profile.max_repeats,
        max_lag_s=profile.generator.max_lag,
        production=profile.signoff.load if profile.signoff and plans_for_production else None,
        warnings=[mask(warning) for warning in warnings],
        data=data_files(loaded),
        replays=msgspec.to_builtins(facts_of(loaded)),
    )


def _hash(value: Any) -> str:
    encoded = msgspec.json.encode(value, order="sorted", enc_hook=float)
    return hashlib.sha256(encoded).hexdigest()[:16]
