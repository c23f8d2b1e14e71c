"""Writes records to JSON Lines files, and reads those as they grow."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError)


class Tail(Generic[R]):
    """Reads a records file as it grows. A last line with no end is left for the next read."""

    def __init__(self, path: Path, kind: Any) -> None:
        self._path = path
        self._decoder = msgspec.json.Decoder(kind)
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
            while chunk := file.read(_CHUNK_BYTES):
                if not chunk.endswith(b"\n"):
                    chunk += file.readline()
                whole = chunk[: chunk.rfind(b"\n") + 1]
                self.torn = len(whole) < len(chunk)
                self._offset += len(whole)
                yield self._decoded(whole)
                if self.torn:
                    return

    def _decoded(self, lines: bytes) -> list[R]:
        """Decodes all the lines at once or, if that fails, each by itself."""
        with suppress(*_DAMAGE):
            records: list[R] = self._decoder.decode_lines(lines)
            if len(records) == lines.count(b"\n"):
                return records
        records = []
        for line in lines.split(b"\n"):
            try:
                records.append(self._decoder.decode(line))
            except _DAMAGE:
                self.damaged += bool(line.strip())
        return records
