"""Joins loadgen to a Locust process: adds its options, and refuses those it would ignore."""

import argparse
import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import gevent
from locust import events
from locust.runners import MasterRunner, WorkerRunner

from loadgen import control
from loadgen.errors import BadInput
from loadgen.launch_options import CHILD_FLAG, CONTROL_FD, HELD_BACK, PASSWORD, WORKERS
from loadgen.swarm.cluster.controller import Controller, load_by_hand
from loadgen.swarm.cluster.worker import Worker
from loadgen.swarm.locust_internals import own_variables
from loadgen.swarm.ordinary.listeners import watch_listeners

_FORKS_S = 20.0
_CONFIGURED = (
    "Locust's own settings (locust.conf or pyproject.toml) make it a master or a worker; "
    "take that out, and use loadgen's --processes or --workers"
)
# Options of Locust's that would do nothing here, each with what to do instead.
_IGNORED = {
    "host": "the profile names the target; set `target.url` there",
    "tags": "tasks are not chosen by tag; keep the ones you want in a profile or locustfile",
    "exclude_tags": "tasks are not chosen by tag; take them out of the profile or locustfile",
    "class_picker": "name the user classes on the command line",
    "web_login": f"set {PASSWORD} in the environment",
}


def restore_variables() -> None:
    """Put back the LOCUST_ variables that are the locustfile's own, and no option of Locust's."""
    for held in [name for name in os.environ if name.startswith(HELD_BACK)]:
        name, value = held.removeprefix(HELD_BACK), os.environ.pop(held)
        if name not in own_variables():
            os.environ[name] = value


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def _add_options(parser: Any) -> None:
    parser.add_argument(
        "--loadgen-profile",
        metavar="<file>",
        env_var="LOADGEN_PROFILE",
        include_in_web_ui=False,
        help="The profile to run",
    )
    parser.add_argument(
        "--loadgen-rate",
        metavar="<float>",
        type=float,
        include_in_web_ui=False,
        help="Tasks a second, in place of the profile's stages",
    )
    parser.add_argument(
        "--loadgen-out",
        metavar="<dir>",
        include_in_web_ui=False,
        help="The run folder; in the web UI, where the numbered run folders go",
    )
    parser.add_argument(
        CHILD_FLAG, action="store_true", include_in_web_ui=False, help=argparse.SUPPRESS
    )
    # The locustfile is loaded by now. No run may begin before its `init` listeners have ended.
    events.init.remove_listener(_join)  # type: ignore[no-untyped-call]
    events.init.add_listener(_join)  # type: ignore[no-untyped-call]
    parser.set_defaults(web_host="127.0.0.1", master_bind_host="127.0.0.1", only_summary=True)
    if CHILD_FLAG in sys.argv and WORKERS not in os.environ:
        _require_alone(parser.parse_known_args()[0])


def _require_alone(options: Any) -> None:
    """Exit if Locust's own settings make this process a master or a worker.

    It would wait for the other side for ever, and print nothing.
    """
    if (options.master or options.worker) and not options.processes:
        refusal = control.encode(control.Refused(_CONFIGURED))
        os.write(int(os.environ[CONTROL_FD]), refusal)
        sys.exit(BadInput.exit_code)


@events.init.add_listener  # type: ignore[untyped-decorator]
def _before_the_locustfiles_listeners(**_: Any) -> None:
    watch_listeners()


@events.init.add_listener  # type: ignore[untyped-decorator]
def _join(environment: Any, **_: Any) -> None:
    # Taken out, so that no profile can name it and no child process inherits it.
    password = os.environ.pop(PASSWORD, "")
    if isinstance(environment.runner, WorkerRunner):
        _join_as_worker(environment)
        return
    try:
        _join_as_controller(environment, password)
    except BadInput as error:
        _refuse(environment, error)


def _join_as_controller(environment: Any, password: str) -> None:
    options = environment.parsed_options
    parent = os.environ.pop(CONTROL_FD, None)
    if environment.shape_class:
        raise BadInput("a LoadTestShape would be ignored: write it as the profile's `stages`")
    load = None
    if parent is None:
        _check(options)
        load = load_by_hand(options.num_users, options.spawn_rate or 1, options.loadgen_rate)
    if not isinstance(environment.runner, MasterRunner):
        Worker(environment)
    controller = Controller(environment, load, None if parent is None else int(parent))
    if environment.web_ui:
        from loadgen.swarm.web.panel import Panel

        Panel(environment, controller, password)
    if not options.print_stats:
        # Locust's closing table would follow the report, with rounded, provisional figures.
        logging.getLogger("locust.stats_logger").disabled = True


def _check(options: Any) -> None:
    """Raise BadInput for an option that is wrong or would be ignored."""
    for name, mend in _IGNORED.items():
        if getattr(options, name):
            raise BadInput(f"--{name.replace('_', '-')} would be ignored: {mend}")
    profile, out = options.loadgen_profile, options.loadgen_out
    if not profile and (options.headless or options.autostart):
        raise BadInput("no profile is named; give --loadgen-profile FILE, or set LOADGEN_PROFILE")
    if profile and not Path(profile).is_file():
        raise BadInput(f"{profile}: no such profile; check the path")
    if out and Path(out).exists() and not Path(out).is_dir():
        raise BadInput(f"{out}: is a file; name a folder for the results")


def _refuse(environment: Any, error: BadInput) -> NoReturn:
    print(error, file=sys.stderr)
    runner, forks = environment.runner, environment.parsed_options.processes
    if forks:
        # One that has not been answered would go on calling for minutes, and one that is told to
        # quit before its first heartbeat sends a report that Locust's master cannot read.
        started: set[str] = set()
        environment.events.heartbeat_sent.add_listener(
            lambda client_id, **_: started.add(client_id)
        )
        until_s = time.monotonic() + _FORKS_S
        while len(started) < forks and time.monotonic() < until_s:
            gevent.sleep(0.05)
        runner.quit()
    sys.exit(error.exit_code)


def _join_as_worker(environment: Any) -> None:
    worker = Worker(environment)
    environment.events.test_stopping.add_listener(lambda **_: worker.close())
    if (descriptor := os.environ.pop(CONTROL_FD, None)) is not None:
        os.close(int(descriptor))  # inherited by the fork; held open, it would hide a dead master
    if environment.parsed_options.processes:
        # Ctrl-C reaches every fork, and it is for the master to decide how the run ends.
        gevent.signal_handler(signal.SIGINT, lambda: worker.busy or environment.runner.quit())
        gevent.spawn(_quit_with_parent, environment.runner, os.getppid())


def _quit_with_parent(runner: Any, parent: int) -> None:
    while os.getppid() == parent:
        gevent.sleep(0.25)
    runner.quit()
