"""`loadgen gateway` and `loadgen record`."""

from pathlib import Path

import typer

from loadgen.cli import shared

_NOTHING_RECORDED = 3  # the exit code of an inconclusive run


def gateway(profile: shared.ProfilePath) -> None:
    """Keep a profile's gateway up between runs, until Ctrl-C. Runs find it by themselves."""
    from loadgen.gateway.config import load_settings_file
    from loadgen.gateway.daemon import serve

    loaded = load_settings_file(profile)
    if not loaded.profile.dependencies:
        raise loaded.document.error((), "has no `dependencies` for a gateway to serve; add some")

    def announce() -> None:
        for name, dependency in loaded.profile.dependencies.items():
            print(loaded.secrets.mask(f"{name} listens on {dependency.listen}"))
        if (processes := loaded.profile.generator.gateway_processes) > 1:
            print(f"{processes} processes share the connections.")
        for name in loaded.profile.dependencies:
            if guards := loaded.profile.guards_in_force(None, name):
                text = f"Guards on {name}, also between runs: {', '.join(guards.active)}."
                print(loaded.secrets.mask(text))
        for warning in loaded.source.warnings:
            print(loaded.secrets.mask(f"Warning: {warning}"))
        print("Between runs nothing is recorded or injected. Press Ctrl-C to stop.", flush=True)

    serve(loaded, announce)


def record(
    profile: shared.ProfilePath,
    out: shared.Out = None,
    processes: shared.Processes = 1,
    locustfile: shared.Locustfile = None,
) -> None:
    """Run a profile's stages, and keep its dependencies' replies for `replay`."""
    from loadgen.runs.processes.launch import ahead

    with ahead(shared.swarm_of(locustfile, processes, 0, None)) as swarm:
        from loadgen.profile.load import load_file
        from loadgen.runs import programmes
        from loadgen.runs.supervise import Options

        loaded = load_file(profile)
        if not loaded.profile.dependencies:
            raise loaded.document.error((), "has no `dependencies` to record; add the model")
        if locustfile is None:
            loaded.required_tasks()
        programmes.require_stages(loaded)
        ran = shared.run_with_progress(loaded, programmes.stages, Options("record", out, swarm))
        try:
            shared.report_and_exit(ran)
        except typer.Exit as done:
            is_usable = _describe(ran.folder.path, list(loaded.profile.dependencies))
            raise typer.Exit(done.exit_code or (0 if is_usable else _NOTHING_RECORDED)) from None


def _describe(folder: Path, dependencies: list[str]) -> bool:
    """Say what was recorded, and return whether there is anything to replay."""
    from loadgen.analysis.words import counted
    from loadgen.cassettes.format import read_recording
    from loadgen.errors import BadInput
    from loadgen.report.text import printable

    try:
        header, calls = read_recording(folder)
    except BadInput:
        print("No recording was written, as the run broke off.")
        return False
    for name in dependencies:
        count = sum(call.dependency == name for call in calls)
        text = (
            f"Recorded {counted(count, 'call')} to {name} in {counted(len(header.tasks), 'task')}."
        )
        if not count:
            text = f"No call to {name} was recorded; point the agent at its `listen`."
        print(printable(text))
    if calls:
        print(printable(f"To replay, write `replay: {folder}` in place of `upstream`."))
    return bool(calls)
