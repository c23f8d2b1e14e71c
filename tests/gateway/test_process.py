"""The gateway's life as a child of one run, and standing between runs."""

import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from loadgen import control
from loadgen.errors import BadInput
from loadgen.gateway import address
from loadgen.profile.load import load
from loadgen.records import CallRecord, Event, Problem, Tail
from tests.gateway.rig import PATIENCE_S, Run, free_port, source, until

STAND = """
import pathlib, sys
from loadgen.gateway.daemon import serve
from loadgen.profile.load import load_file
serve(load_file(pathlib.Path(sys.argv[1])), lambda: print("ready", flush=True))
"""


def shop(upstream, port):
    return {"shop": {"kind": "http", "listen": port, "upstream": upstream.url}}


def ask_and_wait(upstream, port):
    caller = socket.create_connection(("127.0.0.1", port))
    caller.sendall(b"GET / HTTP/1.1\r\nhost: x\r\nx-do: wait\r\n\r\n")
    until(lambda: upstream.seen)
    return caller


def test_a_taken_port_is_refused_with_its_line(upstream, tmp_path):
    with closing(Run.spawn(tmp_path)) as run, socket.create_server(("127.0.0.1", 0)) as taken:
        refused = run.open(shop(upstream, taken.getsockname()[1]))
    lines = source(shop(upstream, 1)).text.splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "listen" in text)
    assert refused.text.startswith(f"p.yaml:{line}: cannot listen on 127.0.0.1:")


def test_it_outlives_ctrl_c_but_not_its_parent_and_records_what_is_in_flight(upstream, tmp_path):
    port = free_port()
    with closing(Run.spawn(tmp_path, stderr=subprocess.PIPE)) as run:
        run.open(shop(upstream, port))
        run.process.send_signal(signal.SIGINT)
        caller = ask_and_wait(upstream, port)
        events = Tail(run.folder.events, Event)
        health = until(lambda: [event for event in events.read() if event.in_flight])[0]
    caller.close()
    assert (health.source, health.in_flight) == ("gateway", 1) and health.lag_ms
    assert (run.process.communicate()[1], run.process.returncode) == (b"", 0)
    assert [call.failure for call in run.on_disk()] == ["stopped"]


def test_only_a_final_drain_abandons_an_attempt_and_it_is_recorded_once(gateway, upstream):
    with ask_and_wait(upstream, int(gateway.urls["shop"].rpartition(":")[2])) as caller:
        gateway.send(control.Drain())
        assert (gateway.receive(), gateway.on_disk()) == (control.Drained(), [])
        assert [call.failure for call in gateway.calls()] == ["stopped"]
        upstream.go_on.set()
        assert caller.recv(12) == b"HTTP/1.1 200"
    assert gateway.calls() == []


def test_records_that_cannot_be_written_are_a_problem(upstream, client, tmp_path):
    port = free_port()
    (tmp_path / "calls.jsonl").mkdir()
    with closing(Run.spawn(tmp_path)) as run:
        run.on_disk = list
        run.open(shop(upstream, port))
        client.get(f"http://127.0.0.1:{port}")
        problem = run.receive()
    assert isinstance(problem, Problem) and "could not write" in problem.text


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_running_out_of_descriptors_is_a_problem(upstream, tmp_path, processes):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    port = free_port()
    with closing(Run.spawn(tmp_path, preexec_fn=limit)) as run, ExitStack() as callers:
        run.open(shop(upstream, port), processes)
        for _ in range(50 * processes):
            callers.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert "ran out of file descriptors" in run.receive().text


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_standing_gateway_serves_one_run_at_a_time_and_proxies_between(
    upstream, client, tmp_path, processes
):
    port = free_port()
    dependencies, url = shop(upstream, port), f"http://127.0.0.1:{port}"
    (tmp_path / "p.yaml").write_text(source(dependencies, processes).text)
    path = address.socket_path(load(source(dependencies)).profile)

    def attach():
        link = socket.socket(socket.AF_UNIX)
        link.connect(str(path))
        return closing(Run(link, tmp_path))

    command = [sys.executable, "-c", STAND, tmp_path / "p.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as standing:
        try:
            assert standing.stdout.readline() == b"ready\n"
            with attach() as other:
                changed = {"shop": dependencies["shop"] | {"keep_bodies": True}}
                assert "other dependencies" in other.open(changed, processes).text
            with attach() as other:
                assert f"gateway_processes: {processes};" in other.open(dependencies, 3).text
            client.headers["connection"] = "close"  # so that the processes take turns
            for runs in (1, 2):
                with attach() as run, attach() as second:
                    assert run.open(dependencies, processes) == control.Ready()
                    assert "another run" in second.open(dependencies, processes).text
                    run.next_stage({"dependency": "shop", "kind": "status"})
                    assert [client.get(url).status_code for _ in range(2)] == [503, 503]
                    calls = run.calls()
                    assert [call.fault for call in calls] == ["status"] * 2
                    assert len({call.process for call in calls}) == processes
                until(lambda: client.get(url).status_code == 200)
                assert len(upstream.seen) == runs
            assert 200 not in {call.status for call in Tail(run.folder.calls, CallRecord).read()}
        finally:
            standing.terminate()
        assert standing.wait(PATIENCE_S) == 0
    assert not path.exists()


def test_a_socket_folder_that_others_can_enter_is_refused(upstream, monkeypatch, tmp_path):
    tmp_path.chmod(0o755)
    monkeypatch.setattr(address, "Path", lambda _: tmp_path)
    with pytest.raises(BadInput, match="only you"):
        address.socket_path(load(source(shop(upstream, 2))).profile)
