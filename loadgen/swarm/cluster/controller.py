"""Handles Start, Stop and Ctrl-C in the Locust process that a supervisor speaks to.

Under `loadgen run` the supervisor is this process's parent. Under plain `locust` and in the web
UI, each Start makes a supervisor as a child. Either way the two speak over one socket.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gevent
import psutil
from pydantic import ValidationError

from loadgen import control
from loadgen.errors import BadInput, Broken, Cancelled
from loadgen.launch_options import METRICS, WORKERS
from loadgen.profile.models.stages import Stage
from loadgen.swarm.cluster.master import Master
from loadgen.swarm.cluster.worker import REPORT
from loadgen.watchdog import Watchdog

_SPAWN_RATES = (0.01, 1e9)


def load_by_hand(
    users: int | None, spawn_rate: float | None, rate: float | None
) -> control.ChangeLoad | None:
    """Return the load that these settings ask for. None means the profile's stages."""
    if users is None and rate is None:
        return None
    if users is not None and rate is not None:
        raise BadInput("users and a rate are two kinds of load; give only one")
    what, level = ("rate", rate) if users is None else ("users", users)
    try:
        Stage.model_validate({"name": "load", "tasks": 1, what: level})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].replace("Input should", "must")
        raise BadInput(f"{what}: {cause}") from None
    if rate is not None:
        return control.ChangeLoad(rate=rate)
    if spawn_rate is not None and not _SPAWN_RATES[0] <= spawn_rate <= _SPAWN_RATES[1]:
        raise BadInput(f"spawn rate: must be a number from {_SPAWN_RATES[0]} up")
    return control.ChangeLoad(users=users, spawn_rate=spawn_rate)


@dataclass
class ActiveRun:
    """The state of one run, from Start to its report."""

    master: Master
    load: control.ChangeLoad | None = None  # the newest set by hand
    stopping: bool = False
    reporting: bool = False  # the load is over
    exit_code: int | None = None  # the supervisor's, once it has ended
    error: str = ""  # what it wrote to standard error


class Controller:
    """Starts and stops runs, one at a time, in the master or the only Locust process."""

    def __init__(
        self, environment: Any, load: control.ChangeLoad | None, parent: int | None
    ) -> None:
        """Take over Locust's start and stop.

        `load` is what the command line asked for. `parent` is the descriptor of a socket to a
        supervisor.
        """
        options = self._options = environment.parsed_options
        self.run: ActiveRun | None = None
        self.load = load
        self.workers = int(os.environ.get(WORKERS, options.expect_workers))
        # Locust's own timer would count the seconds that a run takes to open.
        self.limit_s: float | None = options.run_time or None
        options.run_time = None
        self.autostart: Callable[[], object] = lambda: self.start(
            Path(options.loadgen_profile), load, self.limit_s
        )
        self._environment = environment
        self._runner = environment.runner
        self._forks = psutil.Process().children() if options.processes else []
        if self._forks and parent is None:  # or else the supervisor has one for the whole group
            self._watchdog = Watchdog(*(fork.pid for fork in self._forks))
        self._serving: gevent.Greenlet | None = None
        self._start_due = parent is None and (options.headless or options.autostart)
        self._interrupted = self._locust_stops = False
        self._runner.register_message(REPORT, self._receive)
        self._runner.start = self._on_locust_start
        environment.events.test_stopping.add_listener(self._on_locust_stop)
        environment.events.quitting.add_listener(self._on_locust_stop)
        gevent.signal_handler(signal.SIGINT, self._interrupt)
        if parent is not None:
            self.run = self._new_run(socket.socket(fileno=parent))
            self._serving = gevent.spawn(self._serve_parent, self.run)
        elif self._start_due:
            environment.process_exit_code = Cancelled.exit_code  # Locust's 0 would read as a pass

    @property
    def busy(self) -> bool:
        return bool(self._serving)

    def start(
        self, profile: Path, load: control.ChangeLoad | None, limit_s: float | None
    ) -> ActiveRun:
        if self.busy or self._interrupted:
            raise BadInput("the last run has not ended; wait for its report")
        ours, theirs = socket.socketpair()
        arguments = [f"--fd={theirs.fileno()}"]
        if self._options.loadgen_out:
            arguments.append(f"--out={self._next_folder()}")
        if load:
            arguments.append("--by-hand")
        if limit_s:
            arguments.append(f"--limit={limit_s}")
        if metrics := os.environ.get(METRICS):
            arguments.append(f"--metrics={metrics}")
        run = self.run = self._new_run(ours)
        self._locust_stops = False
        self._serving = gevent.spawn(
            self._serve_child, run, [*arguments, "--", str(profile)], theirs
        )
        if load:
            self.change(load)
        return run

    def change(self, change: control.ChangeLoad) -> None:
        assert self.run
        if change.users or change.rate:
            self.run.load = change
        self.run.master.tell(change)

    def stop(self) -> None:
        """Stop the run. The first call lets tasks in flight finish; the second does not."""
        if self.run and self.busy:
            again, self.run.stopping = self.run.stopping, True
            self.run.master.tell(control.Abort() if again else control.Stop())

    def _new_run(self, link: socket.socket) -> ActiveRun:
        return ActiveRun(Master(self._environment, link, self.workers, self._forks))

    def _next_folder(self) -> Path:
        """Return the next run's folder. The web UI numbers its runs inside the one given."""
        out = Path(self._options.loadgen_out)
        if self._options.headless:
            return out
        taken = [int(path.name) for path in out.glob("*") if path.name.isdecimal()]
        return out / f"{max(taken, default=0) + 1:03}"

    def _receive(self, msg: Any, **_: Any) -> None:
        if self.run:
            self.run.master.receive(msg)

    def _serve_parent(self, run: ActiveRun) -> None:
        try:
            run.master.serve()
        finally:
            self._environment.process_exit_code = 0
            gevent.spawn(self._runner.quit)

    def _serve_child(self, run: ActiveRun, arguments: list[str], link: socket.socket) -> None:
        try:
            run.exit_code, run.error = _serve_supervisor(run, arguments, link)
        except OSError as error:
            run.exit_code, run.error = Broken.exit_code, f"the run could not be started: {error}"
        if run.error:
            print(run.error, file=sys.stderr, flush=True)
        self._environment.process_exit_code = run.exit_code
        if not self._options.headless and not self._locust_stops:
            self._runner.stop()
        if self._options.headless or self._interrupted:
            gevent.spawn(self._quit)
        elif self._options.autoquit >= 0:
            gevent.spawn_later(self._options.autoquit, self._quit)

    def _on_locust_start(self, user_count: int, spawn_rate: float, **_: Any) -> None:
        """Handle a start by Locust itself: once when headless, and for its w and s keys."""
        if self._start_due:
            self._start_due = False
            self.autostart()
        elif self.run and self.busy and self.run.load and self.run.load.users and user_count:
            self.change(control.ChangeLoad(users=user_count, spawn_rate=spawn_rate))

    def _on_locust_stop(self, **_: Any) -> None:
        """Let the run drain and report before Locust kills its users."""
        if self.run and self._serving and self._serving is not gevent.getcurrent():
            self._locust_stops = True
            if not self.run.stopping:
                self.stop()
            self._serving.join()

    def _interrupt(self) -> None:
        again, self._interrupted = self._interrupted, True
        if self.run and self.busy:
            if not again:
                print("Stopping: tasks in flight may finish. Press Ctrl-C again not to wait.")
            if again or not self.run.stopping:
                self.stop()
        else:
            self._quit()
            if self._start_due:  # Locust is still waiting for its workers, and would for ever
                sys.exit(Cancelled.exit_code)

    def _quit(self) -> None:
        self._runner.quit()
        if self._environment.web_ui:
            self._environment.web_ui.stop()


def _serve_supervisor(run: ActiveRun, arguments: list[str], link: socket.socket) -> tuple[int, str]:
    """Serve one run under a new supervisor. Return its exit code and its standard error."""
    with tempfile.TemporaryFile() as errors:
        with link:
            # Its own session, so that Ctrl-C reaches it once, through this process.
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "loadgen", "attend", *arguments],
                stdin=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[link.fileno()],
                start_new_session=True,
            )
        run.master.serve()
        run.reporting = True
        code = child.wait()
        errors.seek(0)
        stderr = errors.read().decode(errors="replace").strip()
    if code < 0:
        mend = "`loadgen report` reads what it had written"
        return Broken.exit_code, f"The run's supervisor was killed by signal {-code}; {mend}."
    if code == Broken.exit_code:
        return code, stderr or "The reports could not all be written; the terminal says why."
    return code, stderr
