"""The errors that loadgen raises on purpose.

BadInput    the user can mend it: a wrong profile, a taken port. Exit code 2.
Cancelled   the user stopped it before there was anything to report. Exit code 3.
Broken      one of loadgen's own processes failed. Exit code 4.
CallError   one attempt got no whole reply. It is recorded and never reaches the user.
"""

from typing import Literal

CallErrorKind = Literal["unreachable", "timeout", "connection", "generator"]


class BadInput(Exception):
    """The message names the place, the cause and the mend."""

    exit_code = 2


class Cancelled(Exception):
    exit_code = 3


class Broken(Exception):
    """The message says which process failed, and what it printed."""

    exit_code = 4


class CallError(Exception):
    """`kind` tells whose fault it is.

    unreachable   no connection could be made: refused, no such host, a bad certificate
    timeout       the time allowed passed before the reply was whole
    connection    the peer reset or closed it mid-exchange, or did not speak HTTP
    generator     this machine ran out of descriptors or local ports
    """

    def __init__(self, kind: CallErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
