"""Several workers, here and elsewhere, held against the server's ledger."""

import os
import select
import signal
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
import trustme

from tests.harness import ROOT, finish, free_port, profile_for, run, wait_for, write_profile
from tests.runs.spawning import ENDLESS, SLO, Terminal, Timed, assert_void, child_of, read_until

SHORT = [{"name": "short", "rate": 20, "tasks": 20}]


@pytest.fixture
def terminal():
    with Terminal() as opened:
        yield opened


def start_master(terminal, folder, profile, workers, *args, port=None, verb="run", env=None):
    port = port or free_port()
    args = ("--processes", 0, "--workers", workers, "--bind", f"localhost:{port}", *args)
    path = write_profile(folder, profile)
    return terminal.start(verb, path, "--out", folder / "out", *args, env=env), port


@contextmanager
def relay(port, drop=None):
    """Passes a worker's connections on to the master. Gives its port and all that it carried."""
    carried, done = bytearray(), threading.Event()

    def carry(listener):
        other = {}
        while not done.is_set():
            for side in select.select([listener, *other], [], [], 0.05)[0]:
                if side is listener:
                    near = listener.accept()[0]
                    try:
                        other[near] = socket.create_connection(("127.0.0.1", port))
                        other[other[near]] = near
                    except OSError:
                        near.close()
                elif side in other:
                    with suppress(OSError):
                        if data := side.recv(2**16):
                            carried.extend(data)
                            other[side].sendall(b"" if drop and drop in data else data)
                            continue
                    for end in (other.pop(other[side]), other.pop(side)):
                        end.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=carry, args=[listener])
        thread.start()
        try:
            yield listener.getsockname()[1], carried
        finally:
            done.set()
            thread.join()


def drain_once(folder, serve):
    agent = Timed(delay_s=2)
    stages = [{"name": "peak", "rate": 40, "arrivals": "constant", "duration": "1s"}]
    ran = run(folder, profile_for(serve(agent.handle), stages, slo=SLO), "--processes", 2)
    assert ran.code == 0, ran.output
    assert len(set(agent.ids)) == len(agent.ids) == 40
    assert sorted(task["id"] for task in ran.tasks) == agent.ids
    assert ran.summary["tasks"]["succeeded"] == 40
    assert {task.get("worker", 0) for task in ran.tasks} == {0, 1}


@pytest.mark.slow
def test_tasks_in_flight_at_the_end_are_all_recorded_once(tmp_path, serve):
    drain_once(tmp_path, serve)


@pytest.mark.slow
@pytest.mark.parametrize("repeat", range(20))
def test_the_drain_holds_every_time(tmp_path, serve, repeat):
    drain_once(tmp_path, serve)


@pytest.mark.slow
def test_a_seed_gives_the_same_tasks_for_any_number_of_workers(tmp_path, serve):
    tasks = [
        {"name": name, "vars": {"n": {"int": [1, 10**6]}}, "turns": [{"say": name + " {{ n }}"}]}
        for name in ("a", "b")
    ]
    stages = [
        {"name": "open", "rate": 60, "tasks": 50},
        {"name": "closed", "users": 4, "tasks": 30},
    ]
    seen = []
    for workers in (1, 3):
        agent = Timed()
        profile = profile_for(serve(agent.handle), stages, tasks=tasks, seed=7)
        ran = run(tmp_path, profile, "--processes", workers, out=f"out{workers}")
        assert ran.code == 0, ran.output
        said = {body["conversation"]: body["message"] for body in agent.ledger}
        assert len(said) == len(agent.ledger) == 80
        assert len({task.get("worker") for task in ran.tasks}) == workers
        # In the closed model a task is due when the one before it ends, whatever the seed.
        seen.append(
            {
                (t["stage"], t["index"]): (said[t["id"]], t["stage"] or t["scheduled_s"])
                for t in ran.tasks
            }
        )
    assert seen[0] == seen[1]
    assert len({message for message, _ in seen[0].values()}) > 70


@pytest.mark.slow
def test_an_early_worker_waits_and_no_secret_crosses_the_wire(tmp_path, serve, terminal):
    agent, port = Timed(), free_port()
    stages = [SHORT[0] | {"name": "for ${CLIENT}"}]
    profile = profile_for(serve(agent.handle), stages, slo=SLO)
    profile["target"]["headers"] = {"Authorization": "Bearer ${KEY}"}
    profile["target"]["ca"], authority = "ca.pem", trustme.CA()
    (tmp_path / "ca.pem").write_bytes(
        authority.private_key_pem.bytes() + authority.cert_pem.bytes()
    )
    client = {"CLIENT": "confidential-client"}
    with relay(port) as (near, carried):
        worker = terminal.start("worker", "--master", near, env=client | {"KEY": "workers-key"})
        read_until(worker, "Waiting up to 300 s for a master")
        env = client | {"KEY": "masters-key"}
        master, _ = start_master(terminal, tmp_path, profile, 1, port=port, env=env)
        ran, worked = finish(master, tmp_path / "out"), finish(worker)
    assert (ran.code, worked.code) == (0, 0), ran.output + worked.output
    assert sorted(task["id"] for task in ran.tasks) == agent.ids
    assert {headers["Authorization"] for headers in agent.headers} == {"Bearer workers-key"}
    assert b"Bearer ${KEY}" in carried
    assert b"BEGIN CERTIFICATE" in carried
    for secret in (b"masters-key", b"workers-key", b"confidential-client", b"PRIVATE KEY"):
        assert secret not in carried
    terminal.assert_empty()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "args", "cause"),
    [
        ({"SEED": "1"}, (), "the variable KEY is not set"),
        pytest.param(
            {"SEED": "2", "KEY": "k"}, (), "SEED shapes the schedule", marks=pytest.mark.slow
        ),
        pytest.param(
            {"SEED": "1", "KEY": "k"},
            ("--locustfile", ROOT / "locustfiles/workflow.py"),
            "has other workflows than the master",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_worker_unlike_the_master_is_named(tmp_path, serve, terminal, env, args, cause):
    agent = Timed()
    profile = profile_for(serve(agent.handle), SHORT, seed="${SEED}")
    profile["target"]["headers"] = {"Authorization": "${KEY}"}
    own = {"SEED": "1", "KEY": "masters-key"}
    master, port = start_master(terminal, tmp_path, profile, 1, *args, env=own)
    worker = terminal.start("worker", "--master", port, env=env)
    ran, worked = finish(master), finish(worker)
    assert ran.code == 2
    assert f"Worker 1 on {socket.gethostname()}" in ran.words
    assert cause in ran.words
    assert args or (worked.code == 2 and cause in worked.words)
    assert not agent.ledger
    assert not (tmp_path / "out").exists()
    terminal.assert_empty()


@pytest.mark.slow
def test_a_worker_that_misses_a_stage_voids_the_run(tmp_path, serve, terminal):
    """Or the other worker's half of the load would pass for the whole."""
    profile = profile_for(serve(Timed().handle), ENDLESS, slo=SLO)
    master, port = start_master(terminal, tmp_path, profile, 1, "--processes", 1)
    with relay(port, drop=b"start_s") as (near, _):
        worker = terminal.start("worker", "--master", near)
        ran, worked = finish(master, tmp_path / "out"), finish(worker)
    assert_void(ran, "was lost: it missed an order")
    assert worked.code == 3


def test_a_worker_with_no_master_says_so(terminal):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        worked = finish(terminal.start("worker", "--master", port, "--wait", 0))
    assert worked.code == 2
    assert f"found no master at 127.0.0.1:{port} (Connection refused)" in worked.words


@pytest.mark.slow
def test_a_worker_does_not_take_another_server_for_its_master(serve, terminal):
    address = serve(Timed().handle).removeprefix("http://")
    worked = finish(terminal.start("worker", "--master", address, "--wait", 0))
    assert worked.code == 2
    assert "nothing there answers as one" in worked.words


@pytest.mark.slow
def test_a_sign_off_runs_on_remote_workers(tmp_path, serve, terminal):
    agent = Timed()
    signoff = {"rate": 10, "search_up_to": 10, "stage": "2s", "baseline_tasks": 8, "depths": [3]}
    profile = profile_for(serve(agent.handle), [], signoff=signoff | {"drills": [], "faults": []})
    del profile["stages"]
    master, port = start_master(terminal, tmp_path, profile, 2, verb="signoff")
    worker = terminal.start("worker", "--master", port, "--processes", 2)
    ran, worked = finish(master, tmp_path / "out"), finish(worker)
    assert worked.code == 0, ran.output + worked.output
    assert sorted(task["id"] for task in ran.tasks for _ in task["turns"]) == agent.ids
    assert {task.get("worker", 0) for task in ran.tasks} == {0, 1}
    assert len({task["stage"] for task in ran.tasks}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_worker_hands_in_its_tasks(tmp_path, serve, terminal, number):
    agent = Timed(delay_s=1)
    profile = profile_for(serve(agent.handle), ENDLESS, slo=SLO)
    master, port = start_master(terminal, tmp_path, profile, 1)
    worker = terminal.start("worker", "--master", port)
    wait_for(lambda: len(agent.ledger) > 30)
    os.killpg(worker.pid, number)
    ran, worked = finish(master, tmp_path / "out"), finish(worker)
    assert_void(ran, "was lost: it was stopped")
    assert worked.code == (3 if number == signal.SIGINT else -number)
    assert set(agent.ids) <= {task["id"] for task in ran.tasks}
    terminal.assert_empty()


@pytest.mark.slow
def test_a_remote_worker_ends_when_its_master_is_killed(tmp_path, serve, terminal):
    agent = Timed()
    profile = profile_for(serve(agent.handle), ENDLESS, slo=SLO)
    master, port = start_master(terminal, tmp_path, profile, 1)
    worker = terminal.start("worker", "--master", port)
    wait_for(lambda: agent.ledger)
    child_of(master, "locust").kill()
    assert_void(finish(master, tmp_path / "out"), "The load generator was killed by SIGKILL")
    worked = finish(worker, timeout_s=40)
    assert worked.code == 3
    assert "lost touch with the master" in worked.words
    terminal.assert_empty()
