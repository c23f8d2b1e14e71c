"""Joins loadgen to a Locust process: its options, and what Start and Stop mean.

Under `loadgen run` the supervisor is this process's parent. Under plain `locust` and in the web
UI, each Start makes a supervisor as a child. Either way the two speak over one socket.
"""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import gevent
from locust import events
from locust.runners import MasterRunner, WorkerRunner

from loadgen import control
from loadgen.swarm.master import Master
from loadgen.swarm.worker import REPORT, Worker

EXIT_BAD_INPUT = 2


class Host:
    """The Locust process that the supervisor speaks to: the master, or the only one."""

    def __init__(self, environment: Any) -> None:
        self.master: Master | None = None
        self._environment = environment
        self._runner = environment.runner
        self._options = environment.parsed_options
        # Locust turns a missing -u into 1 later on, and a missing -u means the profile's stages.
        self._by_hand = self._options.num_users is not None
        self._run: gevent.Greenlet | None = None
        self._stops = 0
        self._runner.register_message(REPORT, self._receive)
        self._runner.start = self._start
        environment.events.test_stopping.add_listener(self._stop)
        environment.events.quitting.add_listener(self._stop)
        if (descriptor := os.environ.pop("LOADGEN_CONTROL_FD", None)) is not None:
            self._run = gevent.spawn(self._serve_parent, socket.socket(fileno=int(descriptor)))
        self._supervised = descriptor is not None
        gevent.signal_handler(signal.SIGINT, self._interrupt)

    def _receive(self, msg: Any, **_: Any) -> None:
        if self.master:
            self.master.receive(msg)

    def _start(self, user_count: int, spawn_rate: float, **_: Any) -> None:
        if self._supervised:
            return
        change = self._change(user_count, spawn_rate)
        if not self._run:
            self._stops = 0
            self._run = gevent.spawn(self._serve_child, change)
        elif self.master and change:
            self.master.tell(change)

    def _change(self, users: int, spawn_rate: float) -> control.Change | None:
        if self._options.loadgen_rate:
            return control.Change(rate=self._options.loadgen_rate)
        if self._by_hand and users:
            return control.Change(users=users, spawn_rate=spawn_rate)
        return None

    def _new_master(self, link: socket.socket) -> Master:
        workers = int(os.environ.get("LOADGEN_WORKERS", self._options.expect_workers))
        self.master = Master(self._environment, link, workers)
        return self.master

    def _serve_parent(self, link: socket.socket) -> None:
        try:
            self._new_master(link).serve()
        finally:
            self._environment.process_exit_code = 0
            gevent.spawn(self._runner.quit)

    def _serve_child(self, change: control.Change | None) -> None:
        options = self._options
        ours, theirs = socket.socketpair()
        command = [sys.executable, "-m", "loadgen", "attend", str(options.loadgen_profile)]
        command += ["--fd", str(theirs.fileno())]
        command += ["--out", options.loadgen_out] if options.loadgen_out else []
        command += ["--by-hand"] if change else []
        with theirs:
            # Its own session, so that Ctrl-C reaches it once, through this process.
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        master = self._new_master(ours)
        if change:
            master.tell(change)
        try:
            master.serve()
        finally:
            self._environment.process_exit_code = child.wait()
            if not self._stops:
                gevent.spawn(self._runner.quit if options.headless else self._runner.stop)

    def _stop(self, **_: Any) -> None:
        """Locust is about to kill its users: let the run drain and report first."""
        if self._run and not self._stops and self.master:
            self._stops = 1
            self.master.tell(control.Stop())
        if self._run:
            self._run.join()

    def _interrupt(self) -> None:
        if self._run and self._stops and self.master:
            self.master.tell(control.Abort())
            return
        self._runner.quit()
        if self._environment.web_ui:
            self._environment.web_ui.stop()


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def _add_options(parser: Any) -> None:
    parser.add_argument("--loadgen-profile", default="", help="The profile to run")
    parser.add_argument(
        "--loadgen-rate",
        type=float,
        default=0.0,
        help="Tasks a second, in place of the profile's stages",
    )
    parser.add_argument("--loadgen-out", default="", include_in_web_ui=False, help="The run folder")
    parser.set_defaults(web_host="127.0.0.1", master_bind_host="127.0.0.1", only_summary=True)


@events.init.add_listener  # type: ignore[untyped-decorator]
def _join(environment: Any, **_: Any) -> None:
    runner, options = environment.runner, environment.parsed_options
    if isinstance(runner, WorkerRunner):
        _join_as_worker(environment)
        return
    supervised = "LOADGEN_CONTROL_FD" in os.environ
    if options.headless and not supervised and not Path(options.loadgen_profile).is_file():
        print("name a profile that exists, with --loadgen-profile FILE", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    if not isinstance(runner, MasterRunner):
        Worker(environment)
    Host(environment)


def _join_as_worker(environment: Any) -> None:
    worker = Worker(environment)
    environment.events.test_stopping.add_listener(lambda **_: worker.close())
    if (descriptor := os.environ.pop("LOADGEN_CONTROL_FD", None)) is not None:
        os.close(int(descriptor))  # inherited by the fork; held open, it would hide a dead master
    if environment.parsed_options.processes:
        # Ctrl-C reaches every fork, and it is for the master to decide how the run ends.
        gevent.signal_handler(signal.SIGINT, lambda: worker.busy or environment.runner.quit())
        gevent.spawn(_quit_with_parent, environment.runner, os.getppid())


def _quit_with_parent(runner: Any, parent: int) -> None:
    while os.getppid() == parent:
        gevent.sleep(0.25)
    runner.quit()
