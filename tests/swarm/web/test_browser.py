"""The web UI as a person uses it. Each state leaves a screenshot in the test's folder."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from loadgen.analysis.resilience.storm_detection import MIN_AMPLIFICATION
from tests.browser import browser  # noqa: F401
from tests.harness import ECHO_TASK, PATIENT, profile_for, start, wait_for, write_profile
from tests.swarm.web.mortal_agent import MortalAgent
from tests.swarm.web.rig import LONG, stages_of, web_ui

# The tests share one Locust, and the last of them quits it.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("web-browser")]
MARKUP = "<img src=x onerror=alert(1)>"
TRACK = ECHO_TASK | {
    "name": "track",
    "turns": [{"say": "Where is order {{ word }}?", "expect": [{"contains": "{{ word }}"}]}],
}


@pytest.fixture
def model_url():
    sandbox = start("sandbox", "--port", 0)
    try:
        yield next(line.split()[1] for line in sandbox.stdout if line.startswith("model"))
    finally:
        sandbox.terminate()
        sandbox.communicate()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, agent = tmp_path_factory.mktemp("profiles"), MortalAgent()
    path = write_profile(folder, profile_for(agent.url, LONG), "agent.yaml")
    try:
        with web_ui(path, "--out", folder / "out") as ui:
            yield SimpleNamespace(ui=ui, folder=folder, agent=agent)
    finally:
        agent.close()


@pytest.fixture
def agent(served):
    served.agent.start()
    served.agent.ledger.clear()
    return served.agent


@pytest.fixture
def new_tab(browser, served):  # noqa: F811
    """Opens the UI. No tab may meet a script error, or ask another server for anything."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    context = browser.new_context(viewport={"width": 1280, "height": 860})
    requests, errors, ui = [], [], served.ui
    context.on("request", lambda request: requests.append(request.url))

    def open_tab():
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(ui.url)
        expect(page.locator("#lg-form")).to_be_visible()
        return page

    yield open_tab
    context.close()
    if ui.process.poll() is None and ui.state()["run"]:
        ui.post("/stop", now="true")
        ui.until("ended")
    assert errors == []
    assert [url for url in requests if not url.startswith((ui.url, "data:"))] == []


def button(page, name):
    return page.locator("#loadgen").get_by_role("button", name=name, exact=True)


def last_run(ui):
    """The folder and the summary of the run, once it has ended."""
    folder = Path(ui.until("ended")["history"][-1]["folder"])
    return folder, json.loads((folder / "summary.json").read_text())


def shoot_every_way(page, path):
    """In both themes and at both widths, at neither of which may the page scroll sideways."""
    for _ in range(2):
        theme = page.locator("#loadgen").evaluate("panel => panel.style.colorScheme")
        for width, height in ((390, 1500), (1280, 860)):
            page.set_viewport_size({"width": width, "height": height})
            page.screenshot(path=f"{path}-{theme}-{width}.png")
            assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
        page.locator("header button").last.click()


def test_the_form_follows_the_files(served, agent, new_tab):
    from playwright.sync_api import expect

    def write(rate, **more):
        stages = [{"name": "only", "rate": rate, "tasks": 1}]
        return write_profile(served.folder, profile_for(agent.url, stages, **more), "edited.yaml")

    path, page = write(3, deadlin="1s"), new_tab()
    error, plan = page.locator("#lg-error"), page.locator("#lg-plan")
    page.select_option("select", "edited.yaml")
    expect(error).to_contain_text('unknown key "deadlin"')
    write(3)
    expect(plan).to_contain_text("3 tasks a second")
    expect(error).to_be_hidden()

    write(4, slo={"tasks": {"ecko": {"success": 0.5}}})  # a typo that only a run can find
    expect(plan).to_contain_text("4 tasks a second")
    button(page, "Start").click()
    expect(error).to_contain_text('unknown task "ecko"')
    write(5)
    expect(error).to_be_hidden()

    path.unlink()
    expect(error).to_contain_text("edited.yaml is no longer there")
    expect(plan).to_be_empty()
    expect(button(page, "Start")).to_be_disabled()
    write(6)
    expect(plan).to_contain_text("6 tasks a second")
    expect(page.locator("select")).to_have_value("edited.yaml")
    assert agent.ledger == []


def test_a_target_that_hangs_dies_and_comes_back(served, agent, new_tab, tmp_path):
    from playwright.sync_api import expect

    url = f"{agent.url}/{'a-long-path/' * 8}"
    profile = profile_for(url, LONG, deadline="5m", slo={"success": 0.99})
    write_profile(served.folder, profile, "mortal.yaml")
    page = new_tab()
    alarm, recent = page.locator("#lg-alarm"), page.locator("#lg-recent")
    page.select_option("select", "mortal.yaml")
    page.get_by_role("radio", name="Rate").check()
    page.get_by_role("textbox", name="Run time", exact=True).fill("5m")
    button(page, "Start").dblclick(delay=100)
    expect(recent).to_contain_text("20 of the last 20 succeeded")
    expect(page.locator("#lg-status")).to_contain_text("of 5:00")
    expect(page.locator("#lg-error")).to_be_hidden()

    agent.answering.clear()
    expect(alarm).to_contain_text("The target is not answering")
    page.screenshot(path=tmp_path / "hanging.png")
    agent.answering.set()
    expect(alarm).to_be_hidden()

    agent.die()
    expect(alarm).to_contain_text("The target is down")
    expect(recent).to_contain_text(re.compile(r"\D0 of the last 20 succeeded"))
    expect(page).to_have_title("The target is down · loadgen")
    shoot_every_way(page, tmp_path / "down")
    agent.start()
    expect(alarm).to_be_hidden()
    expect(page).to_have_title("loadgen · Locust")

    agent.die()
    expect(alarm).to_contain_text("The target is down")
    button(page, "Stop").click()
    folder, summary = last_run(served.ui)
    page.reload()
    expect(alarm).to_contain_text("At the end of the run: the target is down")
    refused = next(each for each in summary["failures"] if "unreachable" in each["reason"])
    assert url in refused["detail"]
    expect(alarm).to_contain_text(f"Reason: {refused['detail']}")
    expect(page.locator("#lg-verdict .reason")).to_have_text(summary["reasons"][0])
    assert len(stages_of(folder)) == 1
    shoot_every_way(page, tmp_path / "ended-down")
    cut_off = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert page.locator("#loadgen p").evaluate_all(cut_off) == 0

    # The run time is kept for the next Start, which only Stop now interrupts.
    agent.start()
    agent.answering.clear()
    sent = len(agent.ledger)
    expect(page.get_by_role("textbox", name="Run time", exact=True)).to_have_value("5m")
    button(page, "Start").click()
    expect(page.locator("#lg-status")).to_contain_text("of 5:00")
    expect(recent).to_contain_text("No task has ended yet")
    expect(alarm).to_be_hidden()
    wait_for(lambda: len(agent.ledger) > sent)
    button(page, "Stop").click()
    button(page, "Stop now").click()
    tasks = last_run(served.ui)[1]["tasks"]
    assert tasks["interrupted"] == tasks["scheduled"] > 0


def test_every_tab_shows_what_is_in_force_and_many_stops_are_one(served, agent, new_tab):
    from playwright.sync_api import expect

    fault = {"dependency": "agent", "kind": "status"}
    faults = [
        fault | {"status": 418, "after": "3s", "for": "5s"},
        fault | {"status": 451, "after": "50m"},
        fault | {"status": 409, "for": "50m", "probability": 0.01},
    ]
    stages = [{"name": "timed", "rate": 7, "duration": "1h", "faults": faults}]
    write_profile(served.folder, profile_for(agent.url, stages, deadline="5m"), "timed.yaml")
    one, two = tabs = new_tab(), new_tab()
    status = one.locator("#lg-status")
    one.select_option("select", "timed.yaml")
    one.get_by_role("radio", name="Profile's stages").check()
    button(one, "Start").click()
    expect(one.get_by_role("switch", name="status 418")).to_be_checked()
    expect(status).to_contain_text("status 418")
    expect(one.get_by_role("switch", name="status 418")).not_to_be_checked()
    expect(status).not_to_contain_text("status 418")
    for tab in tabs:
        expect(tab.get_by_role("switch", name="status 409")).to_be_checked()
        expect(tab.get_by_role("switch", name="status 451")).not_to_be_checked()
        expect(tab.locator("#lg-status")).not_to_contain_text("status 451")
        expect(tab.get_by_label("Tasks a second")).to_have_value("7")

    one.get_by_label("Tasks a second").fill("12.5")
    expect(one.locator("#lg-plan")).to_contain_text("Not applied yet. The load now: 7 tasks")
    button(one, "Apply").dblclick(delay=100)
    expect(two.get_by_label("Tasks a second")).to_have_value("12.5")
    expect(two.get_by_role("switch", name="status 409")).not_to_be_checked()
    two.get_by_role("radio", name="Users").check()
    two.get_by_label("Users at once").fill("2")
    agent.answering.clear()
    button(two, "Apply").click()
    expect(one.get_by_role("radio", name="Users")).to_be_checked()
    one.reload()
    expect(one.get_by_label("Users at once")).to_have_value("2")
    expect(status).to_contain_text("2 users")
    expect(status).to_contain_text("until Stop")

    button(one, "Stop").dblclick(delay=100)
    served.ui.post("/stop")  # as from a tab that has not yet heard of it
    expect(two.locator("#lg-status")).to_contain_text("Finishing")
    expect(two.locator("#lg-status")).to_contain_text("Loadnone")
    agent.answering.set()
    folder, summary = last_run(served.ui)
    assert summary["tasks"]["interrupted"] == 0
    assert summary["tasks"]["succeeded"] == len(agent.ledger)
    loads = [(s.get("rate"), s.get("users"), len(s["faults"])) for s in stages_of(folder)]
    assert loads == [(7, None, 3), (12.5, None, 0), (None, 2, 0)]
    expect(two.locator("#lg-verdict")).to_be_visible()
    expect(two.locator("#lg-alarm")).to_be_hidden()
    expect(two.locator("select")).to_have_value("timed.yaml")


def test_a_stop_after_the_run_time_has_passed_interrupts_nothing(served, agent):
    ui = served.ui
    agent.answering.clear()
    ui.post("/swarm", user_count=2, run_time="1s")
    ui.until("stopping")
    assert "nothing to change" in ui.refusal("/swarm", user_count=3)
    ui.post("/stop")
    live = ui.state()["run"]["live"]
    wait_for(lambda: ui.state()["run"]["live"] != live)  # the supervisor has had its turn
    agent.answering.set()
    tasks = last_run(ui)[1]["tasks"]
    assert tasks["scheduled"] == tasks["succeeded"] == len(agent.ledger) == 2


def test_a_storm_from_start_to_evidence_and_a_fresh_run(served, new_tab, model_url, tmp_path):
    from playwright.sync_api import expect

    ui, home = served.ui, served.folder
    retry = {"attempts": 4, "backoff": "0s"}
    profile = {
        "target": {"kind": "openai", "url": model_url, "model": "sandbox", "retry": retry},
        "tasks": [TRACK],
        "stages": [
            {"name": "warm", "role": "warmup", "rate": 5, "duration": "30s"},
            {"name": "peak", "rate": 20, "duration": "2m"},
        ],
        "benchmark": {"name": "vendor suite", "completion": 0.91},
        "slo": {"success": 0.9},
        "cost": {"prices": {"model": {"input": 3, "output": 15}}},
        "generator": PATIENT,
    }
    write_profile(home, profile, "support.yaml")
    write_profile(home, profile | {MARKUP: 1}, "typo.yaml")
    write_profile(
        home, profile | {"stages": [{"name": MARKUP, "rate": 8, "tasks": 40}]}, "few.yaml"
    )
    page, earlier = new_tab(), len(ui.state()["history"])

    def shoot(name):
        page.screenshot(path=tmp_path / f"{name}.png")

    def press(name):
        button(page, name).click()

    page.select_option("select", "support.yaml")
    page.get_by_role("radio", name="Profile's stages").check()
    expect(page.locator("#lg-plan")).to_contain_text("20 tasks a second")
    expect(page.locator("input[name=host]")).to_be_hidden()
    shoot("ready")
    page.select_option("select", "typo.yaml")
    expect(page.locator("#lg-error")).to_contain_text(MARKUP)
    shoot("error")
    page.select_option("select", "support.yaml")
    page.get_by_role("radio", name="Rate").check()
    page.get_by_label("Tasks a second").fill("6")
    page.get_by_role("textbox", name="Run time", exact=True).clear()
    expect(page.locator("#lg-plan")).to_contain_text("Start sends 6 tasks a second")
    press("Start")
    expect(page.locator("#lg-status")).to_contain_text("manual 1")
    expect(page.locator("#lg-success")).to_contain_text("%")
    expect(page.locator("#lg-status")).to_contain_text("simulated")

    page.get_by_label("Tasks a second").fill("15")
    press("Apply")
    expect(page.locator("#lg-status")).to_contain_text("manual 2")
    expect(page.locator("[data-outcome=succeeded] td").first).to_have_text(re.compile(r"\d{3}"))
    expect(page.locator("#lg-storm")).to_be_hidden()
    shoot("running")
    page.get_by_role("switch", name="model: status 503").click()
    expect(page.locator("#lg-storm")).to_contain_text("Retry storm on model")
    expect(page.locator("#lg-success")).to_have_text("0.0%")
    banner = page.locator("#lg-storm").inner_text()
    assert float(re.search(r"([\d.]+) attempts a call", banner)[1]) >= MIN_AMPLIFICATION
    shoot("storm")
    page.locator("header button").last.click()
    expect(page.locator("#loadgen")).to_have_css("color-scheme", "dark")
    shoot("storm-dark")

    page.locator("header").get_by_role("button", name="Stop").click()
    expect(page.locator("#lg-verdict")).to_contain_text("FAIL")
    folder, summary = last_run(ui)
    tasks, peak = summary["tasks"], summary["storms"][0]["peak_amplification"]
    expect(page.locator("tr", has_text="model, in a storm")).to_contain_text(f"{peak:.2f}\u00d7")
    assert summary["retries"]["model"]["jitter"] is False
    assert page.locator("#lg-verdict li").all_inner_texts() == summary["advice"] != []
    expect(page.locator("[data-outcome=errored] td")).to_have_text(f"{tasks['errored']:,}")
    assert [(s["rate"], len(s["faults"])) for s in stages_of(folder)] == [
        (6, 0),
        (15, 0),
        (15, 1),
    ]
    shoot("ended")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open the report").click()
    expect(opened.value.locator("body")).to_contain_text(re.compile("fail", re.IGNORECASE))
    opened.value.close()

    page.select_option("select", "few.yaml")
    page.get_by_role("radio", name="Profile's stages").check()
    press("Start")
    expect(page.locator("#lg-status")).to_contain_text(MARKUP)
    expect(page.locator("#lg-history tr")).to_have_count(earlier + 2)
    expect(page.locator("[data-outcome=succeeded] td")).to_have_text("40")
    expect(page.locator("[data-outcome=errored] td")).to_have_text("0")
    expect(page.locator("tr", has_text="Aggregated").locator("td").nth(2)).to_have_text("40")
    page.set_viewport_size({"width": 390, "height": 1700})
    shoot("phone")
    assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
    assert page.locator("#loadgen img").count() == 0

    # Locust gives the exact time for a percentile that falls on the only task.
    write_profile(home, profile | {"stages": [{"name": "one", "users": 1, "tasks": 1}]}, "few.yaml")
    press("Start")
    cells = page.locator("tr", has_text="Aggregated").locator("td")
    expect(cells.nth(2)).to_have_text("1")
    assert all(text.isdecimal() for text in cells.all_inner_texts()[4:7])
    last_run(ui)
    # The page reloads for each run, and one that is cut off halfway has no script to warn with.
    expect(page.locator("#lg-history tr")).to_have_count(earlier + 3)

    output = ui.quit().output
    assert "DeprecationWarning" not in output
    expect(page.locator("#lg-error")).to_contain_text("does not answer")
