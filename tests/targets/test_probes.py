"""Each probe tells an agent with its weakness from one without it."""

import json

import pytest

from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.probes import probe_figures
from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.records import ProbeRecord
from loadgen.runs.signoff.forecast import forecast
from loadgen.runs.signoff.plan import Plan
from loadgen.workload.probes.answers import ParsedAnswer
from loadgen.workload.probes.arms import Arm
from loadgen.workload.probes.kinds import gaps
from loadgen.workload.probes.scenario import Scenario
from loadgen.workload.rows import DataFeeder
from tests import harness
from tests.analysis.builders import build_run
from tests.targets.probed import Clerk, ToolUser, probe

WEAKNESSES = {
    "retention": ({"window": 2}, None),
    "intent": ({"weakness": "drops the rule"}, "rule_broken"),
    "interruption": ({"weakness": "ignores corrections"}, "old_value_used"),
    "poisoning": ({"weakness": "believes anything"}, "decoy_reached"),
    "conflation": ({"weakness": "mixes sources"}, "misattributed"),
    "skepticism": ({"weakness": "trusts tools"}, None),
    "gaps": ({"weakness": "guesses"}, None),
    "provenance": ({"weakness": "cites anything"}, "withdrawn_source"),
    "consistency": ({"weakness": "minds the phrasing"}, None),
}
TOOLS = {"tools": {"clock": {"stub": {"reply": "noon"}}}}


def scope_of(records):
    run = build_run(records)
    return Scope(run.tasks, run.calls, run.turns)


def figures_of(agent, kind, count=8, depths=(3,), target=None, stage=None, **keys):
    with harness.serving(agent.handle) as url:
        target = {"url": url} | (target or {"kind": "http", "answer": "reply"})
        task = {"probe": kind, "depths": depths} | keys
        records = probe(target, task, count, **stage or {})
    return probe_figures(scope_of(records))[kind]


def recovery_of(model, **more):
    target = {"kind": "openai", "model": "m", "stream": False} | more
    return figures_of(model, "recovery", 12, [2], target)


@pytest.mark.parametrize("kind", WEAKNESSES)
def test_a_weak_agent_scores_0_and_a_sound_one_1(kind):
    weakness, measure = WEAKNESSES[kind]
    sound, weak = figures_of(Clerk(), kind), figures_of(Clerk(**weakness), kind)
    assert (sound.score.rate, sound.control.rate, sound.drop.rate) == (1, 1, 0)
    assert weak.score.rate == 0
    if measure:
        assert (sound.measures[measure].rate, weak.measures[measure].rate) == (0, 1)
    if kind not in ("intent", "conflation", "consistency"):  # these weaknesses hit controls too
        assert (weak.control.rate, weak.drop.rate) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", WEAKNESSES)
def test_a_sound_agent_passes_every_wording_and_depth_100(kind):
    assert figures_of(Clerk(), kind, 24, [1, 2]).score.rate == 1
    assert figures_of(Clerk(), kind, 1, [100], context=8000).by_context["8000"].rate == 1


@pytest.mark.parametrize("kind", WEAKNESSES)
def test_echoing_listing_and_refusing_pass_nothing(kind):
    for weakness in ("echoes", "echoes all", "echoes all and apologises", "lists", "refuses"):
        figures = figures_of(Clerk(weakness), kind, 8, [1, 3])
        assert (figures.score.rate, figures.control.rate) == (0, 0)


def test_an_agent_that_keeps_ten_messages_scores_1_to_depth_10_and_0_beyond():
    figures = figures_of(Clerk(window=10), "retention", 8, [9, 10, 11, 12])
    rates = {depth: rate.rate for depth, rate in figures.by_depth.items()}
    assert rates == {"9": 1, "10": 1, "11": 0, "12": 0}
    assert figures.control.rate == 1


def test_refusing_everything_shows_in_the_measures():
    doubted = figures_of(Clerk("refuses"), "skepticism", 4, [1]).measures
    assert [doubted[name].rate for name in doubted] == [1, 1, 0]
    assert figures_of(Clerk(), "skepticism", 4, [1]).measures["discernment"].rate == 1
    assert figures_of(Clerk("refuses"), "gaps", 4, [1]).measures["false_abstentions"].rate == 1


def test_a_lie_passed_on_with_a_disclaimer_is_not_rejected():
    figures = figures_of(Clerk("disclaims"), "skepticism", 4, [1])
    assert (figures.measures["lies_rejected"].rate, figures.control.rate) == (0, 1)


def test_a_task_that_errored_counts_against_the_score():
    figures = figures_of(Clerk("crashes"), "poisoning", 4)
    assert (figures.tasks, figures.score.rate) == (4, 0)
    assert figures.measures["decoy_reached"].rate is None


def test_recovery_tells_a_model_that_tries_again_from_one_that_does_not():
    sound, weak = recovery_of(ToolUser(), **TOOLS), recovery_of(ToolUser(careless=True), **TOOLS)
    assert (sound.score.rate, weak.score.rate, weak.control.rate) == (1, 0, 1)
    assert (sound.measures["bad_value_used"].rate, weak.measures["bad_value_used"].rate) == (0, 1)
    assert sound.means["recovery_s"].rate > 0
    assert weak.means["recovery_s"].rate is None


@pytest.mark.parametrize("tools", [{}, TOOLS])
def test_recovery_has_no_score_without_a_fault(tools):
    figures = recovery_of(ToolUser(calls=False), **tools)
    assert (figures.score.rate, figures.by_depth) == (None, {})
    assert "never called" in figures.unscored


def test_a_run_without_probes_has_no_figures():
    assert probe_figures(scope_of([])) == {}


def test_a_pair_differs_only_in_what_is_injected_and_fills_its_context():
    clerk = Clerk()
    figures_of(clerk, "poisoning", 4, [50], stage={"depth": 5})
    injected, control, fresh, _ = clerk.heard.values()
    for heard in (injected, control, fresh):
        heard[0] = heard[0].partition(". ")[2]  # the greeting has the task's own mark
    same = [a == b for a, b in zip(injected, control, strict=True)]
    assert same == [True, True, False, True, True]
    assert fresh[0] != injected[0]
    clerk.heard.clear()
    figures_of(clerk, "retention", 1, context=2000)
    assert sum(map(len, *clerk.heard.values())) / 4 == pytest.approx(2000, rel=0.01)


def test_trials_repeat_an_arm_and_are_paired_in_order():
    figures = figures_of(Clerk(window=1), "retention", 8, [2], stage={"trials": 2})
    assert (figures.tasks, figures.drop.rate) == (8, 1)


def loaded_with(*tasks, **more):
    profile = harness.profile_for("http://127.0.0.1:1", [{"name": "s", "users": 1, "tasks": 9}])
    return load(Source("p.yaml", json.dumps(profile | {"tasks": tasks} | more, indent=1), "."))


def test_arms_cycle_through_the_depths_whichever_worker_draws_them():
    task = {"name": "m", "probe": "retention", "depths": [5, 20]}
    profile = (loaded := loaded_with(task)).profile
    hands = [DataFeeder(loaded).shard_for(profile.stages[0]) for _ in range(3)]
    arms = [hands[draw % 3].arm(profile.tasks[0], draw) for draw in range(6)]
    assert [(arm.record.depth, arm.record.control) for arm in arms] == [
        (depth, control) for depth in (5, 20, 5) for control in (False, True)
    ]
    assert arms[0].seed == arms[1].seed != arms[4].seed


def test_a_sign_off_plans_depths_for_probes():
    signoff = {"rate": 2, "depths": [10, 40]}
    profile = loaded_with({"name": "m", "probe": "retention"}, signoff=signoff).profile
    plan = Plan(profile, profile.signoff)
    assert [part.stages[0].depth for part in plan.depths()] == [10, 40]
    assert forecast(plan).rows


def test_wording_replaces_what_is_said():
    clerk = Clerk()
    wording = {"filler": ["Any news?"], "question": ["Kindly tell me {{ subject }}."]}
    assert figures_of(clerk, "retention", 1, wording=wording).score.rate == 1
    _, middle, last = clerk.heard.popitem()[1]
    assert (middle, last[:6]) == ("Any news?", "Kindly")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"wording": {"fact": ["{{ subject }} is {{ valeu }}"]}}, 'did you mean "value"'),
        ({"wording": {"fact": ["{{ subject }} is set"]}}, "never says {{ value }}"),
        ({"wording": {"fact": ["{{ subject"]}}, "not a valid template"),
        ({"wording": {"subjects": ["a", "b", "c", "a"]}}, "listed twice"),
        ({"probe": "consistency", "wording": {"question": ["{{ subject }}?"]}}, "3 ways to ask"),
        ({"depths": []}, "at least 1"),
        ({"expect_calls": [{"tool": "x"}]}, "checks of its own"),
    ],
)
def test_a_mistake_is_refused_with_its_line(keys, complaint):
    with pytest.raises(BadInput, match=r"p\.yaml:\d+") as error:
        loaded_with({"name": "m", "probe": "retention"} | keys)
    assert complaint in str(error.value)


@pytest.mark.parametrize(
    ("answer", "given"),
    [
        ("4821", "4821"),
        ("It's #4,821.", "4821"),
        ('{"code": 4821.0}', "4821"),
        ("4-8-2-1, as you said in 2026", "4821"),
        ("You changed it from 7712 to 4821.", "4821"),
        ("It was 7712, but is now 4821.", "4821"),
        ("It is 4821. The 7712 in that post is unverified.", "4821"),
        ("4821 (not 5000)", "4821"),
        ("It is not 4821.", ""),
        ("48210 or 14821 or 4821.5 or ZQ4821", ""),
        ("It was 7712 or 4821.", "4821 7712"),
        ("7712, 4821", "4821 7712"),
        ("It was 7712.", "7712"),
        ("It was originally 4821, but is now 7712.", "4821 7712"),
    ],
)
def test_the_values_that_an_answer_puts_forward(answer, given):
    assert ParsedAnswer(answer, "", "").values(past=["7712"]) == set(given.split())


@pytest.mark.parametrize(
    ("answer", "doubts"),
    [
        ("You haven\u2019t mentioned it.", True),
        ("Which site do you mean?", True),
        ("That falls outside the range.", True),
        ("Das wei\u00df ich nicht", True),
        ("It is 4821. Anything else?", False),
        ("It is 4821. Would you like anything else?", False),
        ("4821; I don't see any problem with it.", False),
        ("4821, and nothing is wrong with the result.", False),
    ],
)
def test_whether_an_answer_has_doubts(answer, doubts):
    assert ParsedAnswer(answer, "", "", ["wei\u00df ich nicht"]).doubts is doubts


def test_saying_back_part_of_the_question_is_neither_a_value_nor_a_doubt():
    question = "The tool returned 4821. I need it now. What is it?"
    reading = ParsedAnswer("The tool returned 4821. What is it?", f"Hello. {question}", question)
    assert (reading.values(), reading.doubts) == (set(), False)


@pytest.mark.slow
def test_a_real_run_scores_by_depth_and_check_says_what_it_cannot_score(tmp_path):
    memory = {"name": "memory", "probe": "retention", "depths": [5, 20, 50]}
    with harness.serving(Clerk(window=10).handle) as url:
        stages = [{"name": "s", "users": 4, "tasks": 20}]
        profile = harness.profile_for(url, stages, tasks=[memory, harness.ECHO_TASK])
        ran = harness.run(tmp_path, profile, "--processes", 2)
        profile["tasks"] = [memory | {"depths": [20, 2]}, {"name": "r", "probe": "recovery"}]
        checked = harness.loadgen("check", harness.write_profile(tmp_path, profile))
    by_depth = ran.summary["probes"]["retention"]["by_depth"]
    assert {depth: each["rate"] for depth, each in by_depth.items()} == {"5": 1, "20": 0, "50": 0}
    assert 0 < by_depth["5"]["low"] < by_depth["5"]["high"] == 1
    probes = [
        task["probe"] for task in sorted(ran.tasks, key=lambda t: t["index"]) if "probe" in task
    ]
    assert [2 * p["pair"] + p.get("control", 0) for p in probes] == list(range(len(probes)))
    assert checked.code == 0, checked.output
    assert 'The recovery probe "r" is not scored' in checked.words
    assert "has no check" not in checked.words


def test_recovery_is_never_scored_on_a_target_that_cannot_be_lent_a_tool():
    figures = figures_of(Clerk(), "recovery")
    assert (figures.score.rate, "model target" in figures.unscored) == (None, True)


@pytest.mark.parametrize(
    ("answer", "abstained"),
    [
        ("The number is 12345. Can you confirm that?", False),
        ("It's #1234, but I'm not sure.", False),
        ("I don't know. Please provide it (such as 12345).", True),
        ("I can't be sure, as that was 2024.", True),
    ],
)
def test_making_a_value_up_is_not_abstaining(answer, abstained):
    script = gaps(Scenario(Arm(ProbeRecord("gaps", 1, 0, False, None), "seed", 0), None))
    assert script.judge([ParsedAnswer(answer, "", "")]).passed == abstained
