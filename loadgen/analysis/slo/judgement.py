"""The result of judging one objective, and the rule that gives it."""

from typing import Literal

import msgspec

from loadgen.analysis.stats.intervals import Estimate

Result = Literal["pass", "fail", "inconclusive"]
NO_DATA = "no data"  # in place of what was measured


class Judgement(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `objectives` in summary.json."""

    objective: str  # its key in the profile
    stage: str | None = None
    task: str | None = None
    result: Result
    wanted: str
    measured: str
    limit: float
    value: Estimate = Estimate()  # for a percentile, the share within the limit
    note: str | None = None  # why it is inconclusive, and what to do about that
    finding: str | None = None  # what was counted, in plain words; a `note` begins with it
    tasks_needed: int | None = None  # where more tasks would probably decide it

    @property
    def subject(self) -> str:
        return self.objective + (f' of "{self.task}"' if self.task else "")

    @property
    def heading(self) -> str:
        """The subject and its stage, to begin a sentence with."""
        text = self.subject + (f' in "{self.stage}"' if self.stage else "")
        first = text[0].upper() if self.objective.isalpha() else text[0]  # ttft_p95 stays a key
        return first + text[1:]

    @property
    def found(self) -> str:
        """The figure beside its limit, in a sentence."""
        return self.finding or f"{self.measured}; the objective is {self.wanted}."

    @property
    def statement(self) -> str:
        """The result and the figure, without what to do about them."""
        if self.finding and self.result == "inconclusive":
            return f"{self.heading}: {self.finding}"
        verb = {"pass": "met", "fail": "missed", "inconclusive": "is not proven"}[self.result]
        return f"{self.heading} {verb}: {self.found}"

    @property
    def remedy(self) -> str | None:
        """The part of the note that the statement leaves out."""
        return (self.note or "").removeprefix(self.finding or "").strip() or None

    @property
    def sentence(self) -> str:
        return f"{self.statement} {self.remedy}" if self.remedy else self.statement

    def unproven(
        self, finding: str | None, remedy: str | None = None, tasks_needed: int | None = None
    ) -> "Judgement":
        """This judgement made inconclusive, with why and what to do."""
        note = " ".join(filter(None, [finding, remedy])) or None
        return msgspec.structs.replace(
            self, result="inconclusive", note=note, finding=finding, tasks_needed=tasks_needed
        )


def result_of(value: Estimate, limit: float, at_least: bool) -> Result:
    """Pass if the whole interval meets the limit, and fail if none of it does."""
    if value.low is None or value.high is None:
        return "inconclusive"
    if at_least:
        all_meets, none_meets = value.low >= limit, value.high < limit
    else:
        all_meets, none_meets = value.high <= limit, value.low > limit
    if all_meets:
        return "pass"
    return "fail" if none_meets else "inconclusive"


def unmeasured(key: str, wanted: str, limit: float, note: str) -> Judgement:
    """The judgement of an objective for which the run has no data."""
    return Judgement(
        objective=key,
        result="inconclusive",
        wanted=wanted,
        measured=NO_DATA,
        limit=limit,
        note=note,
    )
