"""Works out the time per output token of a stream, from when its deltas came and its usage.

It is (last token - first) / (output tokens - 1). Wherever the count may cover tokens that the
stream did not show, or the time may cover a tool, the result is None: either would be far off.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import sub
from typing import NamedTuple

TOGETHER_S = 0.001  # deltas this close were sent as one chunk
_SHORTEST_S = 0.002  # a stream that took less was held back by something on the way
_PAUSE_GAPS, _PAUSE_SHARE = 8, 0.03  # a pause is this many usual gaps, and this much of the stream
_TOKEN_BYTES = 8  # deltas that average no more, and hold a word each, are single tokens
_FEWEST_TOKEN_BYTES, _MOST_WORD_TOKENS = 2, 1.5
_UNSEEN_TOKENS = 2  # such as the one that ends a reply

CLOSING_READS = 16  # how many may follow the last token: end marks, usage and keep-alives
# Whether undecoded events of a model's API hold a token. A mistake only makes that token seem late.
find_token = re.compile(
    rb'"delta": ?(?:"|\{.*?"(?:content|text|partial_json|arguments|thinking|reasoning\w*)": ?")[^"]'
).search

# When a read came, how many deltas had come by its end, and how many of those held answer text.
Read = tuple[float, int, int]


class Deltas(NamedTuple):
    """The deltas of one call to a model, or of a whole reply. There is at least one."""

    reads: Sequence[Read]
    pieces: Sequence[str]  # those that held answer text

    @property
    def total(self) -> int:
        return self.reads[-1][1]

    @property
    def all_text(self) -> bool:
        return self.total == len(self.pieces)

    def after(self, deltas: int, pieces: int) -> "Deltas":
        """Without this many deltas from the start, of which `pieces` held text."""
        reads = [(at_s, n - deltas, texts - pieces) for at_s, n, texts in self.reads if n > deltas]
        return Deltas(reads, self.pieces[pieces:])

    def are_one_each(self, tokens: int) -> bool:
        """Whether that many tokens is about one for each delta."""
        return abs(tokens - self.total) <= 0.1 * self.total + _UNSEEN_TOKENS


def joined_reads(reads: list[bytes], times_s: list[float]) -> Iterator[tuple[bytes, float]]:
    """Join the reads that follow a stream's first token, as far as its pace can still be told.

    That needs the time of a burst that they may begin with, and the time of the last token.
    """
    count, burst = len(reads), 1
    while burst < count and times_s[burst] - times_s[burst - 1] <= TOGETHER_S:
        burst += 1
    if burst == 1 and reads[0].count(b"data:") < 2:
        burst = 0
    fed = 0
    for end in (burst, *_closing_cuts(reads, times_s, burst), count):
        if end > fed:
            yield b"".join(reads[fed:end]), times_s[end - 1]
            fed = end


def _closing_cuts(reads: list[bytes], times_s: list[float], fewest: int) -> list[int]:
    """After how many reads the tokens end or, in an agent's own format, may end."""
    first = max(fewest, len(reads) - CLOSING_READS)
    for end in range(len(reads), first, -1):
        if find_token(reads[end - 1]):
            return [end] if times_s[-1] - times_s[end - 1] > TOGETHER_S else []
    gaps_s = list(map(sub, times_s[first + 1 :], times_s[first:]))
    if not gaps_s:
        return []
    long_s = 2 * sorted(gaps_s)[len(gaps_s) // 2] + TOGETHER_S
    return [end for end, gap_s in enumerate(gaps_s, first + 1) if gap_s > long_s]


def model_token_ms(deltas: Deltas, tokens: int, reasoning: int | None) -> float | None:
    """The time per token of one call to a model.

    `reasoning` is the part of `tokens` that the stream may have hidden or summarised. None says
    that there is such a part, of unknown size.
    """
    if reasoning is None:
        return _token_ms(deltas, tokens) if deltas.are_one_each(tokens) else None
    answer = tokens - reasoning
    if deltas.all_text:
        fits = answer <= deltas.total or answer <= _bytes(deltas.pieces) + _UNSEEN_TOKENS
        return _token_ms(deltas, answer) if fits else None
    if not reasoning or deltas.are_one_each(tokens):
        return _token_ms(deltas, tokens)
    thoughts = deltas.total - len(deltas.pieces)
    if deltas.pieces and all(n - texts == thoughts for _, n, texts in deltas.reads if texts):
        return _token_ms(deltas.after(thoughts, 0), answer)
    return _token_ms(deltas, answer) if deltas.are_one_each(answer) else None


def agent_token_ms(deltas: Deltas, tokens: int) -> float | None:
    """The time per token of an agent's reply, whose count may be the sum of several calls."""
    if has_pause(deltas):
        return None
    if deltas.are_one_each(tokens):
        return _token_ms(deltas, tokens)
    if not deltas.all_text:
        return None
    words, size = len("".join(deltas.pieces).split()), _bytes(deltas.pieces)
    most = max(_MOST_WORD_TOKENS * words, size / _FEWEST_TOKEN_BYTES)
    if 1 < words <= deltas.total and size <= _TOKEN_BYTES * deltas.total:
        most = deltas.total
    fits = words - _UNSEEN_TOKENS <= tokens <= most + _UNSEEN_TOKENS
    return _token_ms(deltas, tokens) if fits else None


def has_pause(deltas: Deltas) -> bool:
    """Whether the stream stood still on the way, as it does while an agent runs a tool."""
    times_s = [read[0] for read in deltas.reads]
    if max(map(sub, times_s[1:], times_s), default=0) <= _PAUSE_SHARE * (times_s[-1] - times_s[0]):
        return False
    chunks = [read for read, later in pairwise(deltas.reads) if later[0] - read[0] > TOGETHER_S]
    chunks.append(deltas.reads[-1])
    steps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(chunks)]
    if not steps:
        return False
    # The gap of the middle delta. A read may hold many, so each weighs as much as it holds.
    left = sum(count for _, count in steps) / 2
    for gap_s, count in sorted(steps, key=lambda step: step[0] / step[1]):
        usual_s, left = gap_s / count, left - count
        if left <= 0:
            break
    shortest_s = max(_PAUSE_GAPS * usual_s, _PAUSE_SHARE * (chunks[-1][0] - chunks[0][0]))
    if len(steps) == 1:  # two bursts, which is no pace at all
        return steps[0][1] > 1 and chunks[0][1] > 1
    return any(gap_s > 2 * count * usual_s + shortest_s for gap_s, count in steps)


def _token_ms(deltas: Deltas, tokens: int) -> float | None:
    """The tokens of the first chunk were made before the clock began, so they are left out."""
    first_s, first_deltas, _ = deltas.reads[0]
    for at_s, count, _ in deltas.reads:  # a buffer that is let go may take many reads
        if at_s - first_s > TOGETHER_S * (count - first_deltas):
            break
        first_s, first_deltas = at_s, count
    took_s = deltas.reads[-1][0] - first_s
    if took_s < _SHORTEST_S:
        return None
    share = first_deltas / deltas.total
    if deltas.all_text and not deltas.are_one_each(tokens):
        share = _bytes(deltas.pieces[:first_deltas]) / _bytes(deltas.pieces)
    later = tokens - max(1, round(share * tokens))
    return round(took_s * 1000 / later, 4) if later > 0 else None


def _bytes(pieces: Sequence[str]) -> int:
    return len("".join(pieces).encode(errors="replace"))
