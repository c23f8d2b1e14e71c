"""What a release offered is still there. Adding to it fails nothing."""

import re
import subprocess
import sys

import httpx

from tests.harness import ROOT, profile_for, start, write_profile
from tests.swarm.web.rig import LONG, web_ui

# /metrics is scraped in tests/runs/test_metrics.py, and a run's report fetched in tests/web.
WEB_ROUTES = [
    "GET /", "POST /swarm", "POST /stop", "GET /stats/requests", "GET /loadgen/state",
    "GET /loadgen/profile", "POST /loadgen/faults", "GET /loadgen/runs/1/report.html",
]  # fmt: skip
SANDBOX_ROUTES = {
    "agent": ["POST /chat", "GET /health"],
    "model": ["POST /v1/chat/completions", "POST /v1/responses", "POST /v1/messages",
              "GET /v1/models", "GET /health"],
    "tools": ["GET /orders/A", "POST /refunds", "GET /ledger", "GET /health"],
}  # fmt: skip


def missing(url, routes):
    """Asks with a method that no route has, so that each server says which it allows."""

    def is_served(method, path):
        reply = httpx.request("PATCH", url + path, trust_env=False, timeout=60)
        return method in reply.headers.get("allow", "")

    return [route for route in routes if not is_served(*route.split())]


def test_every_released_name_is_still_offered():
    released = (ROOT / "tests/fixtures/surface.txt").read_text().splitlines()
    command = [sys.executable, "-m", "tests.surface"]
    offered = set(subprocess.check_output(command, cwd=ROOT, text=True).splitlines())
    assert [name for name in released if name not in offered] == []


def test_the_web_ui_keeps_its_routes(tmp_path):
    with web_ui(write_profile(tmp_path, profile_for("http://127.0.0.1:1", LONG))) as ui:
        assert missing(ui.url, [*WEB_ROUTES, "GET /never"]) == ["GET /never"]


def test_the_sandbox_keeps_its_routes():
    with start("sandbox", "--port", 0) as process:
        try:
            for routes in SANDBOX_ROUTES.values():
                url = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
                assert missing(url, [*routes, "GET /never"]) == ["GET /never"]
        finally:
            process.terminate()
