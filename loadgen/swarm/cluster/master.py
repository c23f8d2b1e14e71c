"""The master's side of a run: passes the supervisor's messages on, and writes the records."""

import math
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gevent
import msgspec
import psutil
from gevent.lock import Semaphore
from gevent.pool import Group
from locust.runners import HEARTBEAT_LIVENESS, STATE_RUNNING, MasterRunner

from loadgen import control
from loadgen.recording.transcripts import append_to_spool
from loadgen.records import Problem, RunFolder, StageStarted, append
from loadgen.swarm.cluster.worker import ORDER, SILENCE_S, Order, Report
from loadgen.swarm.cluster.worker_config import ProfileEnvironment
from loadgen.swarm.engine.user_classes import workflow_hash
from loadgen.swarm.ordinary.listeners import take_listener_error

_CLOCK_SAMPLES = 8
_OPEN_S = 60.0  # a worker may have slow imports to make for the profile's Python checks
_KEPT_S = 60  # of Locust's counts by the second; its current rate reads the last twelve


@dataclass
class _Peer:
    """What the master knows of one worker."""

    client: str | None  # Locust's name for it; None is this very process
    number: int
    heard_s: float = field(default_factory=time.monotonic)
    orders: int = 0
    reports: int = 0
    answer: control.Ready | control.Refused | None = None
    drains_due: int = 0
    clock_samples: int = 0
    round_trip_s: float = math.inf
    offset_s: float = 0.0  # its clock minus ours, from the quickest round trip

    @property
    def name(self) -> str:
        host = f" on {self.client.rpartition('_')[0]}" if self.client else ""
        return f"Worker {self.number + 1}{host}"


class Master:
    """Serves one run, for as long as the supervisor keeps its socket open."""

    def __init__(
        self, environment: Any, link: socket.socket, workers: int, forks: list[psutil.Process]
    ) -> None:
        self.live: control.Live | None = None  # the supervisor's newest, for the web UI
        self._environment = environment
        self._runner = environment.runner
        self._options = environment.parsed_options
        self._distributed = isinstance(self._runner, MasterRunner)
        self._link = link
        self._sending = Semaphore()
        self._expected = workers
        self._peers: dict[str | None, _Peer] = {}
        self._folder: RunFolder
        self._environ: ProfileEnvironment
        self._origin_s: float | None = None
        self._background = Group()
        self._forks = forks
        if self._options.headless:
            # Locust polls for idle workers once a second, and would for ever if the run got them.
            self._options.expect_workers = 0

    def serve(self) -> None:
        if self._distributed:
            self._background.spawn(self._allow_slow_start)
        try:
            with self._link.makefile("rb") as lines:
                for line in lines:
                    if line.endswith(b"\n"):  # or the supervisor was killed as it wrote
                        self._handle(control.decode(line))
        except ConnectionError:
            pass
        finally:
            self._background.kill()
            if self._origin_s is not None:
                # Nothing is in flight unless the supervisor died, and then its tasks are kept too.
                self._broadcast(control.Abort())
                self._drain(2.0)
            self._broadcast(close=True)
            self._link.close()

    def tell(self, message: control.ControlMessage) -> None:
        """Send to the supervisor. If it has gone, `serve` is about to end."""
        if isinstance(message, control.Stop) and self._lost_every_worker():
            # Locust stops by itself when its last worker goes, and that is no stop by hand.
            if self._origin_s is None:
                self.tell(control.Refused("every worker that had joined went silent", broken=True))
                return
            for peer in list(self._peers.values()):
                self._mark_lost(peer, "went silent, and the tasks that it held have no record")
            return
        with self._sending:
            try:
                self._link.sendall(control.encode(message))
            except OSError:
                return

    def _lost_every_worker(self) -> bool:
        if not self._distributed or self._runner.worker_count:
            return False
        return self._origin_s is not None or bool(self._runner.clients.missing)

    def _allow_slow_start(self) -> None:
        """Keep Locust from giving up workers that are too busy for heartbeats before the load.

        A dead fork is seen by its process, and a worker that never opens the run by `_OPEN_S`.
        """
        all_forks = len(self._forks) == self._expected
        while self._origin_s is None:
            for client in self._runner.clients.all:
                if all_forks or client.id in self._peers:
                    client.heartbeat = HEARTBEAT_LIVENESS
            gevent.sleep(0.5)

    def _handle(self, message: control.ControlMessage) -> None:
        if isinstance(message, control.Open):
            self._background.spawn(self._answer_open, message).link_exception(self._close_on_error)
        elif isinstance(message, control.Begin):
            self._origin_s = message.origin_s
            for peer in list(self._peers.values()):
                peer.heard_s = time.monotonic()
                self._send_order(peer, control.Begin(message.origin_s + peer.offset_s))
            self._background.spawn(self._watch)
        elif isinstance(message, control.Drain):
            self._background.spawn(self._drain, math.inf, message.final)
        elif isinstance(message, control.Live):
            self.live = message
        elif isinstance(message, StageStarted):
            self._broadcast(self._environ.hide(message))
        else:
            self._broadcast(message)

    def _close_on_error(self, _: gevent.Greenlet) -> None:
        self._link.shutdown(socket.SHUT_RDWR)  # or the supervisor would wait for ever

    def _answer_open(self, message: control.Open) -> None:
        """Open the run on the workers, and answer the supervisor.

        Remote workers are waited for as long as it takes, but a dead fork will never come.
        """
        opening = self._background.spawn(self._open, message)
        while not opening.ready():
            if sum(map(_is_alive, self._forks)) < (self._options.processes or 0):
                opening.kill()
                self.tell(control.Refused("a worker died before the run began", broken=True))
                return
            opening.join(0.1)
        self.tell(opening.get())

    def _open(self, message: control.Open) -> control.Ready | control.Refused:
        self._folder = RunFolder(Path(message.folder))
        self._environ = ProfileEnvironment(message.source, message.key)
        clients: list[str | None] = [None]
        if self._distributed:
            _wait(lambda: len(self._runner.clients.ready) >= self._expected, math.inf)
            clients = [client.id for client in self._runner.clients.ready]
        self._runner.stats.clear_all()
        self._runner.update_state(STATE_RUNNING)
        self._environment.host = self._environment.host or self._environ.url
        self._environment.events.test_start.fire(environment=self._environment)
        if failed := take_listener_error():
            return control.Refused(failed)
        peers = [_Peer(client, number) for number, client in enumerate(clients)]
        self._peers = {peer.client: peer for peer in peers}
        # First, as it also shows that each is listening: Locust calls a worker ready before that.
        if self._distributed and not self._measure_clocks(peers):
            silent = min(peers, key=lambda peer: peer.clock_samples)
            return control.Refused(f"{silent.name} does not answer; start it with `loadgen worker`")
        self._broadcast(message, config=self._environ.pack())
        self._await_answers(peers)
        ready = control.Ready()
        for peer in peers:
            answer = peer.answer or control.Refused("it does not answer; see its own output")
            if isinstance(answer, control.Refused):
                return control.Refused(f"{peer.name}: {answer.text}") if peer.client else answer
            if answer.workflow_hash != workflow_hash(self._environment):
                return control.Refused(
                    f"{peer.name} has other workflows than the master; give both one --locustfile"
                )
            ready = answer
        return msgspec.structs.replace(ready, workers=len(peers))

    def _await_answers(self, peers: list[_Peer]) -> None:
        """Wait for as long as a worker that has yet to answer is still logging accounts in."""

        def is_settled(peer: _Peer) -> bool:
            return bool(peer.answer) or time.monotonic() - max(peer.heard_s, asked_s) > _OPEN_S

        asked_s = time.monotonic()
        _wait(lambda: all(map(is_settled, peers)), math.inf)

    def _measure_clocks(self, peers: list[_Peer]) -> bool:
        """Measure the offset of each worker's clock. Return False if one does not answer."""
        until_s = time.monotonic() + _OPEN_S
        while behind := [peer for peer in peers if peer.clock_samples < _CLOCK_SAMPLES]:
            if time.monotonic() > until_s:
                return False
            for peer in behind:
                self._send(peer, Order(sent_s=time.monotonic()))
            gevent.sleep(0.03 if any(peer.clock_samples for peer in behind) else 0.1)
        return True

    def _drain(self, within_s: float, final: bool = False) -> None:
        """Wait until each worker has answered or is lost."""
        for peer in self._peers.values():
            peer.drains_due += 1
        self._broadcast(control.Drain(final))
        _wait(lambda: not any(peer.drains_due for peer in self._peers.values()), within_s)
        self.tell(control.Drained())

    def _broadcast(self, message: control.ControlMessage | None = None, **fields: Any) -> None:
        for peer in list(self._peers.values()):
            self._send_order(peer, message, **fields)

    def _send_order(
        self, peer: _Peer, message: control.ControlMessage | None, **fields: Any
    ) -> None:
        peer.orders += 1
        self._send(peer, Order(message, peer.orders, peer.number, len(self._peers), **fields))

    def _send(self, peer: _Peer, order: Order) -> None:
        self._runner.send_message(ORDER, msgspec.msgpack.encode(order), client_id=peer.client)

    def _watch(self) -> None:
        """Show the workers that the master lives, and give up those that do not."""
        while True:
            self._broadcast()
            checked_s = time.monotonic()
            gevent.sleep(0.5)
            for peer in list(self._peers.values()):
                # Measured to before the sleep, in case it was this loop that stalled.
                if peer.client and checked_s - peer.heard_s > SILENCE_S:
                    self._mark_lost(peer, "went silent, and the tasks that it held have no record")
            self._trim_stats()

    def _trim_stats(self) -> None:
        """Drop Locust's old statistics, which would grow with every second of a run."""
        stats = self._runner.stats
        if self._options.headless and not self._options.html_file:
            stats.history.clear()  # only its charts read this
        for entry in (stats.total, *stats.entries.values()):
            for by_second in (entry.num_reqs_per_sec, entry.num_fail_per_sec):
                for second in sorted(by_second)[:-_KEPT_S]:
                    del by_second[second]

    def receive(self, msg: Any) -> None:
        """Handle a worker's `Report`: write its records, and pass on its message."""
        peer = self._peers.get(msg.node_id if self._distributed else None)
        if peer is None:
            return
        now_s = peer.heard_s = time.monotonic()
        report = msgspec.msgpack.decode(msg.data, type=Report)
        if report.clock:
            sent_s, theirs_s = report.clock
            peer.clock_samples += 1
            if now_s - sent_s < peer.round_trip_s:
                peer.round_trip_s, peer.offset_s = now_s - sent_s, theirs_s - (sent_s + now_s) / 2
            return
        peer.reports += 1
        if self._write(report) and report.cleanup:
            self._send_order(peer, control.Written())
        if report.number != peer.reports:
            self._mark_lost(peer, "sent records that never arrived")
        elif report.left:
            self._mark_lost(peer, report.left)
        elif isinstance(report.message, control.Drained):
            peer.drains_due -= 1
        elif isinstance(report.message, control.Ready | control.Refused):
            peer.answer = report.message
        elif isinstance(report.message, control.LoginWanted):
            self._broadcast(report.message)
        elif report.message:
            self.tell(report.message)

    def _write(self, report: Report) -> bool:
        if report.transcripts:
            append_to_spool(self._folder, report.transcripts)
        try:
            # Calls first: whoever has read a task's record can then read its calls.
            for name in ("calls", "tasks", "events", "cleanup"):
                if lines := getattr(report, name):
                    append(getattr(self._folder, name), lines)
        except OSError as error:
            self._problem(f"Records could not be written: {error.strerror}.")
            return False
        return True

    def _mark_lost(self, peer: _Peer, why: str) -> None:
        """Report a worker as lost, which voids the run, and forget it."""
        # Before it is forgotten, or a drain could be answered ahead of the problem.
        self._problem(f"{peer.name} was lost: it {why}.")
        self._send_order(peer, None, close=True)
        self._peers.pop(peer.client, None)

    def _problem(self, text: str) -> None:
        at_s = time.monotonic() - self._origin_s if self._origin_s else 0.0
        self.tell(Problem(round(at_s, 3), text))


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _wait(condition: Callable[[], bool], within_s: float) -> None:
    until_s = time.monotonic() + within_s
    while not condition() and time.monotonic() < until_s:
        gevent.sleep(0.01)
