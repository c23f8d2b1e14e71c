"""The master's side of a run: passes the supervisor's messages on, and writes the records."""

import math
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gevent
import msgspec
from gevent.lock import Semaphore
from gevent.pool import Group
from locust.runners import STATE_RUNNING, MasterRunner

from loadgen import control
from loadgen.records import Problem, RunFolder, append
from loadgen.swarm.worker import ORDER, SILENCE_S, Order, Report

_CLOCK_SAMPLES = 8
_OPEN_S = 60.0  # a worker may have slow imports to make for the profile's Python checks


@dataclass
class _Peer:
    """What the master knows of one worker."""

    number: int
    heard_s: float = field(default_factory=time.monotonic)
    reports: int = 0
    answer: control.Message | None = None
    clock_samples: int = 0
    round_trip_s: float = math.inf
    offset_s: float = 0.0  # its clock minus ours, from the quickest round trip


class Master:
    """One run, for as long as the supervisor keeps its socket open."""

    def __init__(self, environment: Any, link: socket.socket, workers: int) -> None:
        self.live: control.Live | None = None  # the supervisor's newest, for the web UI
        self._environment = environment
        self._runner = environment.runner
        self._link = link
        self._sending = Semaphore()
        self._expected = workers
        self._peers: dict[str | None, _Peer] = {}
        self._folder: RunFolder | None = None
        self._origin_s = time.monotonic()
        self._chores = Group()

    def serve(self) -> None:
        try:
            with self._link.makefile("rb") as lines:
                for line in lines:
                    self._obey(control.decode(line))
        except ConnectionError:
            pass
        finally:
            self._chores.kill()
            # Nothing is in flight unless the supervisor died, and then its tasks are kept too.
            self._order(control.Abort())
            self._ask(control.Drain(), 2.0)
            self._broadcast(Order(close=True))
            self._link.close()

    def tell(self, message: control.Message) -> None:
        """Send to the supervisor. If it has gone, `serve` is about to end."""
        with self._sending:
            try:
                self._link.sendall(control.encode(message))
            except OSError:
                return

    def _obey(self, message: control.Message) -> None:
        if isinstance(message, control.Open):
            self._chores.spawn(self._open, message)
        elif isinstance(message, control.Begin):
            self._origin_s = message.origin_s
            for name, peer in self._peers.items():
                self._send(name, Order(control.Begin(message.origin_s + peer.offset_s)))
            self._chores.spawn(self._watch)
        elif isinstance(message, control.Drain):
            self._chores.spawn(self._drain, message)
        elif isinstance(message, control.Live):
            self.live = message
        else:
            self._order(message)

    def _open(self, message: control.Open) -> None:
        self._folder = RunFolder(Path(message.folder))
        names: list[str | None] = [None]
        if isinstance(self._runner, MasterRunner):
            while len(self._runner.clients.ready) < self._expected:
                gevent.sleep(0.05)
            names = [client.id for client in self._runner.clients.ready]
        self._runner.stats.clear_all()
        self._runner.update_state(STATE_RUNNING)
        self._environment.events.test_start.fire(environment=self._environment)
        self._peers = {name: _Peer(number) for number, name in enumerate(names)}
        for peer, answer in self._ask(message, _OPEN_S):
            if not isinstance(answer, control.Ready):
                self.tell(answer or control.Refused(f"worker {peer.number + 1} does not answer"))
                return
        ready = {control.encode(peer.answer) for peer in self._peers.values() if peer.answer}
        if len(ready) > 1:
            self.tell(control.Refused("the workers have different locustfiles; give all the same"))
            return
        if names != [None]:
            self._measure_clocks()
        answer = control.decode(ready.pop())
        assert isinstance(answer, control.Ready)
        self.tell(msgspec.structs.replace(answer, workers=len(names)))

    def _measure_clocks(self) -> None:
        for sample in range(1, _CLOCK_SAMPLES + 1):
            self._broadcast(Order(sent_s=time.monotonic()))
            until_s = time.monotonic() + SILENCE_S
            while time.monotonic() < until_s and any(
                peer.clock_samples < sample for peer in self._peers.values()
            ):
                gevent.sleep(0.002)

    def _drain(self, message: control.Drain) -> None:
        self._ask(message, math.inf)
        self.tell(control.Drained())

    def _ask(
        self, message: control.Message, within_s: float
    ) -> list[tuple[_Peer, control.Message | None]]:
        """Order every worker, and wait until each has answered or is lost."""
        for peer in self._peers.values():
            peer.answer = None
        self._order(message)
        until_s = time.monotonic() + within_s
        while time.monotonic() < until_s and any(p.answer is None for p in self._peers.values()):
            gevent.sleep(0.01)
        return [(peer, peer.answer) for peer in self._peers.values()]

    def _order(self, message: control.Message) -> None:
        for name, peer in list(self._peers.items()):
            self._send(name, Order(message, peer.number, len(self._peers)))

    def _broadcast(self, order: Order) -> None:
        for name in list(self._peers):
            self._send(name, order)

    def _send(self, name: str | None, order: Order) -> None:
        self._runner.send_message(ORDER, msgspec.msgpack.encode(order), client_id=name)

    def _watch(self) -> None:
        """Show the workers that the master lives, and give up those that do not."""
        while None not in self._peers:
            self._broadcast(Order())
            checked_s = time.monotonic()
            gevent.sleep(0.5)
            for name, peer in list(self._peers.items()):
                # Measured to before the sleep, in case it was this loop that stalled.
                if checked_s - peer.heard_s > SILENCE_S:
                    self._send(name, Order(close=True))
                    del self._peers[name]
                    self._problem(
                        f"Worker {peer.number + 1} was lost: it was silent for {SILENCE_S:g} s, "
                        "and the tasks that it held have no record."
                    )

    def receive(self, msg: Any) -> None:
        peer = self._peers.get(msg.node_id if None not in self._peers else None)
        if peer is None or self._folder is None:
            return
        now_s = peer.heard_s = time.monotonic()
        report = msgspec.msgpack.decode(msg.data, type=Report)
        if report.number != peer.reports + 1:
            self._problem(f"Records from worker {peer.number + 1} were lost on the way.")
        peer.reports = report.number
        try:
            # Calls first: whoever has read a task's record can then read its calls.
            for name in ("calls", "tasks", "events"):
                if lines := getattr(report, name):
                    append(getattr(self._folder, name), lines)
        except OSError as error:
            self._problem(f"Records could not be written: {error.strerror}.")
        if report.clock:
            sent_s, theirs_s = report.clock
            peer.clock_samples += 1
            if now_s - sent_s < peer.round_trip_s:
                peer.round_trip_s, peer.offset_s = now_s - sent_s, theirs_s - (sent_s + now_s) / 2
        if isinstance(report.message, Problem):
            self.tell(report.message)
        elif report.message:
            peer.answer = report.message

    def _problem(self, text: str) -> None:
        self.tell(Problem(round(time.monotonic() - self._origin_s, 3), text))
