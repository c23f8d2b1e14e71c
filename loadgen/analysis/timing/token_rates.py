"""The time per output token of each turn, and how many tokens went by in a second or a minute."""

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.timing.spans import Layout

MINUTE_S = 60.0  # the window of providers' quotas
_CLEARLY_SLOWER = 1.1  # as the end of a stream that has no token count is timed only roughly


def turn_token_ms(layout: Layout, turns: pd.DataFrame, calls: pd.DataFrame) -> Array:
    """For each turn of the run, its time per output token, or NaN.

    It is that of the agent's own stream. Failing that, it is that of the turn's calls to a model,
    taken together, so that no pause between them counts, unless the agent's stream was slower.
    """
    token_ms: Array = turns["token_ms"].to_numpy().copy()
    call_ms = calls["token_ms"].to_numpy()
    if np.isnan(token_ms).all() and np.isnan(call_ms).all():
        return token_ms
    row, turn = layout.calls.row, layout.spans.turn[layout.calls.span]
    tokens = calls["output_tokens"].to_numpy()[row]
    counted = (turn >= 0) & (tokens > 0) & ~layout.to_agent[row]
    turn, tokens, call_ms = turn[counted], tokens[counted], call_ms[row[counted]]

    def by_turn(values: Array) -> Array:
        return np.bincount(turn, np.nan_to_num(values), len(turns))

    # An agent that reports the sum of several calls has streamed only some of those tokens.
    several = np.bincount(turn, minlength=len(turns)) > 1
    token_ms[several & (by_turn(tokens) == turns["timed_tokens"].to_numpy())] = np.nan
    gaps = np.where(np.isnan(call_ms), 0, tokens - 1)
    all_gaps = by_turn(gaps)
    from_calls = np.isnan(token_ms) & (all_gaps > 0)
    token_ms[from_calls] = by_turn(call_ms * gaps)[from_calls] / all_gaps[from_calls]
    relayed_ms = _relay_ms(layout, turns, calls) / (by_turn(tokens) - 1).clip(min=1)
    slower = from_calls & (relayed_ms > _CLEARLY_SLOWER * token_ms)
    token_ms[slower] = relayed_ms[slower]
    return token_ms


def _relay_ms(layout: Layout, turns: pd.DataFrame, calls: pd.DataFrame) -> Array:
    """For each turn, the length of the agent's stream if that can hold no wait for a call, or NaN.

    An agent may pass tokens on more slowly than its model makes them, and its user sees that pace.
    """
    spans, placed = layout.spans, layout.calls
    kept = (spans.turn[placed.span] >= 0) & ~layout.to_agent[placed.row]
    row, span = placed.row[kept], placed.span[kept]
    turn, start_s, end_s = spans.turn[span], placed.start_s[kept], placed.end_s[kept]
    writing_s = (calls["token_ms"] * (calls["output_tokens"] - 1)).to_numpy()[row] / 1000
    # Halfway to a call's first token, as two processes took the times. Any other call must be over.
    ready_s = np.where(np.isnan(writing_s), end_s, (start_s + end_s - writing_s) / 2)
    first_token_s = spans.start_s[span] + turns["ttft_ms"].to_numpy()[turn] / 1000
    relay_ms: Array = turns["stream_ms"].to_numpy().copy()
    relay_ms[turn[~(np.maximum(ready_s, start_s) <= first_token_s)]] = np.nan
    return relay_ms


def delivery_s(stages: Array, ends_s: Array, length_s: float) -> float:
    """How long the replies took to come: the stages' length, or longer if there was a backlog."""
    firsts_s, lasts_s = np.full(stages.max() + 1, np.inf), np.full(stages.max() + 1, -np.inf)
    np.minimum.at(firsts_s, stages, ends_s)
    np.maximum.at(lasts_s, stages, ends_s)
    order = np.argsort(firsts_s)[: np.isfinite(firsts_s).sum()]
    reach_s = np.maximum.accumulate(lasts_s[order])
    from_s = np.maximum(firsts_s[order], np.append(-np.inf, reach_s[:-1]))
    return max(length_s, float((reach_s - from_s).sum()))


def peak_per_minute(starts_s: Array, tokens: Array, length_s: float) -> int:
    """The most tokens asked for in any 60 s. `starts_s` is in order.

    Stages that are shorter are scaled up, or a short run would seem to fit any quota.
    """
    so_far = np.append(0, tokens.cumsum())
    in_window = so_far[np.searchsorted(starts_s, starts_s + MINUTE_S)] - so_far[:-1]
    return round(float(max(in_window.max(), so_far[-1] * MINUTE_S / length_s)))
