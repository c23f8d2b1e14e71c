"""One request of an ordinary user, and what Locust's word on it means."""

import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gevent
from geventhttpclient.response import HTTPParseError
from locust.exception import CatchResponseError, ResponseError
from requests.exceptions import ChunkedEncodingError, RequestException, Timeout

from loadgen.failures import Failure, FailureKind
from loadgen.swarm.http.socket_errors import from_os_error

_BY_HAND = (CatchResponseError, ResponseError)
_CONNECTING = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
_MOST_CAUSES = 10
_CUT = Failure(FailureKind.CONNECTION, detail="the reply broke off")


@dataclass(eq=False)
class SentRequest:
    """Filled in as the request goes, so that one cut short can still be recorded."""

    method: str
    url: str  # or the name, of a request that the user's own client reported
    name: str | None  # as given with `name=`
    started_s: float  # these two on the monotonic clock
    ended_s: float | None = None
    options: Any = None  # its headers and body, which may hold credentials
    sender: Any = None  # the greenlet, until the client returns
    response: Any = None
    unread: bool = False  # a stream of which nothing has been read
    cut: bool = False  # a stream that broke off as it was read
    left_behind: bool = False  # a spawned greenlet was still waiting for it when its task ended
    reported: bool = False  # to Locust's `request` event
    error: object = None  # as reported there

    @property
    def status(self) -> int | None:
        status = getattr(self.response, "status_code", None)
        return status if isinstance(status, int) and status else None

    def failure(self) -> Failure | None:
        """Why it failed, if it did. `response.success()` overrules any status."""
        status, error = self.status, self.error
        unanswered = getattr(self.response, "error", None) if status is None else None
        if self.cut:
            return Failure(FailureKind.CONNECTION, detail="the stream broke off")
        if self.reported and not error:
            return None
        if status and status >= 400:
            return Failure.of_status(status, str(error) if isinstance(error, _BY_HAND) else None)
        error = unanswered or error
        if not error:
            return None
        if isinstance(error, BaseException) and (failure := network_failure(error)):
            return failure
        if status or isinstance(error, (*_BY_HAND, AssertionError)):
            return Failure(FailureKind.CHECK, "check failed: response.failure()", str(error))
        kind = FailureKind.CONNECTION if unanswered else FailureKind.REPORTED
        return Failure(kind, f"the request failed with {type(error).__name__}", str(error) or None)


def network_failure(error: BaseException) -> Failure | None:
    """The failure of the network that lies behind a client's exception, if one does."""
    for cause in _causes(error):
        if isinstance(cause, TimeoutError | Timeout | gevent.Timeout):
            return Failure(FailureKind.TIMEOUT, "no reply within the timeout")
        if isinstance(cause, ChunkedEncodingError | HTTPParseError):
            return _CUT
        # The exceptions of `requests` are all OSErrors, even that for bad JSON.
        if isinstance(cause, OSError) and not isinstance(cause, RequestException):
            return from_os_error(cause, connecting=isinstance(cause, _CONNECTING)).failure
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: object = error
    for _ in range(_MOST_CAUSES):
        if not isinstance(cause, BaseException):
            return
        yield cause
        cause = getattr(cause, "original", None) or cause.__cause__ or cause.__context__
