"""The errors that loadgen raises on purpose.

BadInput    the user can mend it: a wrong profile, a taken port. Exit code 2.
Cancelled   the user stopped it before there was anything to report. Exit code 3.
Broken      one of loadgen's own processes failed. Exit code 4.
CallError   one attempt got no whole reply. It is recorded and never reaches the user.
"""

from loadgen.failures import Failure, FailureKind


class BadInput(Exception):
    """The message names the place, the cause and the mend."""

    exit_code = 2


class Cancelled(Exception):
    exit_code = 3


class Broken(Exception):
    """The message says which process failed, and what it printed."""

    exit_code = 4


class CallError(Exception):
    """The kind tells whose fault it is."""

    def __init__(self, kind: FailureKind, summary: str, detail: str | None = None) -> None:
        self.kind = kind
        self.failure = Failure(kind, summary, detail)
        super().__init__(str(self.failure))
