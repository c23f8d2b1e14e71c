"""Writes records to JSON Lines files, and reads those as they grow."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from loadgen.records.models import Record

_encoder = msgspec.json.Encoder()


def encode_lines(records: Iterable[Record]) -> bytes:
    return _encoder.encode_lines(records)


def append(path: Path, lines: bytes) -> None:
    """Add whole lines in one write, so that several processes can share a file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        while lines:
            lines = lines[os.write(descriptor, lines) :]
    finally:
        os.close(descriptor)


R = TypeVar("R")
_CHUNK_BYTES = 1 << 16


class Tail(Generic[R]):
    """Reads a records file as it grows. A last line with no end is left for the next read."""

    def __init__(self, path: Path, kind: Any) -> None:
        self._path = path
        self._decode = msgspec.json.Decoder(kind).decode
        self._offset = 0
        self.damaged = 0  # whole lines that could not be read
        self.torn = False

    def read(self) -> Iterator[R]:
        return chain.from_iterable(self._chunks())

    def _chunks(self) -> Iterator[list[R]]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while lines := file.readlines(_CHUNK_BYTES):
                self.torn = not lines[-1].endswith(b"\n")
                whole = lines[: len(lines) - self.torn]
                self._offset += sum(map(len, whole))
                yield self._decoded(whole)
                if self.torn:
                    return

    def _decoded(self, lines: list[bytes]) -> list[R]:
        records = []
        for line in lines:
            try:
                records.append(self._decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                self.damaged += bool(line.strip())
        return records
