"""The web UI as a person uses it. Each state leaves a screenshot in the test's folder."""

import json
import re

import pytest

from tests.browser import browser  # noqa: F401
from tests.harness import ECHO_TASK, PATIENT, start, write_profile
from tests.swarm.web.rig import stages_of, web_ui

pytestmark = pytest.mark.slow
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


def test_a_storm_from_start_to_evidence_and_a_fresh_run(browser, model_url, tmp_path):  # noqa: F811
    from playwright.sync_api import expect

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
    path, out = write_profile(tmp_path, profile, "support.yaml"), tmp_path / "out"
    write_profile(tmp_path, profile | {MARKUP: 1}, "typo.yaml")
    write_profile(
        tmp_path, profile | {"stages": [{"name": MARKUP, "rate": 8, "tasks": 40}]}, "few.yaml"
    )
    context = browser.new_context(viewport={"width": 1280, "height": 860})
    page, requests, errors = context.new_page(), [], []
    context.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    expect.set_options(timeout=90_000)

    def shoot(name):
        page.screenshot(path=tmp_path / f"{name}.png")

    def press(name):
        page.locator("#loadgen").get_by_role("button", name=name, exact=True).click()

    with web_ui(path, "--out", out) as ui:
        page.goto(ui.url)
        expect(page.locator("#lg-plan")).to_contain_text("20 tasks a second")
        expect(page.locator("input[name=host]")).to_be_hidden()
        shoot("ready")
        page.select_option("select", "typo.yaml")
        expect(page.locator("#lg-error")).to_contain_text(MARKUP)
        shoot("error")
        page.select_option("select", "support.yaml")
        page.get_by_role("radio", name="Rate").check()
        page.get_by_label("Tasks a second").fill("6")
        expect(page.locator("#lg-plan")).to_contain_text("Start sends 6 tasks a second")
        press("Start")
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
        shoot("storm")
        page.locator("header button").last.click()
        expect(page.locator("#loadgen")).to_have_css("color-scheme", "dark")
        shoot("storm-dark")

        page.locator("header").get_by_role("button", name="Stop").click()
        expect(page.locator("#lg-verdict")).to_contain_text("FAIL")
        tasks = json.loads((out / "001/summary.json").read_text())["tasks"]
        expect(page.locator("[data-outcome=errored] td")).to_have_text(f"{tasks['errored']:,}")
        assert [(s["rate"], len(s["faults"])) for s in stages_of(out / "001")] == [
            (6, 0),
            (15, 0),
            (15, 1),
        ]
        shoot("ended")
        with context.expect_page() as opened:
            page.get_by_role("link", name="Open the report").click()
        expect(opened.value.locator("body")).to_contain_text(re.compile("fail", re.IGNORECASE))
        opened.value.close()

        page.select_option("select", "few.yaml")
        page.get_by_role("radio", name="Profile's stages").check()
        press("Start")
        expect(page.locator("#lg-status")).to_contain_text(MARKUP)
        expect(page.locator("#lg-history tr")).to_have_count(2)
        expect(page.locator("[data-outcome=succeeded] td")).to_have_text("40")
        expect(page.locator("[data-outcome=errored] td")).to_have_text("0")
        expect(page.locator("tr", has_text="Aggregated").locator("td").nth(2)).to_have_text("40")
        page.set_viewport_size({"width": 390, "height": 1700})
        shoot("phone")
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
        assert page.locator("#loadgen img").count() == 0
        assert errors == []
        assert [url for url in requests if not url.startswith((ui.url, "data:"))] == []

        ui.quit()
        expect(page.locator("#lg-error")).to_contain_text("does not answer")
