"""Reads a user's file as text. This is the one place where a file's bytes are decoded."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import charset_normalizer

from loadgen.errors import BadInput
from loadgen.profile.files.parquet import parquet_text
from loadgen.profile.files.workbooks import workbook_text

Warn = Callable[[str], None]

_UNICODE = ["utf_8", "utf_16", "utf_32"]  # the last two are tried only after a byte-order mark
_CHUNK_BYTES = 2**20
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password; save it as .xlsx with none",
    b"\x1f\x8b": "packed with gzip twice; unpack it",
    b"BZh91AY&SY": "packed with bzip2; unpack it, or use gzip",
    b"\xfd7zXZ\0": "packed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it, or use gzip",
    b"ARROW1\0": "an Arrow file; save it as Parquet",
    b"version https://git-lfs.": "a Git LFS pointer, not the file; run `git lfs pull`",
}


def read_text(path: Path, max_bytes: int, warn: Warn, encoding: str | None = None) -> str:
    """Return a file's text, unpacked if it is gzip. `encoding` is for one that is not Unicode.

    A workbook or a Parquet file comes as text that `read_table` reads. So a worker that is sent
    the text gets the same rows, with no library for those formats.
    """
    with within_memory(str(path)):
        data = _read_bytes(path, max_bytes)
        if data.startswith(b"PK\x03\x04"):
            return workbook_text(str(path), data, max_bytes)
        if data.startswith(b"PAR1\x15"):
            return parquet_text(str(path), data, max_bytes)
        if data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
            raise BadInput(f"{path}: is a tar archive; unpack it")
        for signature, kind in _UNREAD.items():
            if data.startswith(signature):
                raise BadInput(f"{path}: is {kind}")
        return _decode(path, data, warn, encoding)


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    """Turn a lack of memory into an error that names the file."""
    try:
        yield
    except MemoryError as error:
        cause: BaseException | None = error
        while cause:  # the frames of its traceback hold what was read
            cause.__traceback__, cause = None, cause.__context__
        raise BadInput(f"{name}: does not fit in memory; keep fewer rows") from None


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    limit = f"the limit of {max_bytes // 2**20} MiB; shorten it"
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > max_bytes else b"".join(_chunks(file, max_bytes))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadInput(f"{path}: cannot be read ({cause}); check the path") from None
    if max(size, len(data)) > max_bytes:
        raise BadInput(f"{path}: is larger than {limit}")
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        # It is measured first, so that one past the limit is never held.
        if sum(map(len, _chunks(gzip.GzipFile(fileobj=io.BytesIO(data)), max_bytes))) > max_bytes:
            raise BadInput(f"{path}: unpacks to more than {limit}")
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read()
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: is a damaged gzip file ({error}); copy it again") from None


def _chunks(file: io.BufferedIOBase, max_bytes: int) -> Iterator[bytes]:
    """Yield the file's bytes, and stop just past the limit: a pipe has no size, and may not end."""
    size = 0
    for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
        yield chunk
        size += len(chunk)
        if size > max_bytes:
            return


def _decode(path: Path, data: bytes, warn: Warn, encoding: str | None) -> str:
    candidates = [*_UNICODE, encoding or "cp1252"]
    if encoding and encoding.startswith(("utf", "iso2022", "hz")):  # these can pass for UTF-8
        candidates = [encoding]
    # With chunk_size=0 no text is sampled, so the first encoding that fits is taken. Judging by
    # samples refused 63 of 400 Windows-1252 tables, and misread 1 of 300 in UTF-8.
    decoded = charset_normalizer.from_bytes(
        data, cp_isolation=candidates, chunk_size=0, steps=1, preemptive_behaviour=False
    ).best()
    if decoded is None and encoding:
        raise BadInput(f"{path}: is not {encoding} text; mend `encoding`, or save it as UTF-8")
    if decoded is None:
        raise BadInput(f"{path}: is not UTF-8 text; save it as UTF-8, or name a table's `encoding`")
    text = str(decoded).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{path}:{line}: holds a zero byte; remove it, or save the file as UTF-8")
    if decoded.encoding.startswith("utf"):
        return text
    if encoding:
        warn(f"{path} was read as {encoding}, as its `encoding` says.")
    else:
        warn(
            f"{path} is not valid UTF-8, so it was read as Windows-1252. If it has another "
            "encoding or is damaged, its text is garbled. Save it as UTF-8, or name a table's "
            "`encoding`."
        )
    return text
