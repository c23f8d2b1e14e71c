"""A worker's side of a run: obeys the master's orders and streams its records back.

A lone Locust process is its own master and worker, and speaks to itself the same way.
"""

import contextlib
import gc
import hashlib
import inspect
import resource
import time
from pathlib import Path
from typing import Any

import gevent
import msgspec
from gevent.pool import Group
from locust.runners import STATE_RUNNING, WorkerRunner

from loadgen import __version__, control
from loadgen.errors import BadInput
from loadgen.faults.schedule import Injector
from loadgen.profile.load import load
from loadgen.records import (
    Health,
    Problem,
    Record,
    Simulated,
    StageStarted,
    encode_lines,
)
from loadgen.swarm.engine import Engine
from loadgen.swarm.http import HttpOptions, warm
from loadgen.swarm.users import AgentUser, ProfileUser
from loadgen.targets.context import Shared
from loadgen.workload.marks import Marks

ORDER, REPORT = "loadgen_order", "loadgen_report"
SILENCE_S = 5.0  # master and worker each give the other up after this long without a word


class Order(msgspec.Struct):
    """From the master. One with no message asks for the worker's clock, and shows life."""

    message: control.Message | None = None
    worker: int = 0
    workers: int = 1
    version: str = __version__
    sent_s: float | None = None
    close: bool = False


class Report(msgspec.Struct):
    """From a worker. Records travel as the lines that the master will append."""

    number: int  # counts up from 1 within a run, so that a lost report is noticed
    message: control.Message | None = None
    tasks: bytes = b""
    calls: bytes = b""
    events: bytes = b""
    clock: tuple[float, float] | None = None  # an order's `sent_s`, and this worker's time


class Worker:
    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._runner = environment.runner
        self._remote = isinstance(self._runner, WorkerRunner)
        self._engine: Engine | None = None
        self._chores = Group()
        self._events: list[Record] = []
        self._reports = 0
        self._heard_s = 0.0
        self._told: set[str] = set()
        self._runner.register_message(ORDER, self._obey)

    @property
    def busy(self) -> bool:
        return self._engine is not None

    def _obey(self, msg: Any, **_: Any) -> None:
        order = msgspec.msgpack.decode(msg.data, type=Order)
        message, engine = order.message, self._engine
        self._heard_s = time.monotonic()
        if isinstance(message, control.Open):
            self._open(message, order)
        elif engine is None:
            return
        elif order.close:
            self.close()
        elif order.sent_s is not None:
            self._report(clock=(order.sent_s, time.monotonic()))
        elif isinstance(message, control.Begin):
            engine.shared.origin_s = message.origin_s
            self._chores.spawn(self._keep_time, engine)
        elif isinstance(message, StageStarted):
            engine.start(message)
        elif isinstance(message, control.Cut):
            engine.cut(message.at_s)
        elif isinstance(message, control.Abort):
            self._chores.spawn(engine.abort)
        elif isinstance(message, control.Drain):
            self._chores.spawn(self._drain, engine)

    def _open(self, message: control.Open, order: Order) -> None:
        self.close()
        self._reports, self._told = 0, set()
        try:
            engine = self._engine = self._make_engine(message, order)
        except BadInput as error:
            where = f"worker {order.worker + 1}: " if self._remote else ""
            self._report(control.Refused(f"{where}{error}"))
            return
        if self._remote:
            self._runner.stats.clear_all()
            self._runner.worker_state = STATE_RUNNING
            self._runner.update_state(STATE_RUNNING)
            self._environment.events.test_start.fire(environment=self._environment)
        # A full collection over everything imported would stall the loop in mid-run.
        gc.collect()
        gc.freeze()
        self._report(control.Ready(1, engine.task_names, self._workflow_hash()))

    def _make_engine(self, message: control.Open, order: Order) -> Engine:
        if order.version != __version__:
            raise BadInput(f"has loadgen {__version__} and the master {order.version}; match them")
        for user_class in self._environment.user_classes:
            if not issubclass(user_class, AgentUser):
                raise BadInput(f"{user_class.__name__} is no AgentUser; subclass that, not User")
            if not issubclass(user_class, ProfileUser) and not user_class.tasks:
                raise BadInput(f"{user_class.__name__} has no tasks; mark a method with @task")
        loaded = load(message.source)
        profile, target = loaded.profile, loaded.profile.target
        ca = str(Path(message.source.directory, target.ca)) if target.ca else None
        options = HttpOptions(target.proxy, target.http2, ca)
        warm(options)
        with contextlib.suppress(ValueError, OSError):  # at the limit, tasks are dropped and named
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        injector = Injector(profile.seed, order.workers)
        shared = Shared(loaded, Marks(message.key), injector, order.worker, message.checking)
        return Engine(self._environment, shared, order.workers, options)

    def _workflow_hash(self) -> str | None:
        classes = [c for c in self._environment.user_classes if not issubclass(c, ProfileUser)]
        sources = [inspect.getsource(method) for c in classes for method in c.tasks]
        return hashlib.sha256("".join(sources).encode()).hexdigest()[:16] if sources else None

    def close(self) -> None:
        """Stop sending load and hand in what is left."""
        engine, self._engine = self._engine, None
        if engine is not None:
            self._chores.kill(block=False)
            engine.abort()
            self._flush(engine)

    def _drain(self, engine: Engine) -> None:
        engine.drain()
        if self._remote:
            self._runner._send_stats()  # or Locust's own table would miss the last seconds
        self._flush(engine, control.Drained())

    def _keep_time(self, engine: Engine) -> None:
        """Measure the loop's lag, and send records and health as they fall due."""
        meter, shared = control.LagMeter(), engine.shared
        flush_s, second_s = 0.0, 1.0
        while True:
            gevent.sleep(meter.tick())
            now_s = shared.now_s()
            if now_s >= second_s:
                meter.tick()
                at_s, in_flight = round(now_s, 3), len(engine.in_flight)
                self._events.append(
                    Health("generator", at_s, meter.take(), shared.worker, in_flight)
                )
                second_s = now_s // 1 + 1
            if now_s >= flush_s:
                self._flush(engine)
                flush_s = now_s + control.FLUSH_S
            if self._remote and time.monotonic() - self._heard_s > SILENCE_S:
                gevent.sleep(0.5)  # this loop may be the one that stalled: read what is waiting
                if time.monotonic() - self._heard_s > SILENCE_S:
                    engine.problems.append(
                        f"Worker {shared.worker + 1} lost touch with the master."
                    )
                    gevent.spawn(self.close)
                    return

    def _flush(self, engine: Engine, message: control.Message | None = None) -> None:
        shared = engine.shared
        if shared.simulated and "simulated" not in self._told:
            self._told.add("simulated")
            self._events.append(Simulated())
        if engine.problems and "problem" not in self._told:
            self._told.add("problem")
            text = shared.loaded.secrets.excerpt(engine.problems[0])
            self._report(Problem(round(shared.now_s(), 3), text))
        batches = {"tasks": engine.records, "calls": shared.calls, "events": self._events}
        lines = {name: encode_lines(batch) for name, batch in batches.items()}  # type: ignore[arg-type]
        for batch in (engine.records, engine.problems, shared.calls, self._events):
            batch.clear()
        self._report(message, **lines)

    def _report(self, message: control.Message | None = None, **fields: Any) -> None:
        self._reports += 1
        report = Report(self._reports, message, **fields)
        self._runner.send_message(REPORT, msgspec.msgpack.encode(report))
