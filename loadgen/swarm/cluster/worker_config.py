"""What travels to a worker beside the profile, and what is kept off the wire."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from loadgen.errors import BadInput
from loadgen.profile.files.document import Document
from loadgen.profile.load import Source
from loadgen.records import StageStarted

_STAGES = ("stages", "signoff")
_SCHEDULE = ("seed", "deadline", *_STAGES)
_STAGE_TEXT, _FAULT_TEXT = ("name", "draws"), ("text", "field")
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----.+?-----END \1-----", re.S)


class WorkerConfig(msgspec.Struct):
    """What the master sends to each worker along with the profile."""

    schedule: dict[str, str]  # a digest of each variable that decides which tasks run, and when
    certificates: bytes  # those of `target.ca`


class ProfileEnvironment:
    """The environment variables and certificates that a profile uses. Raises BadInput."""

    def __init__(self, source: Source, key: str) -> None:
        self._source = source
        document = Document(source.name, source.text, os.environ)
        self._ca = document.data["target"].get("ca")
        self.url = str(document.data["target"].get("url", "")).rstrip("/")  # Locust's `host`
        used = [(path, name) for path, names in document.variables.items() for name in names]
        self._schedule = {
            name: hashlib.sha256(os.fsencode(f"{key}/{os.environ[name]}")).hexdigest()
            for path, name in used
            if path[0] in _SCHEDULE and path[-1] not in _FAULT_TEXT
        }
        self._values = {f"${{{name}}}": os.environ[name] for at, name in used if at[0] in _STAGES}

    def pack(self) -> WorkerConfig:
        """Return the `WorkerConfig` for the master to send."""
        pem = Path(self._source.directory, str(self._ca)).read_bytes() if self._ca else b""
        # A PEM file may hold a private key as well.
        return WorkerConfig(self._schedule, b"\n".join(m[0] for m in _CERTIFICATE.finditer(pem)))

    @contextmanager
    def unpacked(self, config: WorkerConfig) -> Iterator[tuple[Source, str | None]]:
        """Check the master's config. Yield the source to load and the certificates' path."""
        for name, digest in self._schedule.items():
            if config.schedule.get(name) != digest:
                raise BadInput(
                    f"{name} shapes the schedule, and differs from the master's; match it"
                )
        if not self._ca:
            yield self._source, None
            return
        with tempfile.TemporaryDirectory() as root:
            source, copy = self._source, Path(root, "ca.pem")
            if not Path(source.directory, str(self._ca)).is_file():
                # Loading looks for the file from the profile's folder, so it gets a stand-in.
                directory = Path(root, source.directory.lstrip("/"))
                copy = Path(os.path.normpath(directory / str(self._ca)))
                if not copy.is_relative_to(root):
                    raise BadInput(
                        "target.ca names a file that is not on this machine; put it there, or "
                        "give its path from the profile's folder and the master will send it"
                    )
                for needed in (directory, copy.parent):
                    needed.mkdir(parents=True, exist_ok=True)
                source = msgspec.structs.replace(source, directory=str(directory))
            copy.write_bytes(config.certificates)
            yield source, str(copy)

    def hide(self, stage: StageStarted) -> StageStarted:
        """Return the stage with `${NAME}` in place of each variable's value in its free text."""
        return _rewritten(stage, {value: label for label, value in self._values.items()})

    def reveal(self, stage: StageStarted) -> StageStarted:
        """Undo `hide`, with this process's own values."""
        return _rewritten(stage, self._values)


def _rewritten(stage: StageStarted, swaps: dict[str, str]) -> StageStarted:
    if not swaps:
        return stage
    pattern = re.compile("|".join(map(re.escape, sorted(swaps, key=len, reverse=True))))

    def within(spec: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        return spec | {k: pattern.sub(lambda m: swaps[m[0]], spec[k]) for k in keys if k in spec}

    faults = [within(fault, _FAULT_TEXT) for fault in stage.spec["faults"]]
    return msgspec.structs.replace(stage, spec=within(stage.spec, _STAGE_TEXT) | {"faults": faults})
