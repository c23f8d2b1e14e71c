"""What the time after a drill means for the verdict, at a task every 2 s and 30 s a task."""

from random import Random

import pytest

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summarise import summarise
from tests.analysis.builders import build_run, call, fault, stage, task

RATE, TASK_S, OUTAGE_S, OVER_S = 0.5, 30, 460, 490
PEAK = stage("peak", 400, rate=RATE)
LIMITS = pytest.mark.parametrize("limit", [{}, {"recovery": "60s"}], ids=["no limit", "a limit"])


def drill(watch_s, name="drill"):
    return stage(name, 90 + watch_s, rate=RATE, role="drill", faults=[fault(60, 30)])


def later(duration_s=400, rate=RATE, **spec):
    return stage("later", duration_s, rate=rate, role="drill", **spec)


def judged(stages, afterwards, slo=(), fired=((1, 0, OUTAGE_S),), outage_s=(OUTAGE_S, OVER_S)):
    """`afterwards` gives a task's changed fields, from the time since the outage and its number."""
    tasks = []
    for ran in build_run(stages=stages).stages:
        for place in range(round((ran.end_s - ran.start_s) * ran.spec.rate)):
            at_s = ran.start_s + place / ran.spec.rate
            fields = {"took_s": TASK_S, "name": "rare" if place % 10 == 5 else "usual"}
            if at_s >= outage_s[1]:
                fields |= afterwards(at_s - outage_s[1], place)
            elif at_s >= outage_s[0]:
                fields |= {"outcome": "errored"}
            tasks.append(task(str(at_s), at_s, stage=ran.index, index=place, **fields))
    calls = [call(None, at_s, fault_at=(index, place)) for index, place, at_s in fired]
    return summarise(Evidence(build_run(tasks, calls, stages, slo={"success": 0.8} | dict(slo))))


def healthy(since_s, place):
    return {}


def dead(since_s, place):
    return {"outcome": "errored"}


def wrong(since_s, place):
    return {"outcome": "wrong"}


def partly(since_s, place):
    return {"outcome": "wrong"} if place % 3 == 0 else {}


def crawling(since_s, place):
    return {"took_s": 5 * TASK_S}


def dead_again(since_s, place):
    return {"outcome": "errored"} if since_s > 300 else {}


def down_for(down_s):
    return lambda since_s, place: {"outcome": "errored"} if since_s < down_s else {}


@LIMITS
@pytest.mark.parametrize("afterwards", [dead, wrong, partly, crawling, dead_again])
@pytest.mark.parametrize("watch", [[drill(400)], [drill(0), later()]], ids=["same", "later stage"])
def test_an_agent_that_does_not_come_back_fails(watch, afterwards, limit):
    assert judged([PEAK, *watch], afterwards, limit).verdict == "fail"


@LIMITS
@pytest.mark.parametrize("rate", [0.2, RATE, 2])
def test_the_tasks_of_a_later_stage_count_whatever_its_load(rate, limit):
    stages = [PEAK, drill(4), later(rate=rate)]
    assert judged(stages, dead, limit).verdict != "pass"
    assert judged(stages, healthy, limit).verdict == "pass"


@LIMITS
def test_getting_better_only_once_the_load_is_eased_is_no_recovery(limit):
    assert judged([PEAK, drill(200), later(rate=0.2)], down_for(200), limit).verdict == "fail"


def test_one_rare_kind_of_task_that_stays_dead_blocks_a_pass():
    def one_kind(since_s, place):
        return {"outcome": "errored"} if place % 10 == 5 else {}

    assert judged([PEAK, drill(80)], one_kind).verdict == "inconclusive"


@LIMITS
@pytest.mark.parametrize("afterwards", [healthy, dead])
@pytest.mark.parametrize("watch_s", [0, 8])
def test_too_few_tasks_is_inconclusive_and_says_what_to_run(watch_s, afterwards, limit):
    summary = judged([PEAK, drill(watch_s)], afterwards, limit and {"recovery": "1s"})
    assert summary.verdict == "inconclusive"
    tasks = int(summary.reasons[0].rpartition("(")[2].split()[0])
    assert judged([PEAK, drill(tasks / RATE)], healthy, limit).verdict == "pass"


@pytest.mark.parametrize(
    ("down_s", "verdict"), [(0, "pass"), (58, "pass"), (64, "inconclusive"), (80, "fail")]
)
def test_a_limit_is_missed_only_by_several_tasks_beyond_it(down_s, verdict):
    assert judged([PEAK, drill(300)], down_for(down_s), {"recovery": "60s"}).verdict == verdict


def test_with_no_limit_a_slow_return_passes_and_a_short_watch_does_not_fail():
    assert judged([PEAK, drill(400)], down_for(200)).verdict == "pass"
    assert judged([PEAK, drill(100)], down_for(200)).verdict == "inconclusive"


def test_an_agent_that_one_drill_degraded_is_not_the_standard_for_the_next():
    fired = [(1, 0, OUTAGE_S), (2, 0, 650)]
    stages = [PEAK, drill(100), drill(400, "again")]
    assert judged(stages, partly, fired=fired).verdict == "fail"
    assert judged(stages, down_for(200), fired=fired).verdict == "pass"


@pytest.mark.parametrize(("afterwards", "verdict"), [(healthy, "pass"), (wrong, "fail")])
@pytest.mark.parametrize("burst", [{"rate": 2}, {"rate": RATE, "arrivals": "bursty"}])
def test_a_burst_is_watched_as_an_outage_is(burst, afterwards, verdict):
    stages = [PEAK, stage("burst", 30, role="drill", **burst), later()]
    assert judged(stages, afterwards, fired=[], outage_s=(400, 430)).verdict == verdict


@pytest.mark.parametrize(("afterwards", "verdict"), [(healthy, "pass"), (dead, "inconclusive")])
def test_an_agent_that_a_last_drills_rare_fault_kills_does_not_pass(afterwards, verdict):
    assert judged([PEAK, later(faults=[fault(probability=0.01)])], afterwards).verdict == verdict


def test_a_run_that_ends_in_a_burst_with_the_agent_down_does_not_pass():
    assert judged([PEAK, later(rate=2)], dead, fired=[]).verdict == "inconclusive"


def test_allowing_storms_does_not_allow_a_dead_agent():
    assert judged([PEAK, drill(400)], dead, {"allow": ["storms"]}).verdict == "fail"


def test_an_agent_with_ordinary_failures_passes_an_ordinary_drill():
    verdicts = []
    for seed in range(4):
        draw = Random(seed).random
        summary = judged(
            [PEAK, drill(200)], lambda *_, draw=draw: wrong(*_) if draw() < 0.02 else {}
        )
        verdicts.append(summary.verdict)
    assert verdicts == ["pass"] * 4


@pytest.mark.parametrize(("flaky_s", "verdict"), [(40, "inconclusive"), (400, "pass")])
def test_a_stage_cannot_pass_if_its_untied_calls_mostly_escaped_its_fault(flaky_s, verdict):
    stages = [stage("flaky", flaky_s, rate=2, faults=[fault(probability=0.1)]), later()]
    assert judged(stages, healthy, fired=[(0, 0, 5)], outage_s=(0, 0)).verdict == verdict


@LIMITS
def test_a_backlog_that_grows_after_a_drill_blocks_a_pass_though_tasks_are_in_time(limit):
    def falling_behind(since_s, place):
        return {"took_s": TASK_S + since_s / 4}

    summary = judged([PEAK, drill(400)], falling_behind, {"p80": "5m"} | limit)
    assert summary.verdict == "inconclusive"
    assert "a backlog was growing" in summary.reasons[0]


@pytest.mark.parametrize(("slow_for_s", "verdict"), [(100, "pass"), (400, "inconclusive")])
def test_every_percentile_must_be_met_again_after_a_drill(slow_for_s, verdict):
    def slow(since_s, place):
        return {"took_s": 4 * TASK_S} if since_s < slow_for_s else {}

    assert judged([PEAK, drill(400)], slow, {"p50": "70s", "p80": "5m"}).verdict == verdict


def test_a_long_deadline_does_not_excuse_an_agent_that_stays_slow():
    def ten_times_slower(at_s):
        return task(
            str(at_s), at_s, 1 if at_s < OVER_S else 10, stage=min(at_s // 400, 1), deadline_s=600
        )

    tasks = [ten_times_slower(at_s) for at_s in range(0, 890, 2)]
    calls = [call(None, OUTAGE_S, fault_at=(1, 0))]
    run = build_run(tasks, calls, [PEAK, drill(400)], slo={"success": 0.8})
    assert summarise(Evidence(run)).verdict == "fail"


@pytest.mark.parametrize(
    ("last", "untested"),
    [(later(faults=[fault()]), True), (later(rate=2), True), (drill(200), False)],
    ids=["an outage", "a burst", "an outage that ends"],
)
def test_a_drill_that_lasts_to_the_end_is_said_not_to_test_recovery(last, untested):
    summary = judged([PEAK, last], healthy)
    assert any(line.startswith("Recovery from") for line in summary.not_tested) == untested


@pytest.mark.parametrize("traced", [True, False])
def test_retries_that_cannot_be_linked_are_said_to_hide_a_storm(traced):
    tasks = [task(str(n), n, 4, "errored") for n in range(20)]
    calls = [
        call(str(n) if traced else None, n + retry, key=f"{n}-{retry}", error="HTTP 503")
        for n in range(20)
        for retry in range(3)
    ]
    summary = summarise(Evidence(build_run(tasks, calls)))
    assert any("could have been missed" in line for line in summary.not_tested) != traced
