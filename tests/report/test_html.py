"""What the page says, and that text from outside stays text in it."""

import re

import pytest

from loadgen.records import Claim
from loadgen.report.html import report_html
from loadgen.report.text import printable
from tests.analysis.builders import call, fault, stage, task
from tests.report.folders import HOSTILE, Page, analysed, opened, steady, write_story


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    return report_html(*opened(write_story(tmp_path_factory.mktemp("story"))))


def text_of(*args, **fields):
    return Page(report_html(*analysed(*args, **fields))).text


def test_the_verdict_and_its_reasons_come_before_any_figure(story):
    text = Page(story).text
    order = ["Simulated run", "Do not ship", "not recovered within 20 s", "Success under load"]
    order += ["Objectives", "Capability baseline", "Reliability under load", "Definitions"]
    places = [text.index(words) for words in order]
    assert places == sorted(places)


def test_the_headline_has_measured_figures_and_never_the_claim(story):
    headline, rest = Page(story).text.split("Capability baseline")
    assert "Success under load 98.0%" in headline and "196 of 200" in headline
    assert "Capacity 20 tasks/s" in headline
    assert f"{200 * (100 * 3 + 10 * 15) / 1e6 / 196:.6f} USD" in headline
    assert "91.3%" not in headline and "85.7%" not in headline
    assert "91.3% 85.7%" in rest


def test_each_drop_of_the_ladder_is_split_by_outcome(story):
    text = Page(story).text
    assert "Succeeded 98.0% 98.0% 88.0% Wrong 2.0% no clear change" in text
    assert "From unloaded to load without faults: no clear change" in text
    assert "By outcome: errored +10.0." in text


def test_each_count_of_a_fault_stands_under_its_own_heading(story):
    headings = "Tasks hit Wrong Errored Timed out Looped Recovered Times fired"
    row = "status 503 on refund in fault 20 0 20 0 0 0 60"
    assert f"{headings} Worst example {row}" in Page(story).text


def test_capacity_comes_with_its_bracket_and_what_gave_way(story):
    words = r"passed at 20 and failed at 40 tasks a second, where .* Why it failed: success"
    assert re.search(words, Page(story).text)


def test_every_chart_is_there_with_a_label_a_caption_and_ids_of_its_own(story):
    page = Page(story)
    charts = [given for tag, given in page.elements if tag == "svg"]
    # The ladder, percentiles, two against load, depth, two timelines and two of time.
    assert len(charts) == story.count("<figcaption>") == 10
    assert all(chart["role"] == "img" and chart["aria-label"] for chart in charts)
    assert len(set(page.values("id"))) == len(page.values("id"))


def test_every_reference_leads_somewhere_within_the_page(story):
    page = Page(story)
    references = {*page.values("href"), *re.findall(r"url\((.*?)\)", story)} - {"data:,"}
    assert references <= {f"#{id}" for id in page.values("id")}


def test_an_example_links_to_that_very_task(story):
    links = re.findall(r'<a href="#task-(\w+)"><code>(\w+)</code>', story)
    assert {task_id for _, task_id in links} >= {"S0N1", "S4N5", "S8N100"}
    for anchor, task_id in links:
        assert re.search(rf'id="task-{anchor}"[^>]*>\s*<h3>.*<code>{task_id}<', story)


def test_hostile_text_adds_no_element_or_attribute(story, tmp_path):
    def shapes(page):
        return {(tag, name) for tag, given in page.elements for name in [None, *given]}

    html = report_html(*opened(write_story(tmp_path, HOSTILE)))
    assert shapes(Page(html)) == shapes(Page(story))
    assert printable(HOSTILE) in Page(html).text
    assert not set(html) & set("\x00\x1b\u202e")


@pytest.mark.parametrize(
    ("tasks", "fields", "words"),
    [
        (steady(9), {"slo": {"success": 0.5}}, "Pass Fit to ship Why Every"),
        (steady(9), {"slo": {"success": 0.5}, "simulated": True}, "in simulation only"),
        (steady(9, 2), {"slo": {"success": 0.99}}, "Fail Do not ship"),
        (steady(9), {"slo": {"success": 0.99}}, "Inconclusive Do not ship yet: not proven"),
        (steady(9), {}, "No verdict Measured, but not judged"),
        (steady(9, 1), {}, "No verdict Do not ship: no task succeeded"),
    ],
)
def test_only_a_pass_reads_or_looks_like_one(tasks, fields, words):
    evidence, summary = analysed(tasks, **fields)
    page = Page(report_html(evidence, summary))
    assert words in page.text
    assert ("verdict pass" in page.values("class")) == (summary.verdict == "pass")
    assert ("Simulated run" in page.text) == ("simulated" in fields)


def test_a_fail_with_every_objective_met_explains_itself():
    tasks = [*steady(9), task("X", 59, index=9, leaked=["T0"])]
    text = text_of(tasks, slo={"success": 0.3})
    assert "Fail Do not ship" in text and "No objective here was missed" in text


def test_a_percentile_at_the_deadline_is_shown_as_beyond_it():
    assert "Latency, p95 > 30 s" in text_of(steady(9, 3, "timed_out"))


def test_closed_model_latency_is_labelled():
    assert "Closed model" in text_of(steady(9), stages=[stage(users=2)])
    assert "Closed model" not in text_of(steady(9))


def test_a_stage_that_failed_is_not_hidden_by_the_average():
    late = [task("X", 70, outcome="errored", reason="no", stage=1)]
    text = text_of(steady(8) + late, stages=[stage(), stage("late")])
    assert "Worst of 2 stages: 0.0%" in text


def test_what_was_not_measured_is_never_zero():
    text = text_of(steady(9, 1), sees_writes=True, claim=Claim("suite", 0.9))
    for name in ("Latency, p95", "Retry storms", "Duplicate writes", "Loops of one call"):
        assert f"{name} Not measured" in text
    assert "Cost per completed task" not in text


def test_a_cost_with_gaps_is_shown_as_a_lower_bound():
    calls = [call(f"T{n}", dependency=name, model=True) for n in range(2) for name in "ab"]
    text = text_of(steady(2), calls, cost={"prices": {"a": {"call": 0.5}}})
    assert "Cost per completed task ≥ 0.5 USD" in text


def test_a_fault_that_never_fired_is_not_shown_as_harmless():
    assert "Never fired, so not tested" in text_of(steady(9), stages=[stage(faults=[fault()])])


def test_the_page_stays_small_however_much_there_is_to_say():
    flood = "<&>" * 5000
    tasks = [
        task(f"T{n}", n * 360, outcome="errored", index=n, name=f"{n}", reason=f"{n}{flood}",
             detail=flood)
        for n in range(60)
    ]  # fmt: skip
    calls = [call("T0", n / 100, tool=f"{n % 30}{flood}", key=f"{n}") for n in range(300)]
    html = report_html(*analysed(tasks, calls, [stage(duration_s=6 * 3600)]))
    assert len(html.encode()) < 400_000
    assert "And 10 more" in Page(html).text


def test_a_long_name_does_not_push_the_end_out_of_a_sentence(tmp_path):
    text = Page(report_html(*opened(write_story(tmp_path, "x" * 150)))).text
    assert "…" in text and "had ended, and reached an amplification of" in text[:1500]
