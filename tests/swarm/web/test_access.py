"""Who may use the web UI, and what a request may name."""

import socket

import pytest

from tests.harness import (
    LOADGEN,
    Echo,
    loadgen,
    profile_for,
    serving,
    write_profile,
)
from tests.swarm.web.rig import LONG, web_ui

PASSWORD = "correct horse é"
ROUTES = [
    "GET /", "GET /stats/requests", "GET /stats/report", "GET /logs", "GET /login",
    "GET /assets/favicon-dark.png", "POST /swarm", "POST /stop", "GET /stop", "POST /stats/reset",
    "POST /user", "OPTIONS /swarm", "GET /loadgen/state", "GET /loadgen/profile",
    "GET /loadgen/assets/panel.js", "POST /loadgen/faults", "GET /loadgen/runs/1/report.html",
]  # fmt: skip


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """It must never start a run."""
    agent, folder = Echo(), tmp_path_factory.mktemp("guard") / "profiles"
    folder.mkdir()
    with serving(agent.handle) as url:
        profile = profile_for(url, LONG)
        write_profile(folder.parent, profile, "outside.yaml")
        write_profile(folder, profile | {"durration": 1}, "typo.yaml")
        write_profile(folder, profile | {"name": "${LOADGEN_WEB_PASSWORD}"}, "nosy.yaml")
        with web_ui(write_profile(folder, profile), password=PASSWORD, cwd=folder) as ui:
            yield ui
            assert ui.state()["phase"] == "ready"
            assert PASSWORD not in ui.quit().output


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_needs_the_password(ui, route):
    for auth in (None, ("anyone", ""), ("anyone", PASSWORD[:-1]), (PASSWORD, "")):
        assert ui.http.request(*route.split(), auth=auth).status_code == 401


@pytest.mark.parametrize("route", ROUTES[1:])
def test_every_route_refuses_other_sites_and_foreign_names(ui, route):
    for headers in (
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://elsewhere.invalid"},
        {"Origin": "null"},
        {"Referer": "http://elsewhere.invalid/page"},
        {"Host": "127.0.0.1.elsewhere.invalid", "Sec-Fetch-Site": "same-origin"},
    ):
        response = ui.http.request(*route.split(), headers=headers)
        assert response.status_code == 403, headers
        assert "access-control-allow-origin" not in response.headers


def test_the_page_opens_from_a_link_but_not_in_a_frame(ui):
    page = ui.http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert 'id="loadgen"' in page.text
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert ui.http.post("/stop", headers={"Origin": ui.url}).status_code == 200


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"loadgen_profile": "../outside.yaml"}, "profiles offered"),
        ({"loadgen_profile": "typo.yaml"}, 'unknown key "durration"'),
        ({"loadgen_profile": "nosy.yaml"}, "LOADGEN_WEB_PASSWORD"),
        ({"loadgen_out": "elsewhere"}, "would be ignored"),
        ({"host": "elsewhere"}, "would be ignored"),
        ({"user_count": "0"}, "users:"),
        ({"user_count": "many"}, "cannot read"),
        ({"user_count": "2", "spawn_rate": "nan"}, "spawn rate:"),
        ({"loadgen_rate": "inf"}, "rate:"),
        ({"loadgen_rate": "1", "user_count": "1"}, "only one"),
        ({"loadgen_rate": "1", "run_time": "soon"}, "cannot read"),
        ({"loadgen_rate": "1", "run_time": "0"}, "above zero"),
    ],
)
def test_a_bad_start_is_refused_with_its_cause(ui, form, words):
    assert words in ui.refusal("/swarm", **form)


def test_only_what_was_offered_or_written_is_served(ui):
    assert ui.state()["profiles"] == ["nosy.yaml", "profile.yaml", "typo.yaml"]
    assert ui.http.get("/loadgen/profile", params={"file": "../outside.yaml"}).status_code == 400
    assert "nothing to change" in ui.refusal("/loadgen/faults", fault=0, on="true")
    for number in (0, 1):
        assert ui.http.get(f"/loadgen/runs/{number}/report.html").status_code == 404


def test_a_taken_port_exits_2(tmp_path, serve):
    path = write_profile(tmp_path, profile_for(serve(Echo().handle), LONG))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = loadgen("run", path, "--web", "--web-bind", taken.getsockname()[1])
    assert ran.code == 2
    assert "Address already in use" in ran.output
    assert "--web-bind" in ran.output


@pytest.mark.slow
def test_any_other_address_needs_a_password(tmp_path, serve):
    path = write_profile(tmp_path, profile_for(serve(Echo().handle), LONG))
    # In a network of its own, so that a broken guard would expose nothing.
    options = {"command": ["unshare", "-rn", *LOADGEN], "env": {"LOADGEN_WEB_PASSWORD": ""}}
    ran = loadgen("run", path, "--web", "--web-bind", "0.0.0.0:8089", **options)
    assert ran.code == 2, ran.output
    assert "set LOADGEN_WEB_PASSWORD" in ran.output
