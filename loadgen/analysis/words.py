"""Formats figures for sentences and reports."""

import math
from collections.abc import Sequence

from loadgen.analysis.stats.intervals import Estimate

NOTHING = "-"


def percent(share: float | None, limit: float = 0.0) -> str:
    """Formats a share. It never rounds to 0%, to 100% or to `limit` a share that is not that."""
    if share is None:
        return NOTHING
    gap = min(abs(share), abs(1 - share), abs(limit - share))
    decimals = 1 if gap < 1e-12 or gap >= 0.001 else min(6, -math.floor(math.log10(gap)) - 2)
    return f"{share * 100:.{max(decimals, 1)}f}%"


def limit_percent(share: float) -> str:
    """Formats a share from the profile, with no rounding and no trailing zeros."""
    return f"{round(share * 100, 10):g}%"


def interval(rate: Estimate, limit: float = 0.0) -> str:
    if rate.low is None:
        return NOTHING
    return f"{percent(rate.low, limit)} to {percent(rate.high, limit)}"


def points(difference: float) -> str:
    """Formats a difference of two shares in percentage points, with its sign."""
    return f"{round(difference * 100, 1) + 0.0:+.1f}"  # adding zero turns -0.0 into 0.0


def duration(value_s: float | None) -> str:
    if value_s is None:
        return NOTHING
    if value_s < 0.9995:
        return f"{value_s * 1000:.3g} ms" if value_s >= 1e-6 else "0 s"
    if value_s < 120:
        return f"{value_s:.3g} s"
    return f"{value_s / 60:.3g} min" if value_s < 7200 else f"{value_s / 3600:,.1f} h"


def latency(value_ms: float | None, deadline_ms: float | None = None) -> str:
    """Formats a latency. One at the deadline is only known to be longer, as in "> 30 s"."""
    if value_ms is None:
        return NOTHING
    if deadline_ms is not None and value_ms >= deadline_ms - 0.001:
        return f"> {duration(deadline_ms / 1000)}"
    return duration(value_ms / 1000)


def number(value: float | None) -> str:
    """Formats a number to three significant digits, with no exponent."""
    if value is None:
        return NOTHING
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 task" or "1,200 tasks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """The first items and a count of the rest, such as "a, b and 3 more"."""
    shown = separator.join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def times(count: int) -> str:
    """How often, such as "once" or "3 times"."""
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def points_interval(change: Estimate) -> str:
    """Formats the interval of a difference of two shares, in percentage points."""
    return f"{points(change.low or 0)} to {points(change.high or 0)}"


def clipped(text: str, longest: int = 80) -> str:
    """Text from a user or a target, cut so that the sentence around it stays readable."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def joined(items: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def amplification(attempts_a_call: float) -> str:
    """The figure under its name, with its unit for a reader who does not know the name."""
    return f"an amplification of {attempts_a_call:.1f} attempts a call"


def headroom(multiple: float) -> str:
    """Such as "1.99x". It is rounded down, or one just short of its limit would seem to meet it."""
    return f"{math.floor(round(multiple * 100, 9)) / 100:.2f}x"
