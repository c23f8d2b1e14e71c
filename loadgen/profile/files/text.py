"""Reads and decodes a user's text file."""

import io
from collections.abc import Callable
from pathlib import Path

import charset_normalizer

from loadgen.errors import BadInput

Warn = Callable[[str], None]

_FALLBACK = "cp1252"
_ENCODINGS = ["utf_8", "utf_16", _FALLBACK]  # UTF-16 is tried only after a byte-order mark


def read_text(path: Path, max_bytes: int, warn: Warn) -> str:
    """Return a file's text: UTF-8, UTF-16 with a byte-order mark, or else Windows-1252.

    Nearly any bytes fit Windows-1252, so that is a guess, and `warn` is told of it.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(data) > max_bytes:
        raise BadInput(f"{path}: is larger than the limit of {max_bytes // 2**20} MiB; shorten it")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise BadInput(f"{path}: is a workbook or an archive, not text; save it as CSV in UTF-8")
    # With chunk_size=0 no text is sampled, so the first encoding that fits is taken. Judging by
    # samples refused 63 of 400 Windows-1252 tables, and misread 1 of 300 in UTF-8.
    decoded = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, chunk_size=0, steps=1, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise BadInput(f"{path}: is not UTF-8 text; save it as UTF-8")
    text = str(decoded)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{path}:{line}: holds a zero byte; remove it, or save the file as UTF-8")
    if decoded.encoding == _FALLBACK:
        warn(
            f"{path} is not valid UTF-8, so it was read as Windows-1252. If it has another "
            "encoding or is damaged, its text is garbled. Save it as UTF-8."
        )
    return io.StringIO(text, newline=None).read()
