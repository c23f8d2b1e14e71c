"""Whole runs against a shop with logins and a database."""

import signal
from contextlib import suppress

import aiohttp
import psutil
import pytest

from tests.harness import PATIENT, finish, free_port, loadgen, run, wait_for, write_profile
from tests.runs.spawning import Terminal, read_until
from tests.targets.state.shop import Shop, accounts_of, refund_task, target_of

pytestmark = pytest.mark.slow

STEPS = """
import sqlite3
from contextlib import closing
from pathlib import Path

async def is_refunded(values):
    with closing(sqlite3.connect(Path(__file__).with_name("shop.db"), timeout=30)) as shop:
        query = "select count(*) from orders where id = ? and status = 'refunded'"
        return shop.execute(query, [values["made"]]).fetchone()[0]
"""


@pytest.fixture
def shop(tmp_path, serve):
    shop = Shop(tmp_path, users=50)
    shop.url = serve(shop.handle)
    # Owners come in pairs, so that each has tasks on both workers.
    rows = (f"o{number},user{number // 2 % 50}" for number in range(400))
    (tmp_path / "orders.csv").write_text("\n".join(["order,owner", *rows]))
    (tmp_path / "steps.py").write_text(STEPS)
    return shop


def profile_of(shop, stages, **more):
    data = {"file": "orders.csv", "order": "once"}
    task = refund_task(shop, shop.url, data=data, account="{{ owner }}")
    task["verify"].append({"python": "steps.py:is_refunded"})
    return {
        "accounts": accounts_of(shop, shop.url),
        "target": target_of(shop, shop.url),
        "tasks": [task],
        "stages": stages,
        "slo": {"success": 0.8},
        "generator": PATIENT,
    } | more


def assert_no_secret(shop, ran):
    files = ran.folder.iterdir() if ran.folder else ()
    everything = ran.output + "".join(path.read_text(errors="replace") for path in files)
    assert [secret for secret in [*shop.tokens, "Zx9"] if secret in everything] == []


def test_fifty_accounts_on_two_workers_a_false_refund_and_a_timeout(shop, tmp_path):
    listen = f"127.0.0.1:{free_port()}"
    shop.lies, shop.hangs = {"o57"}, {"o8"}

    async def call_a_tool(user, token):
        if len(shop.heard) == 10:
            shop.sessions.clear()
        async with aiohttp.ClientSession() as client:
            await client.post(f"http://{listen}/log", json={"note": f"for {user}: {token}"})

    shop.on_message = call_a_tool
    stages = [
        {"name": "warm", "role": "warmup", "users": 2, "tasks": 4, "trials": 2},
        {"name": "load", "users": 8, "tasks": 110},
    ]
    log = {"kind": "http", "listen": listen, "stub": {"reply": {}}, "keep_bodies": True}
    profile = profile_of(shop, stages, deadline="10s", dependencies={"log": log})
    profile["tasks"][0]["setup"].append({"url": f"http://{listen}/log", "body": "{{ order }}"})
    ran = run(tmp_path, profile, "--processes", 2)

    assert (ran.code, ran.summary["verdict"]) == (0, "pass"), ran.output
    counts = ran.summary["tasks"]
    assert (counts["succeeded"], counts["wrong"], counts["timed_out"]) == (108, 1, 1)
    [wrong] = [task for task in ran.tasks if task["outcome"] == "wrong"]
    assert wrong["index"] == 57 - 4 and "end state is wrong" in wrong["reason"]
    assert {task.get("worker", 0) for task in ran.tasks} == {0, 1}
    assert sorted(shop.heard) == sorted(f"o{number}" for number in range(114))
    for asker, owner, order in shop.refunds:
        assert asker == owner == f"user{int(order[1:]) // 2 % 50}"
    assert shop.logins == dict.fromkeys(shop.users, 2)  # before the clock, and after the 401
    assert len(ran.calls) == 114  # the agent's own, and none of setup's
    assert all("[hidden]" in call["request_body"] for call in ran.calls)
    assert shop.is_as_before and ran.summary["left_to_clean"] == []
    assert_no_secret(shop, ran)


def test_two_ctrl_cs_leave_the_shop_as_it_was(shop, tmp_path):
    # When the second comes, there are tasks in setup, in `open`, in a turn and in cleanup.
    shop.hangs = {f"o{number}" for number in range(0, 400, 2)}
    shop.slow = dict.fromkeys(["POST orders", "POST conversations", "DELETE orders"], 1.0)
    path = write_profile(tmp_path, profile_of(shop, [{"name": "load", "rate": 10, "tasks": 400}]))
    with Terminal() as terminal:
        process = terminal.start("run", path, "--out", tmp_path / "out", "--processes", 2)
        wait_for(lambda: shop.requests["DELETE orders"] >= 3)
        process.send_signal(signal.SIGINT)
        read_until(process, "Stopping")
        process.send_signal(signal.SIGINT)
        ran = finish(process, tmp_path / "out")
        terminal.assert_empty()
    assert ran.code == 3 and ran.summary["tasks"]["interrupted"] >= 3, ran.output
    assert len(ran.tasks) >= shop.requests["POST orders"]
    assert shop.is_as_before and ran.summary["left_to_clean"] == []
    assert_no_secret(shop, ran)


def test_after_kill_9_the_report_says_what_is_left(shop, tmp_path):
    shop.hangs = {"o2", "o3"}
    path = write_profile(tmp_path, profile_of(shop, [{"name": "load", "users": 2, "tasks": 9}]))
    with Terminal() as terminal:
        process = terminal.start("run", path, "--out", tmp_path / "out")
        wait_for(lambda: shop.hangs <= set(shop.heard))
        everyone = terminal.processes()
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none tidies up for another
            for each in everyone:
                with suppress(psutil.NoSuchProcess):
                    each.send_signal(number)
        process.communicate()
    ran = loadgen("report", tmp_path / "out")
    ran.folder = tmp_path / "out"
    left = {each["values"]["made"]: each for each in ran.summary["left_to_clean"]}
    assert {(order,) for order in left} == set(shop.sql("select id from orders where id != 'old'"))
    assert '"user1"' in left["o2"]["account"]
    assert f"DELETE {shop.url}/orders/o3" in ran.words and ran.code == 3
    assert_no_secret(shop, ran)


def test_a_failed_setup_is_no_pass_and_no_failure_of_the_agent(shop, tmp_path):
    shop.sql("insert into orders values ('o5', 'someone', 'paid')")
    # This run also has cookie logins, and a token from a command that reaches the gateway.
    shop.cookies, listen = True, f"127.0.0.1:{free_port()}"
    shop.slow["POST messages"] = 0.2  # so that the token is renewed in mid-run

    async def call_a_tool(user, token):
        async with aiohttp.ClientSession() as client:
            await client.post(f"http://{listen}/log", json={"note": f"{token} {shop.bearer}"})

    shop.on_message = call_a_tool
    log = {"kind": "http", "listen": listen, "stub": {"reply": {}}, "keep_bodies": True}
    stages = [{"name": "load", "users": 2, "tasks": 30}]
    profile = profile_of(shop, stages, dependencies={"log": log})
    profile["target"]["auth"] = {"command": ["date", "+%s%N"], "every": "4s"}
    ran = run(tmp_path, profile)
    assert {call["request_body"] for call in ran.calls} == {'{"note":"[hidden] [hidden]"}'}
    assert (ran.code, ran.summary["success"]["rate"]) == (3, 1.0), ran.output
    assert '1 task of "load" could not be run, through no fault of the agent' in ran.words
    assert [each["result"] for each in ran.summary["objectives"]] == ["pass"]


def test_check_cleans_up_and_a_refused_login_sends_nothing(shop, tmp_path):
    path = write_profile(tmp_path, profile_of(shop, [{"name": "load", "users": 1, "tasks": 1}]))
    ran = loadgen("check", path)
    assert ran.code == 0 and "verify steps.py:is_refunded" in ran.words, ran.output
    assert shop.is_as_before
    assert_no_secret(shop, ran)

    shop.users.remove("user7")
    ran = loadgen("run", path, "--out", tmp_path / "out")
    assert ran.code == 2 and shop.heard == ["o0"], ran.output
    assert '"user7"' in ran.words and "accounts.csv:9) could not log in: HTTP 401" in ran.words
    assert_no_secret(shop, ran)
