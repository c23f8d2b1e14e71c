"""Scores the long-horizon probes."""

import msgspec
import pandas as pd

from loadgen.analysis.figures import Scope
from loadgen.analysis.intervals import Rate


class ProbeFigures(msgspec.Struct, frozen=True, kw_only=True):
    """Rates are of the injected tasks, and higher is better."""

    tasks: int  # that could be scored
    score: Rate
    control: Rate
    drop: Rate  # control minus injected, pair by pair
    by_depth: dict[str, Rate]
    by_context: dict[str, Rate]
    measures: dict[str, Rate]  # the probe's own, such as how often the decoy reached the answer
    unscored: str | None = None  # why it has no score


def scores(scope: Scope) -> pd.DataFrame:
    """A row for each probe task that can be scored, in schedule order, with the index of `tasks`.

    Columns: stage, index, name, kind, depth, context, pair, control, passed.
    """
    columns = ["stage", "index", "name", "kind", "depth", "context", "pair", "control", "passed"]
    return pd.DataFrame(columns=columns)


def probe_figures(scope: Scope) -> dict[str, ProbeFigures]:
    """By the kind of probe."""
    return {}
