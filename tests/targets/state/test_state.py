"""Accounts, setup, verify and cleanup, a task at a time against a real shop."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import msgspec
import pytest

from loadgen.faults.schedule import Injector
from loadgen.profile.load import Source, load
from loadgen.targets.core.context import Ended, Job, Shared
from loadgen.targets.script import play
from loadgen.targets.state.accounts import AccountPool
from loadgen.targets.state.end_state import unused_steps
from loadgen.targets.state.functions import call_here
from loadgen.targets.state.steps import Steps
from loadgen.targets.task import TaskRun
from loadgen.workload.marks import Marks, Owner
from tests.targets.bench import ThreadedNetwork
from tests.targets.state.shop import Shop, accounts_of, refund_task, target_of


class Desk:
    """One worker's part, without Locust."""

    def __init__(self, shop, url, task=(), target=(), files=(), **more):
        task = refund_task(shop, url, marks=["order"]) | dict(task)
        profile = {
            "accounts": accounts_of(shop, url),
            "target": target_of(shop, url) | dict(target),
            "tasks": [task],
            "stages": [{"name": "s", "users": 1, "tasks": 1}],
        } | more
        loaded = load(Source("p.yaml", json.dumps(profile), ".", dict(files)))
        self.shared = Shared(loaded, Marks("key"), Injector(0), origin_s=time.monotonic())
        self.notes = []
        self.shared.note_leftover = lambda note, wait: self.notes.append(note) or True
        self.pool = self.shared.accounts = AccountPool(loaded, Steps(loaded), self.log_in)
        if self.pool.login:
            for account in self.pool.accounts:
                self.log_in(account.place, 1)

    def log_in(self, place, number):
        login, secrets = self.pool.log_in(place, number, ThreadedNetwork())
        self.shared.loaded.secrets.add(*secrets)
        self.pool.accounts[place].receive(login)

    def one(self, index=0, depth=None):
        shared, profile = self.shared, self.shared.loaded.profile
        owner = Owner(shared.marks.mark(0, index), 0, index)
        job = Job(owner, "refund", Random(index), "", shared.now_s(), profile.deadline, depth)
        run, ended = TaskRun(shared, job, ThreadedNetwork()), None
        try:
            play(profile.tasks[0], run)
        except Ended as early:
            ended = early
        return run.record(ended)


@pytest.fixture
def shop(tmp_path, serve):
    shop = Shop(tmp_path)
    shop.url = serve(shop.handle)
    return shop


@pytest.mark.parametrize("cookies", [False, True])
def test_after_a_401_an_account_logs_in_once_for_all_its_tasks(shop, cookies):
    shop.cookies = cookies
    desk = Desk(shop, shop.url, target={"retry": {}})
    shop.sessions.clear()
    shop.slow["POST login"] = 0.1
    with ThreadPoolExecutor(6) as pool:
        records = list(pool.map(desk.one, range(6)))
    assert [record.outcome for record in records] == ["succeeded"] * 6
    assert shop.logins == {"user0": 2, "user1": 2}
    assert sorted(user for user, _, _ in shop.refunds) == ["user0"] * 3 + ["user1"] * 3
    assert [call.status for call in desk.shared.calls] == [200] * 6
    assert shop.is_as_before
    stored = msgspec.json.encode(records).decode()
    assert "Refunded" in stored
    assert not any(secret in stored for secret in [*shop.tokens, "Zx9"])


def test_a_refusal_in_mid_conversation_is_in_no_figure(shop):
    async def expire(user, token):
        if len(shop.heard) == 1:
            shop.sessions.clear()
            shop.slow["POST login"] = 0.3

    shop.on_message = expire
    desk = Desk(shop, shop.url, {"turns": [{"say": "{{ made }}", "repeat": 2}]}, {"retry": {}})
    record = desk.one()
    assert record.outcome == "succeeded"
    assert (shop.requests["POST messages"], len(desk.shared.calls)) == (3, 2)
    assert record.paused_s >= 0.3
    second = desk.shared.calls[1]
    assert second.started_s >= record.turns[1].at_s + 0.3
    assert record.turns[1].ms / 1000 <= record.ended_s - record.turns[1].at_s - 0.299


def test_a_401_after_a_fresh_login_is_an_error_and_no_loop(shop):
    desk = Desk(shop, shop.url)
    shop.broken["POST messages"] = 401
    records = [desk.one(index) for index in range(0, 12, 2)]
    assert {(record.outcome, record.reason) for record in records} == {("errored", "HTTP 401")}
    assert shop.logins["user0"] == 3  # before the clock, and twice in vain
    assert shop.is_as_before


def test_a_login_that_fails_in_mid_run_is_not_the_agents_failure(shop):
    desk = Desk(shop, shop.url, {"setup": [], "cleanup": [], "vars": {"made": "old"}})
    shop.sessions.clear()
    shop.broken["POST login"] = 503
    for record in (desk.one(0), desk.one(2)):
        assert (record.outcome, record.failure) == ("dropped", "setup")
        assert '"user0"' in record.detail and "HTTP 503" in record.detail
        assert "Zx9" not in record.detail
    assert shop.requests["POST login"] == 3


def test_setup_and_verify_are_off_the_clock(shop):
    shop.slow = {"POST orders": 0.3, "GET orders": 0.3}
    desk = Desk(shop, shop.url)
    before_s = desk.shared.now_s()
    record = desk.one()
    assert record.outcome == "succeeded"
    assert before_s + 0.3 <= record.scheduled_s <= record.started_s <= record.turns[0].at_s
    assert record.ended_s + 0.3 <= desk.shared.now_s()
    assert min(record.setup_s, record.teardown_s) >= 0.3
    assert (len(record.turns), desk.shared.calls) == (1, [])


def test_each_round_of_a_deep_task_has_its_own_state(shop):
    async def lie_once(user, token):
        shop.lies = set(shop.heard[1:2])

    shop.on_message = lie_once
    record = Desk(shop, shop.url).one(depth=3)
    assert (record.outcome, len(set(shop.heard))) == ("wrong", 3)
    assert 'the agent said "Refunded' in record.detail and '"paid"' in record.detail
    assert shop.is_as_before


@pytest.mark.parametrize(
    ("route", "status", "outcome", "left"),
    [
        ("POST orders", 400, "dropped", None),
        ("POST orders", 500, "dropped", "could not be filled in"),  # it may have been made
        ("GET orders", 404, "wrong", None),
        ("GET orders", 503, "interrupted", None),
        ("GET orders", 403, "interrupted", None),
        ("DELETE orders", 403, "succeeded", "HTTP 403"),
    ],
)
def test_whose_failure_a_failed_step_is(shop, route, status, outcome, left):
    shop.broken[route] = status
    desk = Desk(shop, shop.url)
    record = desk.one()
    assert record.outcome == outcome
    assert bool(shop.heard) == (outcome != "dropped")
    assert desk.notes[-1].cleaned == (left is None)
    assert (left or "") in (desk.notes[-1].failure or "")
    assert shop.is_as_before == (route != "DELETE orders")


def test_a_half_done_setup_is_noted_first_and_cleaned(shop):
    steps = [*refund_task(shop, shop.url)["setup"], {"python": "s.py:fail"}]
    desk = Desk(shop, shop.url, {"setup": steps}, files={"s.py": "def fail(values): 1 / 0"})
    noted_after = []
    desk.shared.note_leftover = lambda note, wait: (
        noted_after.append((shop.requests["POST orders"], note)) or True
    )
    record = desk.one()
    assert (record.outcome, record.detail) == (
        "dropped",
        "ZeroDivisionError: division by zero (s.py:1)",
    )
    assert [(count, note.cleaned) for count, note in noted_after] == [
        (0, False),
        (1, False),
        (1, True),
    ]
    named = noted_after[1][1]
    assert named.steps == [f"DELETE {shop.url}/orders/{named.values['made']}"]
    assert shop.is_as_before


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        (
            "def f(v): return v['made'] == v['order'] and v['account']['username'] == 'user0'",
            "succeeded",
        ),
        ("async def f(v): return True", "succeeded"),
        ("async def f(v): return False", "wrong"),
        ("def f(v): return 0", "wrong"),
        ("def f(v): return []", "wrong"),
        ("def f(v): assert not v, 'no refund'", "wrong"),
        ("def f(v): pass", "interrupted"),
        ("def f(v): return False, 'why'", "interrupted"),
        ("def f(v): return v['made'].isdigit", "interrupted"),
        ("import httpx\ndef f(v): return httpx.Response(500)", "interrupted"),
        ("def f(v): return float('nan')", "interrupted"),
        ("import numpy\ndef f(v): return numpy.True_", "succeeded"),
        ("def f(v): yield True", "interrupted"),
        ("def f(v): raise OSError('database is down')", "interrupted"),
        ("def f(v): raise SystemExit(0)", "interrupted"),
    ],
)
def test_only_a_function_that_says_so_verifies_a_task(shop, code, outcome):
    desk = Desk(shop, shop.url, {"verify": [{"python": "v.py:f"}]}, files={"v.py": code})
    assert desk.one().outcome == outcome


def test_a_value_that_cannot_be_sent_to_the_worker_is_an_error_that_can():
    sent = msgspec.json.encode(call_here(lambda _: {"text": "\ud83d"}, {}))
    assert b"cannot be written as JSON" in sent


def test_keys_that_would_do_nothing_are_warned_of(shop):
    def warnings(**keys):
        return " ".join(Desk(shop, shop.url, **keys).shared.loaded.source.warnings)

    bare = {"method": "GET", "url": f"{shop.url}/orders/{{{{ made }}}}"}
    assert "p.yaml:1: verify: no step has an `expect`" in warnings(task={"verify": [bare]})
    assert "p.yaml:1: tokens: there is nothing to sum" in warnings(target={"tokens": "sum"})
    assert not warnings(target={"tokens": "sum", "output_tokens": "used"})


def test_a_verify_that_a_locustfile_leaves_out_blocks_a_pass(shop):
    def unsettles(**task):
        profile = Desk(shop, shop.url, task).shared.loaded.profile
        return [note.unsettles for note in unused_steps(profile)]

    assert unsettles() == [True]
    assert unsettles(verify=[]) == [False]
    assert unsettles(verify=[], setup=[], cleanup=[], vars={"made": "old"}) == []


def test_a_file_of_keys_needs_no_login_and_names_no_key(shop, tmp_path):
    shop.sessions = {"first-key": "user0"}
    (tmp_path / "keys.csv").write_text("token\nfirst-key\nsecond-key\n")
    desk = Desk(shop, shop.url, accounts={"file": str(tmp_path / "keys.csv")})
    records = [desk.one(0), desk.one(1)]
    assert [record.outcome for record in records] == ["succeeded", "dropped"]
    assert desk.notes[0].account.endswith("keys.csv:2")
    assert "-key" not in msgspec.json.encode([records, desk.notes]).decode()


def test_a_function_can_log_in_and_set_up(shop):
    shop.sessions = {"made-for-user0": "user0", "made-for-user1": "user1"}
    code = (
        "async def log_in(v): return {'token': 'made-for-' + v['account']['username']}\n"
        "def pick(v): return {'orders': ['old']}"
    )
    accounts = accounts_of(shop, shop.url) | {"login": {"python": "f.py:log_in"}}
    task = {"setup": [{"python": "f.py:pick", "save": {"made": "orders[0]"}}], "cleanup": []}
    record = Desk(shop, shop.url, task, files={"f.py": code}, accounts=accounts).one()
    assert (record.outcome, shop.refunds) == ("succeeded", [("user0", "user0", "old")])
    assert "made-for" not in record.turns[0].answer
