"""What a worker shares with the rest of a run: logins, secrets, and what is left to clean."""

import time
from collections.abc import Callable
from functools import partial

from gevent.event import Event
from gevent.pool import Group, Pool

from loadgen import control
from loadgen.errors import BadInput
from loadgen.profile.accounts import Login
from loadgen.profile.load import function_steps
from loadgen.profile.models.targets.agents import PythonTarget
from loadgen.records import Leftover, encode_lines
from loadgen.swarm.engine.function_process import FunctionProcess, call_in_worker
from loadgen.swarm.engine.users import Connections
from loadgen.swarm.http.client import HttpOptions
from loadgen.targets.core.context import Shared
from loadgen.targets.state.accounts import AccountPool
from loadgen.targets.state.functions import CallFunction
from loadgen.targets.state.steps import Steps

_LOGINS_AT_ONCE = 8  # so that the logins are no load test of their own
_LOGINS_IN_A_MESSAGE = 32
_CONFIRM_S = 10.0


class SharedState:
    """One worker's part, for one run. `report` sends a message or records to the master."""

    def __init__(
        self, shared: Shared, workers: int, options: HttpOptions, report: Callable[..., None]
    ) -> None:
        """Give `shared` its steps and accounts. Raises BadInput."""
        self._shared = shared
        self._workers = workers
        self._options = options
        self._report = report
        self._background = Group()
        self._tried: dict[int, int] = {}  # the number of the last login of each own account
        self._confirmed = Event()
        self._notes = self._written = 0
        self._heard: set[str] = set()  # announced secrets that have come back
        self._process: FunctionProcess | None = None
        loaded = shared.loaded
        shared.steps = Steps(loaded, self._function_caller())
        shared.note_leftover = self._note_leftover
        if loaded.accounts:
            shared.accounts = AccountPool(loaded, shared.steps, self._ask_for_login)
        keeps_bodies = any(each.keep_bodies for each in loaded.profile.dependencies.values())
        self._announces = keeps_bodies or bool(loaded.accounts)
        if options.bearer and keeps_bodies:
            options.bearer.announce = self._announce

    def _function_caller(self) -> CallFunction | None:
        loaded = self._shared.loaded
        references = [step.python for _, step in function_steps(loaded.profile)]
        if not references:
            return None
        if isinstance(loaded.profile.target, PythonTarget):
            return partial(call_in_worker, loaded)
        self._process = FunctionProcess(loaded.source, references)
        return self._process.call

    def prepare(self) -> None:
        """Log in this worker's share of the accounts, before the clock. Raises BadInput."""
        loaded, pool = self._shared.loaded, self._shared.accounts
        if self._announces and loaded.secrets.added:
            self._report(control.Learned(list(loaded.secrets.added)))
        if pool is None or pool.login is None:
            return
        own = range(self._shared.worker, len(pool.accounts), self._workers)
        for start in range(0, len(own), _LOGINS_IN_A_MESSAGE):
            places = own[start : start + _LOGINS_IN_A_MESSAGE]
            done = []
            for login, secrets in Pool(_LOGINS_AT_ONCE).imap(partial(self._log_in, 1), places):
                if login.failure:
                    cause = f"login: {pool.file.label(login.account)} could not log in"
                    error = loaded.document.error(
                        ("accounts", "login"), f"{cause}: {login.failure}"
                    )
                    raise BadInput(loaded.secrets.mask(str(error)))
                done.append((login, secrets))
            self._publish(done)

    def receive(self, message: control.ControlMessage) -> None:
        pool = self._shared.accounts
        if isinstance(message, control.Learned):
            self._shared.loaded.secrets.add(*message.secrets)
            for login in message.logins:
                assert pool
                pool.accounts[login.account].receive(login)
            if not message.logins:
                self._heard.update(message.secrets)
                self._wake()
        elif isinstance(message, control.LoginWanted):
            place, number = message.account, message.number
            if number > self._tried.get(place, number):  # so only if it is this worker's
                self._tried[place] = number
                self._background.spawn(lambda: self._publish([self._log_in(number, place)]))
        elif isinstance(message, control.Written):
            self._written += 1
            self._wake()

    def close(self) -> None:
        self._background.kill(block=False)
        if self._process:
            self._process.close()

    def _log_in(self, number: int, place: int) -> tuple[Login, list[str]]:
        assert self._shared.accounts
        self._tried[place], network = number, Connections(self._options)
        try:
            return self._shared.accounts.log_in(place, number, network)
        finally:
            network.http.close()

    def _publish(self, done: list[tuple[Login, list[str]]]) -> None:
        secrets = [secret for _, each in done for secret in each]
        self._report(control.Learned(secrets, [login for login, _ in done]))

    def _ask_for_login(self, place: int, number: int) -> None:
        self._report(control.LoginWanted(place, number))

    def _announce(self, token: str) -> None:
        """Tell the gateway of a token before any request holds it."""
        self._report(control.Learned([token]))
        self._wait(lambda: token in self._heard)

    def _note_leftover(self, leftover: Leftover, wait: bool) -> bool:
        """Send a note to the run folder. With `wait`, return whether it has been written."""
        self._notes += 1
        number = self._notes
        self._report(cleanup=encode_lines([leftover]))
        return not wait or self._wait(lambda: self._written >= number)

    def _wake(self) -> None:
        confirmed, self._confirmed = self._confirmed, Event()
        confirmed.set()

    def _wait(self, condition: Callable[[], bool]) -> bool:
        until_s = time.monotonic() + _CONFIRM_S
        while not condition() and (left_s := until_s - time.monotonic()) > 0:
            self._confirmed.wait(left_s)
        return condition()
