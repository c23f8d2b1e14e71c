"""One reason for a verdict, with what was found kept apart from what to do about it."""

from typing import Literal

import msgspec

# A harm or a failure fails the run, a void makes its figures untrustworthy, a doubt keeps it from
# passing, and a remark decides nothing.
ReasonKind = Literal["harm", "void", "failure", "doubt", "remark"]


class Reason(msgspec.Struct, frozen=True):
    """One entry of `reason_parts`: the entry of `reasons` at the same place, in parts."""

    kind: ReasonKind
    finding: str
    remedy: str | None = None  # it must make sense alone, as reports show it among the advice
    section: str = "objectives"  # the id of the element in report.html that shows the evidence
    task: str | None = None  # an example

    @property
    def sentence(self) -> str:
        return f"{self.finding} {self.remedy}" if self.remedy else self.finding
