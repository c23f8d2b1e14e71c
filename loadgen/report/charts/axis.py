"""A chart's axes: the range of values that each covers, and its ticks."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loadgen.analysis import words

_SLACK = 1e-9  # of a step, so that a rounding error does not cost the tick at an end


class Axis(NamedTuple):
    start: float  # the value at the left, or at the bottom
    end: float
    ticks: Sequence[tuple[float, str]] = ()
    title: str = ""

    def share(self, value: float) -> float:
        """How far along the value lies: 0 at the start and 1 at the end."""
        return (value - self.start) / (self.end - self.start)

    def covers(self, value: float) -> bool:
        return 0 <= self.share(value) <= 1


def round_values(low: float, high: float, most: int, whole: bool = False) -> list[float]:
    """The multiples in a range of the least step, like 0.1, 2 or 50, that fits `most` times."""
    least = max((high - low) / most, 1 if whole else 0)
    exponent = math.floor(math.log10(least))
    steps = (factor * 10.0**exponent for factor in (1, 2, 5, 10))
    step = next(step for step in steps if step >= least * (1 - _SLACK))
    first, last = math.ceil(low / step - _SLACK), math.floor(high / step + _SLACK)
    return [round(count * step, -exponent) for count in range(first, last + 1)]


def linear(
    start: float,
    end: float,
    label: Callable[[float], str],
    most: int = 5,
    whole: bool = False,
    title: str = "",
) -> Axis:
    """An axis with round ticks, and at most `most` steps between them."""
    if start == end:
        end = start + 1
    values = round_values(min(start, end), max(start, end), most, whole)
    return Axis(start, end, [(value, label(value)) for value in values], title)


def counts(values: Sequence[float], title: str, most: int = 6) -> Axis:
    """An axis of whole numbers that leaves a little room on each side of the values."""
    low, high = min(values), max(values)
    room = 0.05 * (high - low) or 1
    return linear(low - room, high + room, words.number, most, whole=True, title=title)


def shares(lowest: float, highest: float = 1) -> Axis:
    """An axis from just under the lowest share to 100%, over ten points or more."""
    top = max(highest, 1)
    span = max(top - lowest, 0.1)
    bottom = max(top - 1.1 * span, min(lowest, 0) - 0.03)  # a probe's score may be negative
    return linear(bottom, top + 0.04 * span, words.limit_percent, 6)


def rows(names: Sequence[str]) -> Axis:
    """An axis with a name at 0, 1, 2 and so on, from the top down."""
    return Axis(len(names) - 0.5, -0.5, list(enumerate(names)))


def seconds(value_s: float) -> str:
    """A tick's label. It keeps its round number where `words.duration` would change unit."""
    return words.duration(value_s) if value_s < 120 else f"{value_s:,.0f} s"
