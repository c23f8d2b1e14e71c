"""Turns an ordinary user's requests into call records, and keeps secrets out of their names."""

import os
import re
import time
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from locust.stats import RequestStats, StatsError

from loadgen.failures import Failure, FailureKind
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.secrets import HIDDEN, Secrets, credentials_in, is_credential
from loadgen.recording.recorder import Observed
from loadgen.records import TurnRecord
from loadgen.swarm.ordinary.sent_request import SentRequest
from loadgen.targets.core.context import Shared
from loadgen.targets.task import TaskRun

_MOST_LABELS = 100  # the report has a row for each
_LABEL_CHARS = 100
_SHORTEST_SECRET = 8  # of the environment's, which also holds settings such as AUTH=1
_ID = re.compile(r"(?<=/)(?!v\d+(?:/|$))(?:\d+|(?=[^/]*\d)[^/]{6,})(?=/|$)")


class RequestRecords:
    """Records the requests of one run, in the run folder and in Locust's statistics."""

    def __init__(self, shared: Shared, stats: RequestStats) -> None:
        self._shared = shared
        self._stats = stats
        self._labels: set[str] = set()
        self._environment = Secrets(
            {
                value: f"${{{name}}}"
                for name, value in os.environ.items()
                if is_credential(name.replace("_", "-")) and len(value) >= _SHORTEST_SECRET
            }
        )
        stats.log_request = self._log_request  # type: ignore[method-assign,assignment]
        stats.log_error = self._log_error  # type: ignore[method-assign]

    def mask(self, text: str, requests: list[SentRequest] | None = None) -> str:
        """The text without known secrets, nor the credentials in its URLs or in `requests`."""
        text = self._environment.mask(self._shared.loaded.secrets.mask(text))
        sources: list[Any] = [text]
        for sent in requests or ():
            sources += [sent.url, sent.options, _headers(getattr(sent.response, "request", None))]
        return _hiding(frozenset(credentials_in(sources))).mask(text)

    def label(self, sent: SentRequest) -> str:
        """The request's method and name. With no name, its path stands, with `{id}` for ids."""
        place = sent.name or _ID.sub("{id}", urlsplit(self.mask(sent.url)).path or "/")
        label = f"{sent.method} {place}"
        if label in self._labels:
            return label
        label = self.mask(label)[:_LABEL_CHARS]
        if len(self._labels) < _MOST_LABELS:
            self._labels.add(label)
        return label if label in self._labels else "other requests"

    def record(
        self, task: TaskRun, number: int, sent: SentRequest, failure: Failure | None
    ) -> None:
        """Record one request of a task as a turn and as a call."""
        shared, label = self._shared, self.label(sent)
        started_s = sent.started_s - shared.origin_s
        ended_s = (sent.ended_s or time.monotonic()) - shared.origin_s
        took_ms = round((ended_s - started_s) * 1000, 3)
        task.add_turn(TurnRecord(took_ms, failure is None, round(started_s, 6), said=label))
        headers = _headers(sent.response)
        shared.simulated |= "x-loadgen-simulated" in headers
        if shared.loaded.profile.gateway_for(sent.url):  # which has recorded it
            return
        if failure and failure.kind is FailureKind.CHECK:  # a kind that only tasks have
            failure = Failure(FailureKind.REPORTED)
        seen = Observed(
            dependency=AGENT,
            key=shared.marks.digest(f"{sent.method} {sent.url}".encode(errors="replace")),
            started_s=started_s,
            ended_s=ended_s,
            task=task.job.owner.id,
            call=number,  # each has its own, as Locust never retries
            tool=label,
            polls=True,  # so a repeat is what the file asked for, and no loop
            forwarded=failure is None or failure.kind is not FailureKind.UNREACHABLE,
            status=sent.status,
            headers=headers,
            failure=failure,
        )
        shared.calls.append(shared.recorder.record(seen))

    def count_unreported(self, sent: SentRequest, failure: Failure | None) -> None:
        """Add the request to Locust's statistics, if its `with` block raised or it never ended."""
        if sent.reported or sent.left_behind:  # Locust has counted it, or will
            return
        parts = urlsplit(sent.url)
        name = sent.name or (f"{parts.path}?{parts.query}" if parts.query else parts.path)
        took_ms = ((sent.ended_s or time.monotonic()) - sent.started_s) * 1000
        self._log_request(sent.method, name, took_ms, 0)
        if failure:
            self._log_error(sent.method, name, failure.reason)

    def _log_request(self, method: str, name: str, took_ms: Any, length: int) -> None:
        RequestStats.log_request(self._stats, method, self.mask(str(name)), took_ms, length)

    def _log_error(self, method: str, name: str, error: Any) -> None:
        words = self.mask(StatsError.parse_error(error))
        RequestStats.log_error(self._stats, method, self.mask(str(name)), words)


@lru_cache(maxsize=1024)
def _hiding(credentials: frozenset[str]) -> Secrets:
    return Secrets(dict.fromkeys(credentials, HIDDEN))


def _headers(message: Any) -> dict[str, str]:
    """The headers of a request or a response of any client, by their names in lower case."""
    headers = getattr(message, "headers", None)
    if headers is None or not hasattr(headers, "items"):
        return {}
    return {str(name).lower(): str(value) for name, value in headers.items()}
