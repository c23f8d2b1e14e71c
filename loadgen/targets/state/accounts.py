"""The accounts of a run, as one worker knows them.

Any worker may run a task as any account, but only one logs it in: a server may keep one session
for each user, and two workers would then log each other out for ever. That worker's `Login` is
sent to all, and takes effect when it arrives, on that worker too.
"""

import base64
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from loadgen.profile.accounts import Login
from loadgen.profile.load import Loaded
from loadgen.profile.models.state import ACCOUNT, FunctionStep
from loadgen.profile.secrets import Secrets, secrets_among
from loadgen.targets.core.cookies import CookieJar, name_and_value
from loadgen.targets.state.steps import Sender, Steps

_REST_S = 10.0  # after a login that did not help, before that account tries another
_LONG_COOKIE = 16  # one that is this long is a secret, whatever its name

AskForLogin = Callable[[int, int], None]  # given the account's place, and the login's number


class Account:
    """One user, with its newest login."""

    def __init__(self, place: int, row: dict[str, Any]) -> None:
        self.place = place
        self.values = dict(row)  # changed in place, so that templates always see the newest token
        self.logins: list[Login] = []  # those that worked
        self.cookies: CookieJar | None = None
        self.failure: str | None = None  # of the last login
        self._rests_until_s = -math.inf
        self._in_vain = 0  # logins in a row after which the same request was refused again
        self._number = self._asked = 0
        self._answered = threading.Event()  # gevent's, in a worker

    def receive(self, login: Login) -> None:
        if login.number <= self._number:
            return
        self._number, self.failure = login.number, login.failure
        if login.failure:
            self._rests_until_s = time.monotonic() + _REST_S
        else:
            self.logins.append(login)
            self.values |= login.saved
            self.cookies = CookieJar(login.url, login.cookies) if login.cookies else None
        answered, self._answered = self._answered, threading.Event()
        answered.set()

    @property
    def rests(self) -> bool:
        return time.monotonic() < self._rests_until_s

    def refused_after_login(self) -> None:
        if not self.rests:
            self._in_vain += 1
            self._rests_until_s = time.monotonic() + _REST_S

    def accepted(self, after_login: bool) -> None:
        """One refusal after a login may be chance. Two are a request that is always refused."""
        if after_login:
            self._in_vain = 0
        if self._in_vain < 2 and not self.failure:
            self._rests_until_s = -math.inf

    def await_login(self, ask: AskForLogin, within_s: float) -> None:
        """Have it logged in again, once for all who wait. Sets `failure` if that does not work."""
        answered = self._answered
        if self._asked <= self._number:
            self._asked = self._number + 1
            ask(self.place, self._asked)
        if not answered.wait(within_s):
            self.failure = f"no answer came within {within_s:g} s"


class AccountPool:
    def __init__(self, loaded: Loaded, steps: Steps, ask: AskForLogin) -> None:
        assert loaded.accounts
        assert loaded.profile.accounts
        self.file = loaded.accounts
        self.login = loaded.profile.accounts.login
        self.accounts = [Account(place, row) for place, row in enumerate(self.file.rows)]
        self.ask = ask
        self.limit_s = 2 * steps.limit_s  # for a login, with its way there and back
        self._steps = steps
        self._secrets = loaded.secrets
        self._secrets.add(*self.file.secrets(), *self._basic_credentials())

    def log_in(self, place: int, number: int, network: Sender) -> tuple[Login, list[str]]:
        """Run an account's login. Returns that, and the secrets that came with it."""
        assert self.login
        secrets = Secrets({}, self._secrets)
        result = self._steps.run(self.login, {ACCOUNT: self.file.rows[place]}, network, secrets)
        secrets.add(*secrets_among(result.saved, self.file.secret_names))
        for name, value in map(name_and_value, result.cookies):
            secrets.add(*secrets_among(value, name=name))
            if len(value) >= _LONG_COOKIE:
                secrets.add(value)
        problem = result.problem  # without the reply, which may hold a token under any name
        if not (problem or result.saved or result.cookies):
            problem = "it set no cookie and saved nothing; add `save`, like {token: access_token}"
            if isinstance(self.login, FunctionStep):
                problem = 'it returned no values; return a mapping, like {"token": token}'
        failure = secrets.excerpt(problem) if problem else None
        login = Login(place, number, result.saved, result.url, result.cookies, failure)
        return login, list(secrets.added)

    def _basic_credentials(self) -> Iterator[str]:
        """Each `user:password` as Basic authentication spells it."""
        first = self.file.table.columns[0]
        for row in self.file.rows:
            for secret in secrets_among(row, self.file.secret_names):
                yield base64.b64encode(f"{row[first]}:{secret}".encode(errors="replace")).decode()
