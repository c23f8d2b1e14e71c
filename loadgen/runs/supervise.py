"""Runs a programme from start to report: the processes, the signals, and the watch on spend."""

import signal
import textwrap
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import anyio
import msgspec
from anyio import to_thread

from loadgen import control, garbage
from loadgen.errors import BadInput, Broken, Cancelled
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.profile.models.values import nearest
from loadgen.records import Problem, Purpose, RunFolder
from loadgen.runs import folder as folders
from loadgen.runs.folder_guard import FolderGuard
from loadgen.runs.processes.children import Child, gateway_child, swarm_child
from loadgen.runs.processes.launch import Swarm
from loadgen.runs.processes.locustfile import locustfile_error
from loadgen.runs.session import Session
from loadgen.runs.spend_cap import SpendCap
from loadgen.workload.echo import echo_warnings

if TYPE_CHECKING:  # pandas is imported late, while the children are starting
    from loadgen.analysis.evidence import Evidence
    from loadgen.analysis.live.monitor import LiveFigures, Monitor
    from loadgen.analysis.summary import Summary

Programme = Callable[[Session], Awaitable[None]]

_POLL_S = 0.25
_WORTH_SAYING_S = 3.0  # a wait for late work
_POLLS_PER_UPDATE = 4
_ECHO_LIMIT_S = 10.0
_GIVE_UP_S = 15.0  # on a target to which no connection was ever made
_HUNG_S, _HUNG_AFTER_ABORT_S = 30.0, 5.0  # without the health that a child writes each second


class View(Protocol):
    """Shows a run while it goes, such as the terminal or the Prometheus endpoint."""

    def say(self, text: str) -> None: ...

    def show(self, figures: "LiveFigures") -> None: ...


@dataclass(frozen=True)
class Options:
    command: str
    out: Path | None = None
    swarm: Swarm = field(default_factory=Swarm)
    metrics: str | None = None  # the address of a Prometheus endpoint
    checking: bool = False  # each task once, with its transcript
    quiet_s: float | None = None  # a silence that shows that the agent has finished, if known
    fail_fast: bool = False
    planned: Sequence[tuple[Purpose | None, Stage]] = ()  # to say what an early stop left out


class Ran(NamedTuple):
    """The result of a run that is over."""

    folder: RunFolder
    evidence: "Evidence"
    summary: "Summary"
    unwritten: list[str]  # why some reports are missing
    stopped: bool = False  # before its programme had ended


def run(loaded: Loaded, programme: Programme, options: Options, view: View) -> Ran:
    """Start the children, run the programme, and write the reports."""
    if options.fail_fast and loaded.profile.slo is None:
        mistake = "has no `slo`, so --fail-fast has no FAIL to stop at; add one like success: 0.95"
        raise loaded.document.error((), mistake)
    try:
        return anyio.run(_run, loaded, programme, options, view)
    except ExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from None


async def _run(loaded: Loaded, programme: Programme, options: Options, view: View) -> Ran:
    folder = folders.choose(options.out, loaded.name)
    sessions: list[Session] = []

    async def handle_signals(signals: AsyncIterator[signal.Signals]) -> None:
        async for _ in signals:
            if not sessions:
                raise Cancelled("stopped before any load was sent")
            if not sessions[0].stopping.is_set():
                view.say("Stopping: tasks in flight may finish. Ctrl-C again does not wait.")
            await sessions[0].stop_by_hand()

    # The signals stay caught while the report is written, so that a late Ctrl-C cannot lose it.
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        if options.swarm.interrupted.is_set():
            raise Cancelled("stopped before any load was sent")
        async with AsyncExitStack() as stack, anyio.create_task_group() as group:
            group.start_soon(handle_signals, signals)
            children = [await stack.enter_async_context(swarm_child(options.swarm))]
            if loaded.profile.dependencies:
                children.append(await stack.enter_async_context(gateway_child(loaded.profile)))
            views = [view]
            if options.metrics:
                from loadgen.runs.metrics import serving

                views.append(await stack.enter_async_context(serving(options.metrics)))
            if options.swarm.remote_workers:
                count, (host, port) = options.swarm.remote_workers, options.swarm.address
                view.say(f"Waiting on {host}:{port} for {count} from `loadgen worker`.")
            sessions.append(await _open(loaded, folder, options, children))
            if not options.checking:  # a check lists them at its end
                for warning in sessions[0].info.warnings:
                    for line in textwrap.wrap(f"Warning: {warning}", 80, break_long_words=False):
                        view.say(line)
            await _run_programme(sessions[0], programme, children, views, options)
            group.cancel_scope.cancel()
        ran = report_on(folder, not options.checking, sessions[0].problems)
        return ran._replace(stopped=sessions[0].stopping.is_set())


def report_on(folder: RunFolder, write: bool = True, problems: Sequence[str] = ()) -> Ran:
    """Analyse a run folder and, with `write`, write its reports.

    `problems` are reported even if the disk had no room to record them.
    """
    with garbage.importing():
        from loadgen.analysis.data.tables import read_run
        from loadgen.analysis.evidence import Evidence
        from loadgen.analysis.summarise import summarise
        from loadgen.report.examples.keeping import keep_transcripts
        from loadgen.report.files import write_reports

    run = read_run(folder)
    folders.release_reserve(folder)  # a killed run left it
    if not (run.reruns and run.reruns.has_later_stages):  # or else the first run's were recorded
        run.problems[:0] = [problem for problem in problems if problem not in run.problems]
    evidence = Evidence(run)
    summary = summarise(evidence)
    keep_transcripts(evidence, summary)
    unwritten = write_reports(folder, evidence, summary) if write else []
    return Ran(folder, evidence, summary, unwritten)


async def _open(
    loaded: Loaded, folder: RunFolder, options: Options, children: list[Child]
) -> Session:
    """Open the run in every child, and then create its folder."""
    key = folders.new_key()
    # The second child, the gateway, has no use for the user's checks and data.
    sources = [loaded.source, msgspec.structs.replace(loaded.source, files={})]
    for child, source in zip(children, sources, strict=False):
        opened = control.Open(str(folder.path.resolve()), source, key, options.checking)
        opened.recording = options.command == "record"
        await child.send(opened)
    # These bring pandas, and here they load while the children do.
    with garbage.importing():
        import loadgen.analysis.live.monitor
        import loadgen.runs.fail_fast  # noqa: F401
        from loadgen.runs.claim import read_claim

    warnings = list(loaded.source.warnings)
    claim = read_claim(loaded, warnings.append)
    early: list[control.ChangeLoad] = []
    # The gateway first: it can refuse at once, and the swarm may be waiting for remote workers.
    *_, ready = [
        await _await_ready(each, children, loaded, options, early) for each in reversed(children)
    ]
    _require_known_tasks(loaded, ready.tasks)
    if not ready.workflow_hash:  # or else a locustfile replaces the profile's tasks
        warnings += await _echo_warnings(loaded, options.checking)
    info = folders.describe(loaded, options.command, key, ready, claim, warnings)
    folders.create(folder, info)
    return Session(loaded, folder, info, children, early)


async def _echo_warnings(loaded: Loaded, checking: bool) -> list[str]:
    """Return the warnings about checks that an echo passes.

    Only `loadgen check` tries Python checks, as they may cost money. One may hang, hence the limit.
    """
    functions = loaded.functions if checking else {}
    with anyio.move_on_after(_ECHO_LIMIT_S):
        return await to_thread.run_sync(echo_warnings, loaded, functions, abandon_on_cancel=True)
    return []


def _require_known_tasks(loaded: Loaded, tasks: list[str]) -> None:
    """Raise BadInput if an objective names a task that the swarm does not run."""
    if loaded.profile.slo is None:
        return
    for name in loaded.profile.slo.tasks:
        if name not in tasks:
            mistake = f'unknown task "{name}"; {nearest(name, tasks)}'
            raise loaded.document.error(("slo", "tasks", name), loaded.secrets.mask(mistake))


async def _await_ready(
    child: Child,
    children: list[Child],
    loaded: Loaded,
    options: Options,
    early: list[control.ChangeLoad],
) -> control.Ready:
    while not isinstance(message := await child.receive(), control.Ready):
        if isinstance(message, control.Refused) and message.broken:
            raise _not_started(child, f"{message.text}\n{child.output_tail()}", loaded)
        if isinstance(message, control.Refused | Problem):
            raise BadInput(loaded.secrets.mask(message.text))
        if isinstance(message, control.Stop | control.Abort):
            raise Cancelled("stopped before any load was sent")
        if message is None:
            if options.swarm.locustfile and child.name != "gateway":
                said = loaded.secrets.mask(child.output_tail())
                raise BadInput(locustfile_error(options.swarm.locustfile, said))
            raise _not_started(child, child.output_tail(), loaded)
        if isinstance(message, control.ChangeLoad):
            early.append(message)
        elif isinstance(message, control.Learned):
            await child.pass_on(message, children)
    return message


def _not_started(child: Child, why: str, loaded: Loaded) -> Broken:
    return Broken(f"the {child.name} did not start:\n{loaded.secrets.mask(why)}".strip())


async def _run_programme(
    session: Session,
    programme: Programme,
    children: list[Child],
    views: list[View],
    options: Options,
) -> None:
    from loadgen.analysis.live.monitor import Monitor
    from loadgen.runs.fail_fast import FailFast

    web = bool(options.swarm.link)
    monitor = Monitor(session.folder, session.info)
    await session.begin()
    with FolderGuard(session.folder) as guard:
        async with anyio.create_task_group() as group:
            for child in children:
                group.start_soon(session.listen, child)
            group.start_soon(_watch, session, monitor, children, views, web)
            group.start_soon(_stop_on_damage, session, guard)
            async with anyio.create_task_group() as looking:
                if options.fail_fast:
                    looking.start_soon(FailFast(session, options.planned, views[0].say).watch)
                await programme(session)
                looking.cancel_scope.cancel()
            await _watch_late_work(session, monitor, views, options.quiet_s)
            await session.drain(final=True)
            group.cancel_scope.cancel()
        guard.require_folder()
        if damage := guard.damage():
            session.report(damage)
    monitor.read(session.now_s(), final=True)
    session.finish(monitor.tasks_read, monitor.calls_read)
    if web:
        await session.show(monitor.figures(session.now_s()))


async def _stop_on_damage(session: Session, guard: FolderGuard) -> None:
    while not (damage := guard.damage()):
        await anyio.sleep(_POLL_S)
    await session.stop(damage)


async def _watch_late_work(
    session: Session, monitor: "Monitor", views: list[View], quiet_s: float | None
) -> None:
    """Keep the gateway open while the agent may still write or spend for a task that has ended."""
    if not session.loaded.profile.late_work_matters:
        return
    await session.drain()
    told = False
    while not session.aborted and not session.problems:
        monitor.read(session.now_s())
        left_s = monitor.late_work.watch_until_s(quiet_s) - session.now_s()
        if left_s <= 0:
            return
        if left_s > _WORTH_SAYING_S and not told:
            told = True
            for view in views:
                view.say(f"Watching for about {left_s:.0f} s, in case the agent is still at work.")
        await anyio.sleep(min(left_s, _POLL_S))


async def _watch(
    session: Session, monitor: "Monitor", children: list[Child], views: list[View], web: bool
) -> None:
    """Update the views, and stop the run at the spend cap or when a child hangs."""
    cost = session.loaded.profile.cost
    cap = SpendCap(cost, session, monitor, views[0].say) if cost and cost.cap else None
    while True:
        for _ in range(_POLLS_PER_UPDATE):
            await anyio.sleep(_POLL_S)
            if cap:
                await cap.keep()
        now_s = session.now_s()
        monitor.read(now_s)
        if session.problems:  # the supervisor's own write may be the one that failed
            await session.stop(None)
        if monitor.tasks_read and not monitor.reached_target and now_s > _GIVE_UP_S:
            await session.stop("The run was stopped early, as the target was never reached.")
        patience_s = _HUNG_AFTER_ABORT_S if session.aborted else _HUNG_S
        for child, source in zip(children, ("generator", "gateway"), strict=False):
            if now_s - monitor.heard_s.get(source, 0.0) > patience_s:
                await session.give_up(child, "stopped answering, and was given up.")
        figures = monitor.figures(now_s)
        for view in views:
            view.show(figures)
        if web:
            # A swarm that has hung reads nothing, and this loop is what notices.
            with anyio.move_on_after(_HUNG_S):
                await session.show(figures)
