"""Whether a dependency was overloaded, and the limit and queue that its calls suggest."""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from loadgen.analysis.data.tables import forwarded_at_s
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import latencies_ms
from loadgen.failures import FailureKind
from loadgen.profile.models.objectives import PercentileLimit

_OVERLOAD_STATUSES = (408, 429, 502, 503, 504, 529)
_REJECTIONS = (429, 503, 529)  # these take no slot
_SLOW = 1.5  # times the p90 of attempts at light load
_NOISE = 0.02  # of a task's time: a smaller delay of one attempt is not slowness
_FEWEST_LIGHT = 10  # attempts
_LIGHTEST = 0.1  # of the attempts, by how many were open: those that stand in for a baseline
_NOTABLE = 0.05  # of the attempts, beyond twice the share at light load
_WINDOW = 4  # times an attempt's usual length: throughput is measured over this long
_HEADROOM = 1.2
_MOST = 0.5
_SPARE_USED = 0.5  # of the time that an attempt can spare, by a full queue


class Strain:
    """The attempts that reached one dependency, apart from those that a fault spoilt."""

    def __init__(self, evidence: Evidence, dependency: str) -> None:
        self._evidence = evidence
        calls = evidence.whole.calls
        calls = self._offered = calls[calls["dependency"] == dependency]
        # A quota is a limit of the dependency's own, which a guard may keep the agent under.
        real = calls["fault"].isna() | (calls["fault"] == "rate_limit")
        calls = calls[real & calls["forwarded"]]
        sent_s = forwarded_at_s(calls)
        self._calls = calls.assign(
            sent_s=sent_s,
            took_s=calls["ended_s"] - sent_s,
            rejected=calls["status"].isin(_REJECTIONS),
            pushed_back=calls["status"].isin(_OVERLOAD_STATUSES)
            | calls["failure"].isin([FailureKind.TIMEOUT, FailureKind.CONNECTION]),
        )
        self._calls["company"] = _others_open(self._calls, self._calls[~self._calls["rejected"]])

    @cached_property
    def _full_at(self) -> int | None:
        """How many attempts it usually had open when it rejected another."""
        company = self._calls["company"][self._calls["rejected"]]
        return int(company.quantile(0.5, interpolation="lower")) if len(company) else None

    @cached_property
    def _light(self) -> pd.DataFrame:
        """The attempts of the baseline or, with none, those that had the least company."""
        calls, stages = self._calls, self._evidence.run.stages
        unloaded = calls["stage"].isin([s.index for s in stages if s.spec.role == "baseline"])
        if unloaded.sum() >= _FEWEST_LIGHT:
            return calls[unloaded]
        count = max(_FEWEST_LIGHT, round(_LIGHTEST * (~calls["failed"]).sum()))
        if self._full_at and (calls["company"] < self._full_at).any():
            calls = calls[calls["company"] < self._full_at]
        return calls.sort_values(["company", "sent_s"]).head(count)

    @cached_property
    def _usual_s(self) -> "pd.Series[float]":
        return self._light["took_s"][~self._light["failed"]]

    @cached_property
    def _task_s(self) -> float:
        """How long a task takes at light load."""
        unloaded_ms = latencies_ms(self._evidence.unloaded.tasks)
        if len(unloaded_ms):
            return float(unloaded_ms.median()) / 1000
        all_ms = latencies_ms(self._evidence.whole.tasks)
        return float(all_ms.quantile(_LIGHTEST)) / 1000 if len(all_ms) else 0.0

    def _troubled(self, calls: pd.DataFrame) -> "pd.Series[bool]":
        slow_s = _SLOW * float(self._usual_s.quantile(0.9)) + _NOISE * self._task_s
        return calls["pushed_back"] | (calls["took_s"] > slow_s)

    def troubled_share(self, stages: Collection[int]) -> float:
        """The share of attempts that were slow or turned away. 0 if light load explains it."""
        own = self._calls[self._calls["stage"].isin(stages)]
        if own.empty or self._usual_s.empty:
            return 0.0
        share, usual = (float(self._troubled(each).mean()) for each in (own, self._light))
        return share if share > min(2 * usual, (1 + usual) / 2) + _NOTABLE else 0.0

    def explains_waiting(self, stages: Collection[int]) -> bool:
        """Whether it was slow enough on the whole, or refused enough, to tie up an agent."""
        if not self.troubled_share(stages):
            return False
        own = self._calls[self._calls["stage"].isin(stages)]
        slow = own["took_s"].mean() > _SLOW * self._usual_s.mean()
        return bool(slow or own["pushed_back"].mean() > _NOTABLE)

    def amplification(self, stages: Collection[int]) -> float:
        logical = self._offered["logical"][self._offered["stage"].isin(stages)]
        return len(logical) / logical.nunique() if len(logical) else 1.0

    @cached_property
    def capacity(self) -> int | None:
        """The most attempts that it was seen to serve at once, at about their usual speed.

        A short queue inside the dependency also looks like that. So it is no more than Little's
        law gives for the best throughput, with a little to spare. One that rejects attempts in
        place of a queue shows its own limit.
        """
        calls = self._calls
        good = calls[~calls["failed"] & ~self._troubled(calls)]
        if good.empty or self._usual_s.empty:
            return None
        most_open = int(np.quantile(_others_open(good, good), 0.99, method="higher")) + 1
        if self._full_at and calls["rejected"].sum() > _MOST * self._troubled(calls).sum():
            most_open = min(most_open, self._full_at)
            if (self._troubled(calls) & ~calls["rejected"]).sum() <= _NOTABLE * len(good):
                return most_open
        ends_s = np.sort(calls["ended_s"][~calls["failed"]])
        window_ends = np.searchsorted(ends_s, ends_s + _WINDOW * self._usual_s.mean())
        most_served = (window_ends - np.arange(len(ends_s))).max()
        return max(min(most_open, math.ceil(_HEADROOM * most_served / _WINDOW)), 1)

    def queue_for(self, limit: int, stages: Collection[int]) -> int:
        """A queue so short that an attempt at its end still has time to be served."""
        evidence, usual_s = self._evidence, float(self._usual_s.mean())
        tasks = evidence.where(lambda stage: stage.index in stages).tasks
        allowed_s = [float(tasks["deadline_s"].min())]
        limits = evidence.slo.limits() if evidence.slo else {}
        for each in limits.values():
            if isinstance(each, PercentileLimit) and not each.prefix:
                allowed_s.append(each.limit_s)
        spare_s = (min(allowed_s) - self._task_s) / self._calls_a_task()
        left = self._offered[self._offered["failure"] == FailureKind.TIMEOUT]
        if len(left):  # the agent's own timeout
            spare_s = min(spare_s, float((left["ended_s"] - left["started_s"]).median()) - usual_s)
        return max(math.floor(_SPARE_USED * spare_s * limit / usual_s), 0) if usual_s else 0

    def _calls_a_task(self) -> float:
        calls, whole = self._offered, self._evidence.whole
        whole_tasks = calls[calls["task"].isin(whole.tasks["id"][whole.answered])]
        if len(whole_tasks):
            return float(whole_tasks.groupby("task")["logical"].nunique().mean())
        return max(calls["logical"].nunique() / len(whole.tasks), 1.0)


def _others_open(calls: pd.DataFrame, among: pd.DataFrame) -> np.ndarray:
    """For each attempt, how many others of `among` were open as it was sent."""
    sent_s = calls["sent_s"].to_numpy()
    begun = np.searchsorted(np.sort(among["sent_s"]), sent_s, side="right")
    ended = np.searchsorted(np.sort(among["ended_s"]), sent_s, side="right")
    return np.asarray(np.maximum(begun - ended - calls.index.isin(among.index), 0))
