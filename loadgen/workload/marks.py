"""Marks: short values that name their task wherever they turn up, and digests of other values.

A mark is "ZQ" and twelve letters or digits: a 15-bit keyed checksum, then the task's stage, index
and one of 256 slots, scrambled by that checksum. It cannot be guessed without the run's key, and
a mark from another run does not check out. A task's id is its mark in slot 0.
"""

import hashlib
import re
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from loadgen.profile.secrets import Secrets, is_credential

SLOTS = 256
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
MARK_SHAPE = f"(?i:ZQ[{_ALPHABET}]{{12}})"  # a pattern for anything that looks like a mark
_PAIRS = [first + second for first in _ALPHABET for second in _ALPHABET]
_TO_BASE32 = bytes.maketrans(_ALPHABET.encode(), b"0123456789ABCDEFGHIJKLMNOPQRSTUV")
_CANDIDATE = re.compile(rf"ZQ(?=([{_ALPHABET}]{{12}}))".encode())
_PLACE_BITS, _SUM_BITS, _INDEX_BITS = 45, 15, 28
_DEEPEST = 100
_LONG_BYTES = 16384  # longer data is first reduced by SHA-256, which most processors do in hardware
_MAX_ARGUMENTS, _MAX_NAME_CHARS = 128, 100
_CREDENTIAL_DIGITS = 4  # enough to catch a wrong value, and too few to find the right one by


class Owner(NamedTuple):
    """The task that a mark belongs to."""

    id: str
    stage: int
    place: int  # its index in the stage


class Marks:
    def __init__(self, key: str) -> None:
        self._key = key.encode()
        self._trace_prefix = self.digest(b"trace") + "0"
        self._encode = lru_cache(maxsize=16)(
            self._encode_uncached
        )  # a task's id and its trace share one
        self._owner = lru_cache(maxsize=8192)(self._decode)

    def mark(self, stage: int, index: int, slot: int = 0) -> str:
        number = self._encode((stage << _INDEX_BITS | index) * SLOTS + slot)
        return "ZQ" + "".join([_PAIRS[number >> shift & 1023] for shift in range(50, -1, -10)])

    def owners(self, data: bytes) -> list[Owner]:
        """The tasks whose marks are in `data`, in any letter case, in order of first sight."""
        if not (candidates := _CANDIDATE.findall(data.upper())):
            return []
        found = [self._owner(int(digits.translate(_TO_BASE32), 32)) for digits in candidates]
        return [owner for owner in dict.fromkeys(found) if owner]

    def traceparent(self, stage: int, index: int) -> str:
        """A W3C trace context whose trace id holds the task's id."""
        number = self._encode((stage << _INDEX_BITS | index) * SLOTS)
        return f"00-{self._trace_prefix}{number:015x}-1{number:015x}-01"

    def owner_of_trace(self, traceparent: str) -> Owner | None:
        found = re.match(rf"\w\w-{self._trace_prefix}([\da-f]{{15}})-", traceparent)
        return self._owner(int(found[1], 16)) if found else None

    def digest(self, data: bytes) -> str:
        if len(data) > _LONG_BYTES:
            data = hashlib.sha256(data).digest()
        return hashlib.blake2b(data, key=self._key, digest_size=8).hexdigest()

    def digest_args(self, args: dict[str, Any], secrets: Secrets) -> dict[str, str]:
        """Digests that are equal where values are: 5, 5.0 and the "5" of a URL are one value."""
        digests = {}
        for name, value in islice(args.items(), _MAX_ARGUMENTS):
            digest = self.digest(_canonical(value))
            kept = digest[:_CREDENTIAL_DIGITS] if is_credential(name) else digest
            digests[secrets.name(name, _MAX_NAME_CHARS)] = kept
        return digests

    def _hash(self, purpose: bytes, number: int, bits: int) -> int:
        digest = hashlib.blake2b(purpose + number.to_bytes(8), key=self._key, digest_size=8)
        return int.from_bytes(digest.digest()) >> 64 - bits

    def _encode_uncached(self, place: int) -> int:
        checksum = self._hash(b"sum", place, _SUM_BITS)
        return checksum << _PLACE_BITS | place ^ self._hash(b"pad", checksum, _PLACE_BITS)

    def _decode(self, number: int) -> Owner | None:
        checksum, scrambled = divmod(number, 1 << _PLACE_BITS)
        place = scrambled ^ self._hash(b"pad", checksum, _PLACE_BITS)
        if self._hash(b"sum", place, _SUM_BITS) != checksum:
            return None
        stage, index = divmod(place // SLOTS, 1 << _INDEX_BITS)
        return Owner(self.mark(stage, index), stage, index)


def _canonical(value: Any) -> bytes:
    if isinstance(value, str):
        if re.fullmatch(rf"\s*{MARK_SHAPE}\s*", value):  # it is the same mark in any spelling
            value = value.strip().upper()
        if re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", value):
            value = value.rstrip("0").rstrip(".")
        return bytes(value.encode(errors="replace"))
    return msgspec.json.encode(_whole(value), order="sorted")


def _whole(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list) and depth >= _DEEPEST:
        return None  # JSON can nest deeper than Python can recurse
    if isinstance(value, dict):
        return {key: _whole(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item, depth + 1) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
