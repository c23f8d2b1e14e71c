"""Turns this process into Locust with its web UI, from which each Start makes a run."""

import os
from pathlib import Path
from typing import NoReturn

from loadgen.launch_options import METRICS
from loadgen.profile.load import load_file
from loadgen.profile.models.dependencies import split_address
from loadgen.runs.processes.launch import free_port, locust_command, worker_options
from loadgen.runs.processes.locustfile import require_loadable
from loadgen.runs.supervise import Options


def become_web_ui(profile: Path, options: Options, web_bind: str) -> NoReturn:
    """Replace this process with Locust. The swarm checks the web address and the password."""
    require_loadable(options.swarm.locustfile, lambda said: load_file(profile).secrets.mask(said))
    host, port = split_address(web_bind)
    command = [*locust_command(options.swarm.locustfile), "--loglevel", "WARNING"]
    command += [f"--web-host={host}", f"--web-port={port}", f"--loadgen-profile={profile}"]
    if options.out:
        command.append(f"--loadgen-out={options.out}")
    workers, environ = worker_options(options.swarm)
    if options.metrics:
        free_port(*split_address(options.metrics), "--metrics")
        environ[METRICS] = options.metrics
    os.execve(command[0], [*command, *workers], environ)
