"""What a sign-off plans, and what `--plan` says of it. Nothing is run."""

import pytest

from benchmarks.virtual_signoff import PROFILE, loaded_with
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from loadgen.errors import BadInput
from loadgen.records import DataFile, Finished, RunFolder, StageStarted, append, encode_lines
from loadgen.runs import folder as folders
from loadgen.runs.signoff.forecast import forecast
from loadgen.runs.signoff.measured import build_up_s, find_measured, measure
from loadgen.runs.signoff.plan import Plan
from loadgen.runs.signoff.programme import performs_like
from loadgen.workload.arrivals import length_s, offsets_s
from tests.analysis.builders import build_run, call, info, stage, task


def plan_of(signoff=None, data=None, **changes):
    load = {} if signoff and "users" in signoff else {"rate": 0.7}
    profile = loaded_with(signoff=load | (signoff or {}), **changes).profile
    return Plan(profile, profile.signoff, data)


def lengths_s(parts):
    return {each.name: length_s(each, 0) for part in parts for each in part.stages}


@pytest.mark.parametrize(
    "slo",
    [
        {"success": 0.95},
        {"p99": "20s"},
        {"silent_failures": 0.02},
        {"amplification": 1.07},
        {"tasks": {"refund": {"success": 0.9}}},
    ],
)
def test_a_flawless_agent_passes_with_the_tasks_needed_and_not_with_fewer(slo):
    def verdict(count):
        names = ["refund" if n % 4 == 3 else "track" for n in range(count)]
        tasks = [task(str(n), n / 10, name=name, index=n) for n, name in enumerate(names)]
        calls = [call(str(n), n / 10, key=str(n)) for n in range(count)]
        return summarise(
            Evidence(build_run(tasks, calls, [stage("a", count / 10)], slo=slo))
        ).verdict

    (need,) = plan_of(slo=slo).needs
    assert (verdict(need.tasks), verdict(need.tasks - 1)) == ("pass", "inconclusive")


def test_production_is_lengthened_for_the_objectives_but_never_shortened():
    assert plan_of().production().stages[-1].tasks == 322  # 184 times 1.75
    assert plan_of({"rate": 40}).production().stages[-1].tasks == 40 * 300
    users = plan_of({"users": 5})
    users.mean_task_s = 10
    assert users.production().stages[-1].duration == 322 * 10 / 5
    users.loaded_task_s = 30
    assert users.production().stages[-1].duration == 322 * 30 / 5


def test_an_objective_beyond_reach_is_named_and_not_paid_for():
    plan = plan_of(slo={"success": 0.95, "p99.9": "60s"})
    assert plan.production().stages[-1].tasks == 322
    (sentence,) = forecast(plan).unsettled
    assert sentence.startswith("p99.9 cannot pass: production has about 322 tasks")


def test_the_tasks_that_are_advised_settle_the_objective():
    slo = {"success": 0.98}
    (sentence,) = forecast(plan_of({"stage": "5m"}, slo=slo)).unsettled
    assert sentence.endswith("needs 498. Set `signoff.tasks` to 498 or more, or leave `stage` out.")
    assert forecast(plan_of({"stage": "5m", "tasks": 498}, slo=slo)).unsettled == []
    assert forecast(plan_of(slo=slo)).unsettled == []


def test_more_tasks_lengthen_only_the_stages_that_are_judged():
    usual, longer = (lengths_s(plan_of(more).foreseen()[1:]) for more in ({}, {"tasks": 700}))
    assert longer.pop("production") == pytest.approx(1000)
    assert longer == pytest.approx({name: usual[name] for name in longer}, rel=0.2)
    assert plan_of({"tasks": 700}).confirmation(1).stages[0].tasks == 700


@pytest.mark.parametrize(("seen", "tasks"), [(0, 5 * 200), (2, 322)])
def test_a_rare_write_still_loses_a_reply(seen, tasks):
    track, refund = PROFILE["tasks"]
    plan = plan_of(tasks=[track | {"weight": 199}, refund])
    (stage,) = (part.stages[0] for part in plan.faults({("orders", "refund"): seen}))
    assert (stage.tasks, stage.faults[0].probability) == (tasks, 1)


def test_fail_fast_adds_brief_tests_only_where_they_cannot_fail_a_good_agent():
    def early(writes=8, **changes):
        plan = plan_of(**changes)
        plan.fail_fast, plan.mean_task_s = True, 10
        attempts = {("model", None): 100, ("orders", None): 60, ("orders", "refund"): writes}
        return [part.stages[0].faults[0].kind for part in plan.early(attempts, 60)]

    assert early() == ["status", "lost_reply"]
    assert early(writes=4) == early(slo=PROFILE["slo"] | {"fault_recovery": 0.5}) == ["status"]
    assert early(slo={"success": 0.95}) == early(slo={"recovery": "10m"}) == ["lost_reply"]
    assert list(plan_of().early()) == []


@pytest.mark.parametrize(
    ("slo", "signoff", "start"),
    [
        ({"success": 1}, {}, "success cannot pass: no number of tasks"),
        ({"silent_failures": 0}, {}, "silent_failures cannot pass: no number of tasks"),
        ({"amplification": 1}, {}, "amplification cannot pass: no number of tasks"),
        ({"success": 0.9999999}, {}, "success cannot pass: production has about 210"),
        ({"headroom": 4}, {}, "headroom cannot pass: the search stops at 2.8"),
        ({"recovery": "60s"}, {"drills": []}, "recovery cannot pass: no drill"),
        ({"recovery": "2s"}, {}, "recovery may stay unproven"),
        ({"faults": {"success": 0.5}}, {"faults": []}, "faults cannot pass: no fault is run"),
        ({"faults": {"success": 0.99}}, {"stage": "5m"}, "faults.success cannot pass: each fault"),
        ({"success": 0.5, "holds_to_depth": 30}, {"depths": [5]}, "holds_to_depth cannot pass"),
    ],
)
def test_what_cannot_be_settled_is_said(slo, signoff, start):
    (sentence,) = forecast(plan_of(signoff, slo=slo)).unsettled
    assert sentence.startswith(start)


def test_data_needs_enough_rows_and_is_read_to_its_end():
    def plan(rows, order):
        data = {"track": DataFile("q.csv", order, rows)}
        return plan_of(data=data, tasks=PROFILE["tasks"][:1], slo={"success": 0.95})

    assert "it needs 73 distinct rows" in forecast(plan(72, "random")).unsettled[0]
    assert forecast(plan(73, "random")).unsettled == []
    assert plan(900, "sequential").production().stages[-1].tasks == 900
    assert plan(900, "random").production().stages[-1].tasks == 322


def test_the_parts_that_are_likeliest_to_fail_come_first():
    purposes = [part.purpose for part in plan_of().foreseen()]
    assert purposes == [
        "unloaded",
        "production",
        "fault",
        "outage",
        "burst",
        *["fault"] * 8,
        "depth",
    ]
    assert plan_of().foreseen()[2].stages[0].faults[0].kind == "lost_reply"


def test_a_short_fault_stage_has_the_hits_of_a_long_one_and_the_first_tasks_of_production():
    short, long = ([p.stages[0] for p in plan_of(more).faults()] for more in ({}, {"stage": "5m"}))
    hits = ([s.tasks * s.faults[0].probability for s in stages] for stages in (short, long))
    assert next(hits) == pytest.approx(next(hits), rel=0.02)
    assert sum(each.tasks for each in short) < sum(each.tasks for each in long) / 3
    times = list(offsets_s(plan_of().production().stages[-1], 0))
    assert all(list(offsets_s(each, 0)) == times[: each.tasks] for each in short)


def test_faults_that_are_judged_or_listed_by_hand_keep_their_probability():
    judged = next(plan_of(slo={"faults": {"success": 0.95}}).faults()).stages[0]
    assert (judged.tasks, judged.faults[0].probability) == (322, 0.1)
    fault = {"dependency": "model", "kind": "reset", "probability": 0.05, "after": "4m"}
    listed = next(plan_of({"faults": [fault]}).faults()).stages[0]
    assert (listed.tasks, listed.faults[0].probability) == (210, 0.05)


def test_a_stage_that_is_set_by_hand_is_the_length_of_every_stage():
    plan = plan_of({"stage": "5m"})
    found = lengths_s([*plan.foreseen()[1:], plan.search(1.4)])
    burst = [found.pop(name) for name in ("before the burst", "burst", "after the burst")]
    assert (found.pop("warm-up"), burst) == (30, [60, 30, 210])
    assert list(found.values()) == pytest.approx([300] * 16)


def test_only_the_deepest_tasks_run_unless_the_profile_asks_for_more():
    def depths(signoff=None, **changes):
        return [part.stages[0].depth for part in plan_of(signoff, **changes).depths()]

    assert (depths(), depths({"depths": [2, 3]})) == ([20], [2, 3])
    slo = {"success": 0.95, "holds_to_depth": 30}
    assert depths(slo=slo) == [1, 5, 10, 20, 30]
    assert {part.stages[0].tasks for part in plan_of(slo=slo).depths()} == {322}


@pytest.mark.parametrize("signoff", [{}, {"stage": "1m"}])
def test_a_slow_agent_gets_time_to_settle_and_drills_that_outlast_its_tasks(signoff):
    plan = plan_of(signoff)
    plan.task_s = plan.mean_task_s = 120
    found = lengths_s([*plan.foreseen()[1:], plan.search(2.8), plan.confirmation(2.8)])
    for name in ("production", "search 2.8/s", "confirm 2.8/s", "after the burst"):
        assert found[name] >= 5 * 120 - 1e-6
    assert min(found["warm-up"], found["before the burst"]) >= 120


@pytest.mark.parametrize("slo", [{"recovery": "10s"}, {"success": 0.95}])
def test_a_drill_is_watched_for_as_long_as_with_stages_of_five_minutes(slo):
    outage, burst = plan_of(slo=slo).drills(["model"])
    stage, (fault,) = outage.stages[0], outage.stages[0].faults
    assert (stage.duration - fault.after - fault.lasts, burst.stages[-1].duration) == (210, 210)


def test_four_tasks_end_a_probe_only_where_no_two_more_could_fail_it():
    kinds = [(1, "succeeded"), (9, "succeeded"), (1, "wrong"), (9, "wrong"), (1, "errored")]

    def passes(probe, unsent=0):
        tasks = [task(f"u{n}", n, 1) for n in range(8)]
        tasks += [task(f"p{n}", 20, *kind, stage=1) for n, kind in enumerate(probe)]
        evidence = Evidence(build_run(tasks, [], [stage("unloaded", 10), stage("probe", 30)]))
        unloaded, probed = (evidence.of(each) for each in evidence.run.stages)
        return performs_like(probed, unloaded, unsent)

    good = kinds[0]
    for last in kinds:
        first = [good, good, good, last]
        always = all(passes([*first, kind, kind]) for kind in kinds)
        assert passes(first, unsent=2) == always == (last[1] != "errored")
    assert not passes([good, good, kinds[1], kinds[1]], unsent=2)
    assert not passes([good, good, kinds[2], kinds[2]], unsent=2)


def test_users_that_were_never_timed_get_only_the_counts_that_are_known():
    found = forecast(plan_of({"users": 10}, cost={"expected_per_task": 0.5}))
    assert {row.stage: (row.bound, row.tasks, row.spend) for row in found.rows if row.tasks} == {
        "unloaded": ("at most", 100, 50),
        "production": ("at least", 322, 161),
        "checks between parts": (None, 13 * 4, 26),
    }
    assert found.unsettled == []
    (sentence,) = forecast(plan_of({"users": 1, "stage": "46s"}, slo={"success": 0.95})).unsettled
    assert sentence.startswith("success cannot pass if a task takes over 250 ms")  # 46 s / 184


def test_a_rare_task_still_meets_the_outage():
    outage, _ = plan_of({"rate": 0.05}).drills(["model"])
    assert outage.stages[0].faults[0].lasts * 0.05 == 10


def test_a_few_long_tasks_set_the_time_that_a_load_takes_to_build_up():
    # Of the 19 x 5 + 305 = 400 s of work, 360 s are in flight after 265 s.
    tasks = [task(str(n), n, 305 if n == 7 else 5, deadline_s=900) for n in range(20)]
    plan = plan_of()
    assert plan.longer_production() is None
    plan.build_up_s = build_up_s(Evidence(build_run(tasks)).whole)
    assert plan.build_up_s == pytest.approx(265)
    steps = lengths_s([plan.longer_production(), plan.search(2), plan.confirmation(2)])
    assert list(steps.values()) == pytest.approx([5 * 265] * 3, rel=0.01)
    assert lengths_s([plan.closing()])["closing check"] == pytest.approx(5 * 265 / 3, rel=0.01)


def test_the_warm_up_is_as_long_as_with_stages_of_five_minutes():
    assert lengths_s([plan_of().production()])["warm-up"] == 30


def test_the_plan_says_what_faults_that_are_run_again_would_add():
    plan = plan_of(dependencies={"orders": PROFILE["dependencies"]["orders"]})
    # Five faults, each for five minutes at 0.7 tasks a second.
    assert any(
        "again less often" in text and "1,050 tasks" in text for text in forecast(plan).totals
    )


PRICES = {"prices": {"model": {"input": 2, "output": 10}}}


def write_run(path, loaded, took_s, started="2026-01-01T00:00:00Z", role="load"):
    folder = RunFolder(path)
    folders.create(folder, info(profile=loaded.stored(), started=started))
    used = {"dependency": "model", "model": True, "input_tokens": 5000, "output_tokens": 1000}
    append(folder.tasks, encode_lines(task(str(n), n, took_s) for n in range(12)))
    append(folder.calls, encode_lines(call(str(n), n, **used) for n in range(12)))
    append(folder.events, encode_lines([StageStarted(0, 0, stage(role=role), 60), Finished(200)]))
    return path


def test_time_and_spend_come_from_a_measured_task(tmp_path):
    loaded = loaded_with(cost=PRICES)
    measured = measure(loaded, write_run(tmp_path / "a", loaded, 100))
    found = forecast(Plan(loaded.profile, loaded.profile.signoff), measured)
    rows = {row.stage: row for row in found.rows}
    assert rows["unloaded"].tasks == 7  # two users for five minutes
    assert rows["production"][2:] == pytest.approx((500, 350, 350 * 0.02, None))
    assert "from the measured 0.02 USD a task" in found.totals[-1]


def test_the_newest_run_of_the_same_tasks_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded, results = loaded_with(), tmp_path / "results"
    assert find_measured(loaded) is None
    write_run(results / "old", loaded, 1, "2026-01-01")
    write_run(results / "new", loaded, 2, "2026-01-02")
    write_run(results / "other", loaded_with(tasks=PROFILE["tasks"][:1]), 3, "2026-01-03")
    write_run(results / "warm", loaded, 4, "2026-01-04", role="warmup")
    write_run(results / "damaged", loaded, 5).joinpath("run.json").write_text("{")
    assert find_measured(loaded).mean_s == 2
    with pytest.raises(BadInput, match="no task was answered in a load or baseline stage"):
        measure(loaded, results / "warm")
