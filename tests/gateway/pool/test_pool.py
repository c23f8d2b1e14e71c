"""Several processes behind one address give the ledger, and the faults, that one would."""

import http.client
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import psutil
import pytest

from loadgen import control
from loadgen.errors import BadInput
from loadgen.profile.load import load
from loadgen.records import Event, Tail
from tests.gateway.conftest import TOOLS
from tests.gateway.rig import MARKS, PATIENCE_S, Run, free_port, source, until

PROCESSES = 3


def start(upstream, folder, processes):
    dependencies = {
        "shop": {"kind": "http", "upstream": upstream.url, "tools": TOOLS},
        "model": {"kind": "openai", "upstream": upstream.url},
        "stubbed": {"kind": "http", "stub": {"latency": "0.5s", "capacity": 1, "queue": 0}},
    }
    run = Run.spawn(folder)
    run.ports = {}
    for name, dependency in dependencies.items():
        while (port := free_port()) in run.ports.values():
            continue
        run.ports[name] = dependency["listen"] = port
    assert run.open(dependencies, processes) == control.Ready()
    return closing(run)


@pytest.fixture(scope="module")
def running(shared_upstream, tmp_path_factory):
    with start(shared_upstream, tmp_path_factory.mktemp("run"), PROCESSES) as run:
        yield run


@pytest.fixture
def run(running, upstream):
    running.next_stage()
    return running


def post(run, task, name="shop", path="/refunds", **headers):
    """On a connection of its own, and so to the next process. Gives the status and the body."""
    connection = http.client.HTTPConnection("127.0.0.1", run.ports[name], PATIENCE_S)
    with closing(connection):
        try:
            body = json.dumps({"order": MARKS.mark(run.stage, task)})
            connection.request("POST", path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
        except ConnectionError:
            return None, b""


def at_once(function, arguments):
    with ThreadPoolExecutor(12) as pool:
        return list(pool.map(function, arguments))


def carried(calls):
    return Counter(call.process for call in calls)


def test_each_attempt_is_recorded_once_and_each_process_carries_its_share(run, upstream):
    run.next_stage({"dependency": "shop", "kind": "lost_reply", "probability": 0.3})
    statuses = at_once(lambda number: post(run, number % 30)[0], range(150))
    calls = run.calls()
    assert sorted(call.task for call in calls if call.committed) == sorted(
        json.loads(seen.body)["order"] for seen in upstream.seen
    )
    assert carried(calls) == dict.fromkeys(range(PROCESSES), 50)
    assert sum(call.fault == "lost_reply" for call in calls) == statuses.count(None) > 0
    assert all(map(json.loads, run.folder.calls.read_text().splitlines()))


def test_the_same_attempts_meet_faults_as_in_one_process(upstream, run, tmp_path):
    def met(run):
        run.next_stage({"dependency": "shop", "kind": "status", "probability": 0.5})
        return at_once(lambda task: [post(run, task)[0] for _ in range(4)], range(12))

    with start(upstream, tmp_path, 1) as alone:
        expected = met(alone)
    assert met(run) == expected and {200, 503} == {each for row in expected for each in row}
    assert len(carried(run.calls())) == PROCESSES


def test_a_tasks_attempts_are_counted_across_processes(run):
    run.next_stage({"dependency": "shop", "kind": "status", "step": 3})
    assert [post(run, 0)[0] for _ in range(9)] == [200, 200, 503, *[200] * 6]


def test_a_quota_of_requests_is_one_quota(run, upstream):
    run.next_stage({"dependency": "shop", "kind": "rate_limit", "requests": 7, "per": "1h"})
    assert Counter(at_once(lambda task: post(run, task)[0], range(30))) == {200: 7, 429: 23}
    calls = sorted(run.calls(), key=lambda call: call.started_s)
    assert [call.fault for call in calls] == [None] * 7 + ["rate_limit"] * 23
    assert len(upstream.seen) == 7


def test_a_quota_of_tokens_is_settled_by_every_processs_replies(run):
    run.next_stage({"dependency": "model", "kind": "rate_limit", "tokens": 90, "per": "1h"})
    statuses = [post(run, 0, "model", "/chat/completions")[0] for _ in range(8)]
    assert statuses == [200] * 6 + [429] * 2  # each uses 15, and is first guessed to use 6


def test_stale_serves_a_reply_that_another_process_saw(run):
    run.next_stage({"dependency": "shop", "kind": "stale"})
    serials = [json.loads(post(run, number // 2)[1])["serial"] for number in range(40)]
    assert serials == [number // 2 * 2 + 1 for number in range(40)]


def test_a_call_has_ended_before_its_repeat_begins_in_another_process(run):
    """Or analysis would count the repeat as a retry."""
    for _ in range(60):
        post(run, 0, path="/poll")
    calls = sorted(run.calls(), key=lambda call: call.started_s)
    assert all(one.ended_s <= following.started_s for one, following in pairwise(calls))


def test_a_stub_keeps_one_queue(run):
    statuses = at_once(lambda task: post(run, task, "stubbed")[0], range(PROCESSES))
    assert 503 in statuses
    assert carried(run.calls()) == {0: PROCESSES}


def test_a_final_drain_records_what_every_process_has_in_flight(run, upstream):
    with ThreadPoolExecutor(PROCESSES) as pool:
        for task in range(PROCESSES):
            pool.submit(post, run, task, **{"x-do": "wait"})
        until(lambda: len(upstream.seen) == PROCESSES)
        calls = run.calls()
        upstream.go_on.set()
    assert sorted((call.process, call.failure) for call in calls) == [
        (process, "stopped") for process in range(PROCESSES)
    ]
    assert run.calls() == []
    healths = Tail(run.folder.events, Event).read()
    assert {health.worker for health in healths if health.in_flight} == set(range(PROCESSES))


@pytest.mark.slow
def test_a_dead_helper_is_a_problem_and_the_others_go_on(upstream, tmp_path):
    with start(upstream, tmp_path, PROCESSES) as run:
        helpers = psutil.Process(run.process.pid).children()
        helpers[0].kill()
        assert "of 3 died" in run.receive().text
        assert [post(run, task)[0] for task in range(6)] == [200] * 6
        assert len(run.calls()) == 6
    assert run.process.returncode == 0 and not any(each.is_running() for each in helpers)


@pytest.mark.parametrize(
    ("dependencies", "cause"),
    [({}, "no gateway"), ({"m": {"kind": "openai", "listen": 1, "simulate": {}}}, "`simulate`")],
)
def test_processes_that_could_carry_nothing_are_refused(dependencies, cause):
    with pytest.raises(BadInput, match=rf"p.yaml:\d+: gateway_processes: .*{cause}"):
        load(source(dependencies, 2))
