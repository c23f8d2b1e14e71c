"""Notices when a run's folder, or a file of records in it, is deleted or replaced in mid-run."""

import os
from typing import Self

from loadgen.errors import Broken
from loadgen.records import RunFolder


class FolderGuard:
    """Holds a new run's files open, so that no other file can be taken for one of them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        paths = (folder.info, folder.tasks, folder.calls, folder.events)
        self._descriptors = {path: os.open(path, os.O_RDONLY) for path in paths}
        self._sizes = dict.fromkeys(paths, 0)

    def damage(self) -> str | None:
        """Return a sentence about the first file that has lost records, if one has."""
        for path, descriptor in self._descriptors.items():
            held = os.fstat(descriptor)
            if not (path.exists() and os.path.samestat(held, path.stat())):
                return f"{path.name} was deleted or replaced during the run."
            if held.st_size < self._sizes[path]:
                return f"{path.name} was cut short during the run."
            self._sizes[path] = held.st_size
        return None

    def require_folder(self) -> None:
        """Raise Broken if too little is left to report on."""
        info = self._folder.info
        if not (info.exists() and os.path.samestat(os.fstat(self._descriptors[info]), info.stat())):
            raise Broken(
                f"{self._folder.path}: was deleted or moved during the run. "
                "Load was sent, and has stopped, but there is no report."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._descriptors.values():
            os.close(descriptor)
