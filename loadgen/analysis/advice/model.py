"""One piece of advice: its words, its weight and where its evidence is."""

from dataclasses import dataclass
from enum import IntEnum

import msgspec

FAILURES, OBJECTIVES = "failure-modes", "objectives"  # sections that many rules point to
LATENCY = "latency"  # the topic of all advice on slow tasks


class Weight(IntEnum):
    """How much a piece of advice matters. The heaviest is shown first."""

    HABIT = 1  # worth changing, though the verdict does not rest on it
    UNPROVEN = 2  # what to run, to decide an inconclusive result
    FAILURES = 3  # why tasks failed, or an objective was missed
    SLOWNESS = 4  # where the time went, in a run that was too slow
    OUTAGE = 5  # a retry storm, or no recovery
    INVALID_RUN = 6  # the run cannot be trusted, or the target was down
    HARM = 7  # a harmful write or a leak


class AdviceEvidence(msgspec.Struct, frozen=True):
    """One entry of `advice_evidence`: where the advice at the same place in `advice` is shown."""

    section: str  # the id of an element in report.html
    task: str | None = None  # the id of an example task


@dataclass(frozen=True)
class Advice:
    """A figure of this run and what to do about it, in one or two plain sentences."""

    text: str
    weight: Weight
    section: str  # the id of an element in report.html
    task: str | None = None  # an example, which is linked to if the page shows it
    share: float = 0.0  # of the tasks or the time that it concerns; it orders equal weights
    topic: str | None = None  # of several pieces on one topic, such as "latency", one is kept

    @property
    def evidence(self) -> AdviceEvidence:
        return AdviceEvidence(self.section, self.task)
