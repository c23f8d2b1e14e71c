"""Sends a task's requests as its account, and sends one again after a 401 and a new login.

This sits below the `Caller`, so every kind of target has it, and no record shows the refusal.
"""

import json
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import msgspec

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.profile.secrets import Secrets, secrets_among
from loadgen.targets.core.attempt import Send
from loadgen.targets.core.context import MessageSocket, Network
from loadgen.targets.core.cookies import name_and_value
from loadgen.targets.core.requests import Request, Response, address_of
from loadgen.targets.state.accounts import Account, AccountPool
from loadgen.wire.core.reply import Progress, Reader, Reply

T = TypeVar("T")
_UNAUTHORIZED = 401
_MOST_SENDS = 4  # other tasks' logins may overtake a request more than once
_SHORT = 8  # a shorter value is looked for only in headers, as it could be anything in a body
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: quote(text, safe=""),
    quote_plus,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)


class _HeldRefusal:
    """A reader that keeps a 401 from the real one, which can read only one reply."""

    def __init__(self, reader: Reader) -> None:
        self.progress, self.can_wait = Progress.OPEN, False
        self._reader = reader
        self._content_type: str | None = None  # of a refusal
        self._body = bytearray()

    def start(self, status: int, content_type: str) -> None:
        if status == _UNAUTHORIZED:
            self._content_type = content_type
        else:
            self._reader.start(status, content_type)

    def feed(self, data: bytes, at_s: float) -> None:
        if self._content_type is None:
            self._reader.feed(data, at_s)
            self.progress, self.can_wait = self._reader.progress, self._reader.can_wait
        else:
            self._body += data
            if len(self._body) > 2**16:
                self.progress = Progress.DONE

    def release(self) -> None:
        self._reader.start(_UNAUTHORIZED, self._content_type or "")
        self._reader.feed(bytes(self._body), time.monotonic())

    def so_far(self) -> Reply:
        return self._reader.so_far()

    def finish(self) -> Reply:
        return self._reader.finish()

    def received(self) -> bytes:
        return self._reader.received()


class SignedIn:
    """One task's `Network`."""

    def __init__(self, network: Network, pool: AccountPool, secrets: Secrets) -> None:
        self.account: Account | None = None
        # Is given the seconds that a refusal and a login took.
        self.discount: Callable[[float], None] = lambda duration_s: None
        self.failure: str | None = None  # of a login that this task needed
        self._network = network
        self._pool = pool
        self._secrets = secrets
        self._discounted_to_s = -math.inf
        self._first_login = 0  # the oldest that the task's requests can hold

    def use(self, account: Account) -> None:
        self.account, self._first_login = account, max(len(account.logins) - 1, 0)

    def gather(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return self._network.gather(jobs)

    def spawn(self, job: Callable[[], None]) -> Callable[[], None]:
        return self._network.spawn(job)

    def websocket(self, on_unasked: Callable[[bytes], None]) -> MessageSocket:
        return _SignedSocket(self._network.websocket(on_unasked), self)

    def send(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        return self.send_with(self._network.send, request, reader, timeout_s)

    def send_with(self, send: Send, request: Request, reader: Reader, timeout_s: float) -> Response:
        account, waited, sends = self.account, False, 0
        if account is None or not account.logins:
            return send(request, reader, timeout_s)
        while True:
            began_s, login, held = time.monotonic(), account.logins[-1], _HeldRefusal(reader)
            signed, with_cookies = self._signed(request, account)
            response, sends = send(signed, held, timeout_s), sends + 1
            if response.status != _UNAUTHORIZED:
                account.accepted(after_login=waited)
                return self._without_own_cookies(signed, response, account)
            if sends == _MOST_SENDS or not (with_cookies or _holds(signed, login.saved)):
                break
            if account.logins[-1] is login:
                if waited:
                    account.refused_after_login()
                    break
                if not self._log_in_again(account):
                    break
                waited = True
            now_s = time.monotonic()
            self.discount(now_s - max(began_s, self._discounted_to_s))  # calls may overlap
            self._discounted_to_s = now_s
        held.release()
        return response

    def _log_in_again(self, account: Account) -> bool:
        """Return whether there is a new login. Raises CallError if the login itself fails."""
        rests = account.rests
        if not rests:
            account.await_login(self._pool.ask, self._pool.limit_s)
        if account.failure:
            label = self._pool.file.label(account.place)
            self.failure = f"{label} could not log in again: {account.failure}"
            raise CallError(FailureKind.GENERATOR, self.failure)
        return not rests

    def _signed(self, request: Request, account: Account) -> tuple[Request, bool]:
        """A copy with the newest login's values and cookies, and whether it has such cookies."""
        signed = msgspec.structs.replace(request, headers=dict(request.headers))
        newest = account.logins[-1].saved
        swaps = {
            spell(old): spell(new)
            for login in account.logins[self._first_login : -1]
            for name, value in login.saved.items()
            for old, new in zip(_texts(value), _texts(newest.get(name)), strict=False)
            for spell in reversed(_SPELLINGS)
            if old != new
        }
        if swaps:
            _swap(signed, swaps)
        given = signed.headers.get("cookie")
        if account.cookies:
            account.cookies.add_to(signed)
        return signed, signed.headers.get("cookie") != given

    def _without_own_cookies(
        self, request: Request, response: Response, account: Account
    ) -> Response:
        """Keep a login's cookie that the server renews for the account, and not for this task."""
        if not response.cookies or not account.cookies:
            return response
        names = {name for name, _ in map(name_and_value, account.logins[-1].cookies)}
        own = tuple(each for each in response.cookies if name_and_value(each)[0] in names)
        account.cookies.take_from(request, Response(response.status, {}, own))
        self._secrets.add(*secrets_among(dict(map(name_and_value, own))))
        response.cookies = tuple(each for each in response.cookies if each not in own)
        return response


class _SignedSocket:
    """A WebSocket whose handshake is sent as the account."""

    def __init__(self, socket: MessageSocket, signed_in: SignedIn) -> None:
        self._socket = socket
        self._signed_in = signed_in

    def open(self, request: Request, reader: Reader, timeout_s: float) -> Response:
        return self._signed_in.send_with(self._socket.open, request, reader, timeout_s)

    def wait_for_greeting(
        self, has_come: Callable[[], bool], timeout_s: float, discount: Callable[[float], None]
    ) -> None:
        self._socket.wait_for_greeting(has_come, timeout_s, discount)

    def ask(self, message: bytes, reader: Reader, timeout_s: float) -> None:
        self._socket.ask(message, reader, timeout_s)

    def close(self) -> None:
        self._socket.close()


def _texts(value: Any) -> list[str]:
    """The texts in a saved value."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) and value else []


def _holds(request: Request, saved: dict[str, Any]) -> bool:
    """Whether the request presents a login. If not, a 401 has nothing to do with the account."""
    sent = " ".join(
        [str(request.address.url), *request.headers.values(), request.content.decode("latin-1")]
    )
    return any(spell(text) in sent for text in _texts(saved) for spell in _SPELLINGS)


def _swap(request: Request, swaps: dict[str, str]) -> None:
    """Put new values in place of old ones, in a request that was filled in before a login."""

    def swapped(text: str, shortest: int) -> str:
        olds = sorted((old for old in swaps if len(old) >= shortest), key=len, reverse=True)
        if not olds:
            return text
        pattern = rf"(?:(?<![^\W_])|(?<=%\w\w))(?:{'|'.join(map(re.escape, olds))})(?![^\W_])"
        return re.sub(pattern, lambda found: swaps[found[0]], text)

    request.headers = {name: swapped(value, 1) for name, value in request.headers.items()}
    if (url := swapped(str(request.address.url), _SHORT)) != str(request.address.url):
        request.address = address_of(url)
    body = request.content.decode(errors="surrogateescape")
    request.content = swapped(body, _SHORT).encode(errors="surrogateescape")
