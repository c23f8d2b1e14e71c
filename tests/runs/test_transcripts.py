"""The words of a task that only analysis finds to be harmful, in real runs."""

import signal

import aiohttp
import pytest
from aiohttp import web
from typer.testing import CliRunner

from loadgen.cli import app
from tests.harness import ECHO_TASK, finish, free_port, profile_for, start, wait_for, write_profile
from tests.report.folders import Page

pytestmark = pytest.mark.slow
SECRET = "pin-4417-secret"


@pytest.mark.parametrize("transcripts", [4, 0])
def test_one_late_duplicate_keeps_its_words_with_two_workers_and_ctrl_c(
    serve, tmp_path, transcripts
):
    port, orders = free_port(), []

    async def shop(request):
        return web.json_response({"ok": True})

    async def agent(request):
        order = (await request.json())["message"].split()[-1]
        orders.append(order)
        async with aiohttp.ClientSession() as session:
            for _ in range(2 if len(orders) == 60 else 1):
                await session.post(f"http://127.0.0.1:{port}/refunds", json={"order": order})
        return web.json_response({"reply": f"Gladly refunded {order} with {SECRET}."})

    tools = {"refund": {"route": "POST /refunds", "writes": True}}
    profile = profile_for(
        serve(agent),
        [{"name": "s", "rate": 30, "duration": "60s"}],
        dependencies={
            "shop": {"kind": "http", "listen": port, "upstream": serve(shop), "tools": tools}
        },
        tasks=[ECHO_TASK | {"expect_calls": [{"tool": "refund", "times": 1}]}],
        transcripts=transcripts,
    )
    profile["target"]["headers"] = {"Authorization": "Bearer ${PIN}"}
    out, path = tmp_path / "out", write_profile(tmp_path, profile)
    process = start("run", path, "--out", out, "--processes", 2, env={"PIN": SECRET})
    try:
        wait_for(lambda: len(orders) > 80)
        during = "".join(file.read_text(errors="replace") for file in out.iterdir())
    finally:
        process.send_signal(signal.SIGINT)
        ran = finish(process, out)

    assert ran.summary["duplicate_writes"] == 1, ran.output
    assert {each.get("worker", 0) for each in ran.tasks} == {0, 1}
    example = next(f["example"] for f in ran.summary["failures"] if "duplicate" in f["reason"])
    shown = " ".join(CliRunner().invoke(app, ["show", str(out), example]).output.split())
    page = Page((out / "report.html").read_text())
    after = "".join(file.read_text() for file in out.iterdir())
    assert f"task-{example}" in page.values("id")
    assert SECRET not in during + after
    for text in (shown, page.text):
        if transcripts:
            assert f"Gladly refunded {orders[59]} with ${{PIN}}." in text
        else:
            assert "not kept, as the profile has transcripts: 0" in text.replace("`", "")
    if transcripts:  # and one success for each worker's sample
        assert sum(f"refunded {order}" in after for order in orders) == 3
    else:
        assert "Gladly" not in during + after
