"""A worker's side of a run: follows the master's orders and streams its records back.

A lone Locust process is its own master and worker, and speaks to itself the same way.
"""

import contextlib
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import gevent
import msgspec
from gevent.pool import Group
from locust.runners import STATE_RUNNING, WorkerRunner

from loadgen import control, garbage
from loadgen.errors import BadInput, Cancelled
from loadgen.faults.schedule import Injector
from loadgen.launch_options import PARENT_PID
from loadgen.profile.load import load
from loadgen.records import Health, Problem, Record, Simulated, StageStarted, encode_lines
from loadgen.swarm.cluster.shared_state import SharedState
from loadgen.swarm.cluster.worker_config import ProfileEnvironment, WorkerConfig
from loadgen.swarm.engine.python_executor import worst_lag
from loadgen.swarm.engine.scheduler import Engine
from loadgen.swarm.engine.user_classes import workflow_hash
from loadgen.swarm.engine.worker_setup import set_up_target
from loadgen.swarm.http.token_refresh import Bearer
from loadgen.swarm.locust_internals import send_stats
from loadgen.swarm.ordinary.listeners import take_listener_error
from loadgen.targets.core.context import Shared
from loadgen.targets.transcript import TranscriptSpool
from loadgen.version import __version__
from loadgen.workload.marks import Marks

ORDER, REPORT = "loadgen_order", "loadgen_report"
SILENCE_S = 5.0  # master and worker each give the other up after this long without a word
_IDLE_SILENCE_S = 20.0  # between runs no load is at stake, and a master may be slow to start


class Order(msgspec.Struct):
    """A message from the master to a worker. An empty one is a heartbeat."""

    message: control.ControlMessage | None = None
    number: int = 0  # counts up from 1 within a run, so that a lost order is noticed
    worker: int = 0
    workers: int = 1
    version: str = __version__
    config: WorkerConfig | None = None  # with Open
    sent_s: float | None = None  # asks for the worker's clock; neither this nor its answer counts
    close: bool = False


class Report(msgspec.Struct):
    """A message from a worker to the master. Records travel as the lines to append."""

    number: int = 0  # counts up from 1 within a run, so that a lost report is noticed
    message: control.ControlMessage | None = None
    tasks: bytes = b""
    calls: bytes = b""
    events: bytes = b""
    cleanup: bytes = b""  # the master answers it with `Written`
    transcripts: bytes = b""  # for the spool
    clock: tuple[float, float] | None = None  # an order's `sent_s`, and this worker's time
    left: str | None = None  # why it takes no further part, as in "it ..."


class Worker:
    """Runs this process's share of the load, as the master orders."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._runner = environment.runner
        self._remote = isinstance(self._runner, WorkerRunner)
        self._engine: Engine | None = None
        self._environ: ProfileEnvironment
        self._collector: garbage.GarbageCollector
        self._bearer: Bearer | None = None
        self._state: SharedState
        self._background = Group()
        self._events: list[Record] = []
        self._orders = self._reports = 0
        self._completed = False  # the supervisor has seen the run through to its end
        self._heard_s = time.monotonic()
        self._reported: set[str] = set()
        self._runner.register_message(ORDER, self._receive)
        if self._remote:
            environment.events.heartbeat_received.add_listener(self._note_heartbeat)
            environment.events.quitting.add_listener(self._quit)
            gevent.spawn(self._watch, os.environ.get(PARENT_PID))

    @property
    def busy(self) -> bool:
        return self._engine is not None

    def close(self) -> None:
        """End this worker's part in the run, if there is one, and tell the master."""
        self._leave("was stopped")

    def _note_heartbeat(self, **_: Any) -> None:
        self._heard_s = time.monotonic()

    def _receive(self, msg: Any, **_: Any) -> None:
        self._note_heartbeat()
        order = msgspec.msgpack.decode(msg.data, type=Order)
        if order.sent_s is not None:
            self._send(Report(clock=(order.sent_s, time.monotonic())))
        elif isinstance(order.message, control.Open):
            self._open(order.message, order)
        elif self._engine and order.number != self._orders + 1:
            self._leave("missed an order from the master")
        elif self._engine:
            self._orders = order.number
            try:
                self._handle(order, self._engine)
            except Exception as error:  # Locust would log it, and this share of the load be missing
                self._leave(f"broke ({type(error).__name__})")
                raise

    def _handle(self, order: Order, engine: Engine) -> None:
        message = order.message
        if order.close:
            self._end()
            if not self._completed:
                self._announce("The run broke off; see the master's output.", Cancelled.exit_code)
        elif isinstance(message, control.Begin):
            engine.shared.origin_s = message.origin_s
            self._background.spawn(self._report_periodically, engine)
        elif isinstance(message, StageStarted):
            engine.start(self._environ.reveal(message))
        elif isinstance(message, control.Cut):
            engine.cut(message.at_s)
        elif isinstance(message, control.Abort):
            self._background.spawn(engine.abort)
        elif isinstance(message, control.Drain):
            self._completed |= message.final  # the master drains once more as it closes
            self._background.spawn(self._drain, engine, message.final)
        elif message:
            self._state.receive(message)

    def _open(self, message: control.Open, order: Order) -> None:
        self._end()
        self._orders, self._reports, self._reported = order.number, 0, set()
        self._completed = False
        self._heard_s = math.inf  # nothing is received until this returns
        try:
            engine = self._engine = self._make_engine(message, order)
        except BadInput as error:
            self._note_heartbeat()
            self._announce(str(error), BadInput.exit_code)
            self._report(control.Refused(str(error)))
            return
        self._announce(f"Joined as worker {order.worker + 1} of {order.workers}.", 0)
        if self._remote:
            self._runner.stats.clear_all()
            self._runner.worker_state = STATE_RUNNING
            self._runner.update_state(STATE_RUNNING)
            self._environment.host = self._environment.host or self._environ.url
            self._environment.events.test_start.fire(environment=self._environment)
        workflows = workflow_hash(self._environment)
        if workflows or engine.shared.loaded.functions:
            self._collector = garbage.GarbageCollector(garbage.WORKER_WITH_USER_CODE)
        else:
            self._collector = garbage.GarbageCollector(garbage.WORKER)
        # However long the profile's imports took, that was not the master's silence.
        self._note_heartbeat()
        if failed := take_listener_error():
            self._report(control.Refused(failed))
            return
        names = [task.name for task in engine.classes.all_tasks]
        self._background.spawn(self._prepare, control.Ready(1, names, workflows))

    def _prepare(self, ready: control.Ready) -> None:
        """Log the accounts in, and answer the master. Orders are received meanwhile."""
        try:
            self._state.prepare()
        except BadInput as error:
            self._completed = True
            self._announce(str(error), BadInput.exit_code)
            self._report(control.Refused(str(error)))
        else:
            self._report(ready)

    def _make_engine(self, message: control.Open, order: Order) -> Engine:
        if order.version != __version__:
            raise BadInput(f"has loadgen {__version__} and the master {order.version}; match them")
        assert order.config is not None
        self._environ = ProfileEnvironment(message.source, message.key)
        with self._environ.unpacked(order.config) as (source, ca):
            loaded, options = set_up_target(load(source), Path(message.source.directory), ca)
        profile, self._bearer = loaded.profile, options.bearer
        control.raise_descriptor_limit()  # at the limit, tasks are dropped and named
        injector = Injector(profile.seed, order.workers)
        shared = Shared(loaded, Marks(message.key), injector, order.worker, message.checking)
        shared.spool = TranscriptSpool(order.workers)
        engine = Engine(self._environment, shared, order.workers, options)
        self._state = SharedState(shared, order.workers, options, self._report)
        return engine

    def _end(self) -> None:
        """Stop sending load and send the records that are left."""
        engine, self._engine = self._engine, None
        if engine is not None:
            self._background.kill(block=False)
            engine.abort()
            self._state.close()
            self._collector.close()
            if self._bearer:
                self._bearer.close()
            self._flush(engine)

    def _leave(self, why: str) -> None:
        if self._engine:
            self._end()
            self._report(left=why)
            self._announce(f"This worker {why} in mid-run, and sends no more.", Cancelled.exit_code)

    def _announce(self, text: str, exit_code: int) -> None:
        if self._remote:
            self._environment.process_exit_code = exit_code
            with contextlib.suppress(OSError):
                print(text, file=sys.stderr, flush=True)

    def _quit(self, **_: Any) -> None:
        self.close()
        if self._environment.process_exit_code is None:
            self._announce("This worker took part in no run.", Cancelled.exit_code)
        gevent.sleep(0.2)  # ZeroMQ sends from a thread, which the exit would not wait for

    def _watch(self, parent: str | None) -> None:
        """Quit when the master goes silent, or `loadgen worker` is killed."""
        while parent in (None, str(os.getppid())):
            checked_s = time.monotonic()
            gevent.sleep(0.5)
            # Measured to before the sleep, in case it was this process that stalled.
            if checked_s - self._heard_s > (SILENCE_S if self.busy else _IDLE_SILENCE_S):
                if not self.busy:
                    self._announce("This worker lost touch with the master.", Cancelled.exit_code)
                self._leave("lost touch with the master")
                break
        self._runner.quit()

    def _drain(self, engine: Engine, final: bool) -> None:
        engine.drain(final)
        if self._remote:
            send_stats(self._runner)  # or Locust's own table would miss the last seconds
        self._flush(engine, control.Drained())

    def _report_periodically(self, engine: Engine) -> None:
        """Measure the loop's lag, and send records and health as they fall due."""
        meter, shared = control.LagMeter(), engine.shared
        flush_s, second_s = 0.0, 1.0
        worst_lag({})  # drops what the asyncio loop counted before the run
        while True:
            gevent.sleep(meter.tick())
            now_s = shared.now_s()
            if now_s >= second_s:
                meter.tick()
                at_s, in_flight = round(now_s, 3), engine.on_the_clock
                lag_ms = worst_lag(meter.take())
                self._events.append(Health("generator", at_s, lag_ms, shared.worker, in_flight))
                second_s = now_s // 1 + 1
                self._collector.collect_if_due(in_flight)
            if now_s >= flush_s:
                self._flush(engine)
                flush_s = now_s + control.FLUSH_S

    def _flush(self, engine: Engine, message: control.ControlMessage | None = None) -> None:
        shared = engine.shared
        if shared.simulated and "simulated" not in self._reported:
            self._reported.add("simulated")
            self._events.append(Simulated())
        engine.problems += shared.injector.unkept_quotas()
        if failed := take_listener_error():
            engine.problems.append(failed)
        self._events += shared.notes
        shared.notes.clear()
        if engine.problems and "problem" not in self._reported:
            self._reported.add("problem")
            text = shared.loaded.secrets.excerpt(engine.problems[0])
            self._report(Problem(round(shared.now_s(), 3), text))
        batches = {"tasks": engine.records, "calls": shared.calls, "events": self._events}
        lines = {name: encode_lines(batch) for name, batch in batches.items()}  # type: ignore[arg-type]
        for batch in (engine.records, engine.problems, shared.calls, self._events):
            batch.clear()
        self._report(message, transcripts=shared.spool.take(), **lines)

    def _report(self, message: control.ControlMessage | None = None, **fields: Any) -> None:
        self._reports += 1
        self._send(Report(self._reports, message, **fields))

    def _send(self, report: Report) -> None:
        self._runner.send_message(REPORT, msgspec.msgpack.encode(report))
