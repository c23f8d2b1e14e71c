"""Decodes a reply that was compressed, though loadgen always asks for none."""

import zlib
from collections.abc import Iterator

from loadgen.errors import CallError
from loadgen.failures import FailureKind

ENCODINGS = ("gzip", "x-gzip", "deflate")
_STEP_BYTES = 2**20


class Inflater:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._member: zlib._Decompress | None = None

    @property
    def cut_short(self) -> bool:
        return self._member is not None and not self._member.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the decoded bytes in pieces, so that memory stays bounded. Raises CallError."""
        more = bool(data)
        while more:
            if self._member is None or self._member.eof:
                self._member = zlib.decompressobj(self._window_bits(data[0]))
            try:
                piece = self._member.decompress(data, _STEP_BYTES)
            except zlib.error:
                raise CallError(FailureKind.CONNECTION, "the compressed reply is corrupt") from None
            if piece:
                yield piece
            if self._member.eof:
                data = self._member.unused_data  # gzip allows one member after another
                more = bool(data)
            else:
                data = self._member.unconsumed_tail
                more = bool(data) or len(piece) == _STEP_BYTES

    def _window_bits(self, first_byte: int) -> int:
        if self._encoding not in ENCODINGS:
            raise CallError(
                FailureKind.CONNECTION, "the reply is compressed, and not with gzip or deflate"
            )
        if self._encoding == "deflate":  # sent both with and without zlib's header
            return zlib.MAX_WBITS if first_byte & 0x0F == zlib.DEFLATED else -zlib.MAX_WBITS
        return zlib.MAX_WBITS | 16
