"""The keys that make a task a long-horizon probe."""

from typing import Literal

from loadgen.profile.values import Count, Model

ProbeKind = Literal[
    "retention", "intent", "interruption", "poisoning", "conflation", "recovery", "skepticism",
    "gaps", "provenance", "consistency",
]  # fmt: skip


class ProbeKeys(Model):
    probe: ProbeKind | None = None
    """In place of `turns`: a generated test of one long-horizon weakness."""
    depths: list[Count] = [5, 20, 50]

    @property
    def probe_depth(self) -> int:
        """The mean number of turns, for planning."""
        return round(sum(self.depths) / len(self.depths))
