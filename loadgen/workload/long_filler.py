"""Draws many words at once with numpy. The text is the one that `Random.choices` would give.

Both use the Mersenne Twister, and make a number from it in the same way. Importing numpy takes a
tenth of a second, so only a profile with a long text loads this module.
"""

from collections.abc import Sequence
from random import Random

import numpy as np

_WORD_BYTES = 8
_BLOCK_WORDS = 4096  # larger arrays get fresh pages from the system, which costs more than the work


class WordDrawer:
    """Draws from these words, each of which has at most eight ASCII letters."""

    def __init__(self, words: Sequence[str]) -> None:
        padded = b"".join(word.encode("ascii").ljust(_WORD_BYTES) for word in words)
        self._padded = np.frombuffer(padded, np.uint64).reshape(len(words))
        self._sizes = np.array([len(word) + 1 for word in words], np.intp)
        self._twister = np.random.RandomState(0)

    def text(self, count: int, random: Random) -> str:
        """That many words with spaces between. `random` moves on as if it had drawn them."""
        version, state, gauss = random.getstate()
        self._twister.set_state(("MT19937", state[:-1], state[-1]))  # type: ignore[arg-type]
        sizes = [min(_BLOCK_WORDS, count - done) for done in range(0, count, _BLOCK_WORDS)]
        text = " ".join(map(self._block, sizes))
        after = self._twister.get_state(legacy=False)["state"]
        random.setstate((version, (*after["key"].tolist(), after["pos"]), gauss))
        return text

    def _block(self, count: int) -> str:
        chosen = (self._twister.random_sample(count) * len(self._sizes)).astype(np.intp)
        starts = np.zeros(count + 1, np.intp)
        self._sizes.take(chosen).cumsum(out=starts[1:])
        size = int(starts[-1])
        text = bytearray(b" ") * (size + _WORD_BYTES)
        # Each word is written as one number, from left to right, over the padding of the last.
        at_each_byte = np.ndarray(size, np.uint64, text, strides=(1,))
        at_each_byte[starts[:-1]] = self._padded.take(chosen)
        return str(memoryview(text)[: size - 1], "ascii")
