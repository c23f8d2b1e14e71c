"""Sees every request of an ordinary user, and tells which task or hook it belongs to.

Locust's `request` event is not enough. It is not fired for a request that meets the deadline, nor
for one whose `with` block raises, and the server has seen both.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

import gevent
from gevent.event import Event
from locust import clients, events
from locust.clients import HttpSession
from locust.contrib import fasthttp

from loadgen.swarm import locust_internals
from loadgen.swarm.ordinary.sent_request import SentRequest
from loadgen.swarm.ordinary.user_greenlet import Overdue

_KEY = "loadgen_request_log"
_MOST_OVERDUE_REQUESTS = 10

OnStray = Callable[[SentRequest], None]  # told of a request that outlived its task or hook


class RequestLog:
    """The requests of one task or hook, with those of the greenlets that it spawns."""

    def __init__(self, on_stray: OnStray, traceparent: str | None = None) -> None:
        self.requests: list[SentRequest] = []
        self.traceparent = traceparent
        self._on_stray = on_stray
        self._greenlet = None
        self._spawned: list[Any] = []  # the other greenlets that sent a request
        self.block_errors: list[BaseException] = []  # that ended a `with` block, unseen by Locust
        self.is_open = True
        self._overdue = False
        self._overdue_requests = 0

    def enter(self) -> None:
        """Make this the log of the current greenlet, and of those that it goes on to spawn."""
        self._greenlet = gevent.getcurrent()
        gevent.getcurrent().spawn_tree_locals = {_KEY: self}

    def close(self, overdue: bool) -> None:
        self.is_open, self._overdue = False, overdue
        for sent in self.requests:
            sent.left_behind = sent.sender not in (None, self._greenlet)
            if sent.left_behind and not overdue:
                self._on_stray(sent)

    def add(self, sent: SentRequest) -> None:
        if self.is_open:
            self.requests.append(sent)
            if gevent.getcurrent() is not self._greenlet:
                self._spawned.append(gevent.getcurrent())
        self.note_if_stray(sent)

    def note_if_stray(self, sent: SentRequest) -> None:
        if not self.is_open and not self._overdue:
            self._on_stray(sent)

    @property
    def lost_errors(self) -> list[BaseException]:
        """Exceptions that ended a `with` block or a greenlet. The task may not have raised them."""
        raised = (getattr(greenlet, "exception", None) for greenlet in self._spawned)
        return [*self.block_errors, *(error for error in raised if error is not None)]

    def refuse_if_overdue(self) -> None:
        """Stop code that has swallowed its deadline. A `finally` block may still tidy up."""
        if not self._overdue:
            return
        self._overdue_requests += 1
        if self._overdue_requests > _MOST_OVERDUE_REQUESTS:
            Event().wait()  # a loop that swallows everything would otherwise spin for ever
        if not isinstance(sys.exception(), Overdue):
            raise Overdue

    def find(self, response: object) -> SentRequest | None:
        """The request that an event is about, if an HTTP client of Locust's sent it."""
        for sent in reversed(self.requests):
            answered = response is not None and sent.response is response
            if not sent.reported and (answered or sent.sender is gevent.getcurrent()):
                return sent
        return None


def current_log() -> RequestLog | None:
    inherited: dict[str, RequestLog] = getattr(gevent.getcurrent(), "spawn_tree_locals", None) or {}
    return inherited.get(_KEY)


@cache
def watch_requests() -> None:
    """Begin to see the requests of this process."""
    for session in (HttpSession, fasthttp.FastHttpSession):
        session.request = _logged(session.request)  # type: ignore[method-assign]
    for block in (clients.ResponseContextManager, fasthttp.ResponseContextManager):
        block.__exit__ = _noting_errors(block.__exit__)  # type: ignore[method-assign]
    events.request.add_listener(_on_request)  # type: ignore[no-untyped-call]


def _logged(request: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(request)
    def send(session: Any, method: Any, url: Any, *args: Any, **options: Any) -> Any:
        log = current_log()
        if log is None:
            return request(session, method, url, *args, **options)
        log.refuse_if_overdue()
        if log.traceparent and not args:
            options["headers"] = _with_traceparent(session, options.get("headers"), log.traceparent)
        name = (args[0] if args else options.get("name")) or session.request_name
        path = _text(url)
        whole = path if "://" in path.partition("?")[0] else f"{session.base_url}{path}"
        sent = SentRequest(_text(method), whole, name, time.monotonic())
        sent.options, sent.sender = options, gevent.getcurrent()
        log.add(sent)
        try:
            response = request(session, method, url, *args, **options)
        except Exception as error:
            if not sent.reported:
                sent.error = error
            raise
        finally:
            sent.sender, sent.ended_s = None, time.monotonic()
        meta = getattr(response, "request_meta", {})
        sent.response = meta.get("response", response)
        if not sent.reported:
            sent.error = meta.get("exception")
        if options.get("stream") and sent.status:
            sent.unread = True
            if isinstance(session, HttpSession):
                response.iter_content = _timed(response.iter_content, sent)
            else:  # whose `iter_content` takes a broken connection for the end
                body = locust_internals.body_of(response)
                body.read = _timed_read(body.read, sent)
        return response

    return send


def _noting_errors(leave: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(leave)
    def leave_block(response: Any, kind: Any, error: Any, traceback: Any) -> bool:
        handled, log = leave(response, kind, error, traceback), current_log()
        sent = log and log.is_open and log.find(response.request_meta["response"])
        if log and sent and isinstance(error, Exception):
            log.block_errors.append(error)
        return handled

    return leave_block


def _with_traceparent(session: Any, headers: Any, traceparent: str) -> dict[str, Any]:
    """The headers with the one that lets the gateway tie the agent's calls to this task."""
    given = dict(headers or {})
    names = [*given, *getattr(session, "headers", ())]
    if any(_text(name).lower() == "traceparent" for name in names):
        return given
    return given | {"traceparent": traceparent}


def _timed(read: Callable[..., Iterator[Any]], sent: SentRequest) -> Callable[..., Iterator[Any]]:
    """Make a streamed request last until its last piece. Locust times it to its headers."""

    def iter_content(*args: Any, **options: Any) -> Iterator[Any]:
        sent.unread = False
        try:
            for piece in read(*args, **options):
                sent.ended_s = time.monotonic()
                yield piece
        except OSError:
            sent.ended_s, sent.cut = time.monotonic(), True
            raise

    return iter_content


def _timed_read(read: Callable[..., bytes], sent: SentRequest) -> Callable[..., bytes]:
    """The same as `_timed`, for a FastHttpUser's stream."""

    def read_piece(*args: Any, **options: Any) -> bytes:
        sent.unread = False
        try:
            piece = read(*args, **options)
        except Exception:
            sent.ended_s, sent.cut = time.monotonic(), True
            raise
        sent.ended_s = time.monotonic()
        return piece

    return read_piece


def _on_request(
    request_type: object = "",
    name: object = "",
    response_time: float | None = None,
    exception: object = None,
    response: object = None,
    **_: Any,
) -> None:
    log = current_log()
    if log is None:
        return
    sent = log.find(response)
    if sent is None:  # a client of the user's own
        now_s, label = time.monotonic(), _text(name)
        sent = SentRequest(_text(request_type), label, label, now_s - (response_time or 0) / 1000)
        sent.ended_s = now_s
        log.add(sent)
    sent.response, sent.reported, sent.error = response, True, exception
    log.note_if_stray(sent)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
