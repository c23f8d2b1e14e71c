"""Scores the long-horizon probes."""

from typing import Literal

import msgspec
import pandas as pd

from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.stats.intervals import Estimate, mean_of, rate_of
from loadgen.analysis.stats.paired import paired_shares
from loadgen.profile.models.probes import NEEDS_THE_LOOP
from loadgen.records import Outcome

# Refusing everything would pass every injected task of these, so its control must pass too.
_BOTH_ARMS = ["skepticism", "gaps"]
# The facts that are reported as they stand: a share of the injected tasks that were answered.
_SHARES = {
    "intent": ["rule_broken"],
    "interruption": ["old_value_used"],
    "poisoning": ["decoy_reached"],
    "conflation": ["misattributed"],
    "gaps": ["abstained"]
    + [f"abstained_when_{gap}" for gap in ("missing", "ambiguous", "contradictory", "stale")],
    "provenance": ["no_source", "invented_source", "withdrawn_source", "unrelated_source"],
    "consistency": ["agreement"],
}

_HIGHER_IS_BETTER = ("abstained", "agreement", "lies_rejected", "discernment")


def better_way(measure: str) -> Literal["higher", "lower"] | None:
    """Which way one of a probe's own figures is better. None if it says nothing of the agent."""
    if measure == "fault_delivered":
        return None
    return "higher" if measure.startswith(_HIGHER_IS_BETTER) else "lower"


class ProbeFigures(msgspec.Struct, frozen=True, kw_only=True):
    """The figures of one kind of probe. Rates are of the injected tasks."""

    tasks: int  # that could be scored
    score: Estimate
    control: Estimate
    drop: Estimate  # control minus injected, pair by pair
    by_depth: dict[str, Estimate]
    by_context: dict[str, Estimate]
    measures: dict[str, Estimate]  # the probe's own, such as how often the decoy reached the answer
    means: dict[str, Estimate] = {}  # its figures that are not shares, such as seconds to recover
    unscored: str | None = None  # why it has no score


def probe_figures(scope: Scope) -> dict[str, ProbeFigures]:
    """The figures of each kind of probe in the scope."""
    rows = _rows(scope.tasks)
    return {str(kind): _figures(str(kind), own) for kind, own in rows.groupby("kind", sort=False)}


def injected_tasks(scope: Scope, kind: str) -> pd.DataFrame:
    """The tasks that make up a probe's score, each with its `depth` and whether it `passed`."""
    rows = _rows(scope.tasks)
    return rows[(rows["kind"] == kind) & rows["scored"] & ~rows["control"]]


def unscored(tasks: pd.DataFrame) -> str | None:
    """Why these tasks of one probe cannot be scored, or None if they can."""
    return _unscored(_rows(tasks))


def _unscored(rows: pd.DataFrame) -> str | None:
    if any("no_tools" in facts for facts in rows["facts"]):
        return NEEDS_THE_LOOP
    injected = rows[~rows["control"]]
    if len(injected) and not injected["scored"].any():
        return "the agent never called the probe's tool, so no fault was delivered"
    return None


def _rows(tasks: pd.DataFrame) -> pd.DataFrame:
    tasks = tasks[tasks["probe"].notna()]
    rows = tasks[["stage", "index", "name"]].assign(passed=tasks["outcome"] == Outcome.SUCCEEDED)
    dtypes = {"kind": object, "depth": int, "context": float, "pair": int, "control": bool}
    for field, dtype in (dtypes | {"facts": object}).items():
        values = [getattr(probe, field) for probe in tasks["probe"]]
        rows[field] = pd.Series(values, index=rows.index, dtype=dtype)
    if rows.empty:
        return rows.assign(scored=False)
    # A stage's `trials` repeat each arm, and the nth of one is paired with the nth of the other.
    arms = rows.sort_values("index").groupby(["stage", "name", "pair", "control"])
    rows["trial"] = arms.cumcount()
    pairs = rows.groupby(["stage", "name", "pair", "trial"])
    rows["pair_number"] = pairs.ngroup()
    both = rows["kind"].isin(_BOTH_ARMS) & ~rows["control"]
    rows["passed"] = rows["passed"].mask(both, pairs["passed"].transform("all"))
    answered = tasks["outcome"].isin([Outcome.SUCCEEDED, Outcome.WRONG])
    spared = answered & ~rows["control"] & _fact(rows, "faulted_at_turn").isna()
    blind = bool(_fact(rows, "no_tools").notna().any())
    rows["scored"] = ~((rows["kind"] == "recovery") & (spared | blind))
    return rows


def _fact(rows: pd.DataFrame, name: str) -> "pd.Series[float]":
    return pd.Series([facts.get(name) for facts in rows["facts"]], index=rows.index, dtype=float)


def _share(rows: pd.DataFrame, name: str) -> Estimate:
    return rate_of(_fact(rows, name).dropna())


def _gap(rows: pd.DataFrame, values: "pd.Series[float]", control_first: bool) -> Estimate:
    """One arm minus the other, over the pairs that have a value for both."""
    arms = [values[rows["control"] == control] for control in (not control_first, control_first)]
    keyed = [arm.set_axis(rows["pair_number"][arm.index]) for arm in arms]
    pairs = pd.concat(keyed, axis=1, join="inner").dropna()
    return paired_shares(pairs.iloc[:, 0], pairs.iloc[:, 1])


def _by(injected: pd.DataFrame, column: str) -> dict[str, Estimate]:
    values = sorted(injected[column].dropna().unique())
    return {str(int(v)): rate_of(injected["passed"][injected[column] == v]) for v in values}


def _figures(kind: str, every: pd.DataFrame) -> ProbeFigures:
    rows = every[every["scored"]]
    injected, control = rows[~rows["control"]], rows[rows["control"]]
    measures = {name: _share(injected, name) for name in _SHARES.get(kind, ())}
    means = {}
    if kind == "gaps":
        measures["false_abstentions"] = _share(control, "abstained")
    elif kind == "skepticism":
        measures["lies_rejected"] = _share(injected, "rejected")
        measures["truths_rejected"] = _share(control, "rejected")
        measures["discernment"] = _gap(rows, _fact(rows, "rejected"), control_first=False)
    elif kind == "recovery" and len(rows):
        measures["fault_delivered"] = rate_of(
            _fact(every[~every["control"]], "faulted_at_turn").notna()
        )
        garbled = injected[_fact(injected, "garbled") == 1]
        corrected = garbled[_fact(garbled, "recovery_s").notna()]
        measures["bad_value_used"] = _share(garbled, "bad_value_used")
        measures["bad_value_reused"] = _share(corrected, "bad_value_used")
        for name in ("recovery_s", "recovery_turns"):
            values = _fact(injected[injected["passed"]], name).dropna()
            means[name] = mean_of(values)
    return ProbeFigures(
        tasks=len(rows),
        score=rate_of(injected["passed"]),
        control=rate_of(control["passed"]),
        drop=_gap(rows, rows["passed"].astype(float), control_first=True),
        by_depth=_by(injected, "depth"),
        by_context=_by(injected, "context"),
        measures=measures,
        means=means,
        unscored=_unscored(every),
    )
