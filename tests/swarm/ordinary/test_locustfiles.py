"""Ordinary locustfiles run unchanged, and their counts are those of the server's ledger."""

from collections import Counter
from pathlib import Path

import pytest

from tests.harness import PATIENT, Ran, free_port, loadgen, run, wait_for, write_profile
from tests.swarm.ordinary.shop import Shop
from tests.swarm.web.rig import web_ui

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
HOOKS = ("/shopper/login", "/guest/login", "/admin/login", "/logout")


def profile_of(url, *stages, **more):
    target = {"kind": "http", "url": url}
    return {"target": target, "stages": list(stages), "generator": PATIENT} | more


def calls_by_path(ran):
    return Counter(call["tool"].split()[1] for call in ran.calls)


def task_ledger(shop):
    """The requests that tasks made, with numbers in their paths as the report names them."""
    return {path.replace("500", "{id}"): n for path, n in shop.ledger.items() if path not in HOOKS}


def test_check_runs_each_task_once_and_names_how_it_ended(tmp_path, serve):
    shop = Shop()
    profile = profile_of(serve(shop.handle), {"name": "s", "users": 1, "tasks": 1}, deadline="2s")
    env = {"LOCUST_SHOP_PATH": f"http://127.0.0.1:{free_port()}/", "LOCUST_TAGS": "another-run"}
    path = write_profile(tmp_path, profile)
    ran = loadgen("check", path, "--locustfile", HERE / "every_ending.py", env=env)
    on_both_clients = {
        "twice: succeeded": "",
        "server_error: errored": "HTTP 500",
        "excused: succeeded": "",
        "rejected: wrong": "check failed: response.failure(): no refund for [hidden]",
        "asserts: wrong": 'assert "refunded" in response.text',
        "bad_json: errored": "JSONDecodeError: Expecting value: line 1 column 1 (char 0) (every_",
        "swallows: timed out": "while waiting for GET /swallows/hang",
        "tidies: timed out": "while waiting for GET /tidies/hang",
        "named: succeeded": "GET an order",
        "parallel: errored": "HTTP 500",
        "unreachable: errored": "connection refused",
        "hides_a_cut: errored": "the stream broke off",
        "cut_body: errored": "the reply broke off",
        "hides_an_error: errored": "KeyError: 'refund'",
        "gives_up: wrong": "raise RescheduleTask",
        "raises_in_a_greenlet: errored": "KeyError: 'order'",
    }
    on_one = {
        "Checkout.pay: succeeded": "POST /pay",
        "stream: succeeded": "",
        "cut: errored": "the stream broke off",
        "reschedules: succeeded": "GET /prepared",
        "stops: succeeded": "",
        "after_the_stop: succeeded": "",
        "own_success: succeeded": "grpc Ask",
        "own_failure: errored": "the request failed with KeyError",
    }
    shown = [" ".join(part.split()) for part in ran.output.split("\n\n")]
    for times, endings in ((2, on_both_clients), (1, on_one)):
        for ending, words in endings.items():
            found = [task for task in shown if f" {ending} in " in task and words in task]
            assert len(found) == times, (ending, ran.output)
    assert (ran.code, "12 of 40 tasks succeeded" in ran.words) == (1, True), ran.output
    assert "attempt 2" not in ran.words
    assert (
        "A request in Slow.on_start failed, and the user went on (GET /{id}: HTTP 401)" in ran.words
    )
    assert "A Slow stopped itself" in ran.words
    assert "`spawning_complete` listener never runs" in ran.words
    assert "key-in-the-url" not in ran.output and "token-of-the-user" not in ran.output
    counts = [shop.ledger[path] for path in ("/login", "/logout", "/cart", "/swallows/hang")]
    assert counts == [2, 2, 2, 2]
    assert (shop.ledger["/tidied"], shop.ledger["/never"]) == (2, 0)


def test_two_workers_count_what_the_server_saw_and_keep_logins_off_the_clock(tmp_path, serve):
    shop = Shop(login_s=3)
    closed = {"name": "closed", "users": 9, "duration": "4s"}
    opened = {"name": "open", "rate": 10, "tasks": 30, "arrivals": "constant"}
    profile = profile_of(
        serve(shop.handle),
        closed,
        opened,
        deadline="2s",
        generator={"max_lag": "2s"},
        slo={"success": 0.99},
    )
    ran = run(tmp_path, profile, "--locustfile", HERE / "shoppers.py", "--processes", 2)
    assert ran.code == 1, ran.output
    assert calls_by_path(ran) == task_ledger(shop)
    ledger, tasks = shop.ledger, Counter((task["name"], task["outcome"]) for task in ran.tasks)
    assert tasks == {
        ("browse", "succeeded"): ledger["/browse"] / 2,
        ("Checkout.add", "succeeded"): ledger["/add"],
        ("Checkout.pay", "wrong"): ledger["/pay"],
        ("search", "errored"): ledger["/search/500"],
        ("audit", "succeeded"): ledger["/audit"],
    }
    assert Counter(task["stage"] for task in ran.tasks)[1] == 30
    logins = Counter(
        task["name"].replace("Checkout.add", "browse")
        for task in ran.tasks
        if task["stage"] == 0 and task.get("paused_s", 0) >= 3
    )
    assert logins == {"audit": 1, "browse": 6, "search": 2}
    assert Counter(task["stage"] for task in ran.tasks)[0] <= 9 * 12  # a second of pacing
    assert ledger["/admin/login"] == 1 and ledger["/logout"] == ledger["/shopper/login"]
    assert shop.traced["/browse"] == ledger["/browse"]
    assert ran.summary["dependencies"]["agent"]["amplification"] == 1
    assert "could not keep up" not in ran.words
    assert ran.words.count("Admin has a `fixed_count`") == 1
    assert not any(b"token-in-the-url" in path.read_bytes() for path in ran.folder.iterdir())


def test_the_web_ui_counts_each_request_once(tmp_path, serve):
    shop = Shop()
    profile = profile_of(serve(shop.handle), {"name": "s", "users": 5, "tasks": 60})
    args = ("--locustfile", HERE / "shoppers.py", "--out", tmp_path / "runs")
    with web_ui(write_profile(tmp_path, profile), *args) as ui:
        ui.post("/swarm")
        settled = ui.until("ended")["run"]["settled"]

        def table():
            page = ui.http.get("/stats/requests")
            rows = {row["name"]: row for row in page.json()["stats"]}
            return rows["Aggregated"]["num_requests"] >= shop.ledger.total() and (page.text, rows)

        text, rows = wait_for(table)
    total = rows.pop("Aggregated")
    assert {
        name.partition("?")[0]: row["num_requests"] for name, row in rows.items()
    } == shop.ledger
    assert total["num_failures"] == shop.ledger["/search/500"] + shop.ledger["/pay"]
    assert settled["tasks"]["scheduled"] == 60
    assert calls_by_path(Ran(0, "", tmp_path / "runs/001")) == task_ledger(shop)
    assert "token-in-the-url" not in text


def test_failures_that_no_task_holds_rule_out_a_pass(tmp_path, serve):
    stages = {"name": "few", "users": 1, "tasks": 20}, {"name": "many", "users": 9, "tasks": 60}
    profile = profile_of(serve(Shop().handle), *stages, slo={"success": 0.5})
    ran = run(tmp_path, profile, "--locustfile", HERE / "unseen_failures.py")
    assert {task["outcome"] for task in ran.tasks} == {"succeeded"}
    assert ran.code == 3, ran.output
    reasons = " ".join(ran.summary["reasons"])
    assert 'The task "bare" made no request that Locust saw' in reasons
    assert "A request failed outside any task (GET pooled: HTTP 500)" in reasons
    assert "skipped work after a request failed in Chat.on_start (POST open: HTTP 500)" in reasons
    assert '"few" has too few users for any to be a Rare' in ran.words
    assert '"many" has too few' not in ran.words


HEAD = "from locust import *\nclass Own(HttpUser):\n"
GO = "    @task\n    def go(self): self.client.get('/')\n"
LOGIN = "    def on_start(self): self.client.post('/401', name='login').json()['token']\n"
LISTENER = "@events.test_start.add_listener\ndef seed(**_): raise KeyError('seed')\n"
SHAPE = "class Shape(LoadTestShape):\n    def tick(self): return 1, 1\n"


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        (HEAD + LOGIN + GO, 3, "Own.on_start failed after POST login: HTTP 401: KeyError"),
        (HEAD + "    @task\n    def go(self): pass\n", 3, "Own return without sending anything"),
        (HEAD + GO + LISTENER, 2, "An event listener failed: KeyError: 'seed' (own.py:6)"),
        (HEAD + GO + SHAPE, 2, "a LoadTestShape would be ignored"),
    ],
    ids=["login", "idle", "listener", "shape"],
)
def test_a_file_that_cannot_do_its_work_is_no_pass(tmp_path, serve, text, code, message):
    (tmp_path / "own.py").write_text(text)
    profile = profile_of(serve(Shop().handle), {"name": "s", "rate": 50, "tasks": 3})
    ran = run(tmp_path, profile, "--locustfile", tmp_path / "own.py", timeout_s=90)
    assert (ran.code, message in ran.words) == (code, True), ran.output
