import secrets

import pytest

from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.comparison import compare
from loadgen.analysis.data.tables import read_run
from loadgen.records import CallRecord, Note, Problem, StoppedEarly, Tail, TaskRecord
from loadgen.report.compare import tables as compare_tables
from tests.analysis.builders import build_run, call, fault, stage, task
from tests.report.folders import steady, write_harms, write_story


def run(*args, **fields):
    return build_run(*args, key=secrets.token_hex(4), **fields)


def comparison(*runs, margin=0.025):
    return compare(
        [ComparedRun(n, n, own) for n, own in zip("ABC", runs, strict=False)], margin, True
    )


def contrast(*runs, **options):
    return comparison(*runs, **options).contrasts[0]


def twice_written(*ids):
    write = {"tool": "refund", "writes": True, "committed": True, "status": 200}
    lost = {"error": "reset", "status": None}
    return [own for id in ids for own in (call(id, 1, **write | lost), call(id, 1.1, **write))]


def test_the_same_results_are_no_different():
    found = contrast(run(steady(400, 20)), run(steady(400, 20)))
    assert (found.conclusion_kind, found.remarks, found.worse_failures) == ("same", [], {})
    assert "Paired: both runs had the same 400 tasks." in found.caveats


def test_five_points_is_a_regression_one_way_and_a_gain_the_other():
    good, bad = run(steady(1000)), run(steady(1000, 20))
    found = contrast(good, bad)
    assert found.result == "fail"
    assert found.reasons[0].startswith("Success went from 100.0% to 95.0%: -5.0 points")
    assert contrast(bad, good).conclusion_kind == "better"
    assert contrast(good, bad, margin=0.1).conclusion_kind == "within"
    assert comparison(good, good, bad).result == "fail"


def test_too_few_tasks_never_pass_and_the_number_needed_is_given():
    found = contrast(run(steady(50)), run(steady(50)))
    assert found.result == "inconclusive"
    assert "about 160 in each run" in found.reasons[0]
    assert contrast(run(steady(160)), run(steady(160))).result == "pass"


def test_errors_that_turn_silent_are_a_regression_at_the_same_success_rate():
    found = contrast(run(steady(1000, 10)), run(steady(1000, 10, "wrong")))
    assert found.result == "fail" and found.reasons[0].startswith("Silent failures")


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("event", [Problem(1, "A worker was lost."), Note("It halted.", True)])
def test_a_void_or_incomplete_run_on_either_side_never_passes(place, event):
    runs = [run(steady(400)), run(steady(400))]
    runs[place] = run(steady(400), events=[event])
    found = contrast(*runs)
    assert found.result == "inconclusive" and event.text in found.reasons[0]


def test_a_run_that_was_stopped_early_is_no_reference():
    stopped = run(steady(400), events=[StoppedEarly("it was slow", at_s=30)])
    for whole in (run(steady(400, 5)), run(steady(400), twice_written("T7"), sees_writes=True)):
        found = contrast(stopped, whole)
        assert found.conclusion_kind == "void"
        assert found.reasons[0].startswith("A is incomplete. Stopped early by --fail-fast")


def test_a_candidate_that_was_stopped_at_a_bad_start_is_worse_only_for_a_new_harm():
    stop, tasks = StoppedEarly("it was bad", at_s=1), steady(10, 2)
    reference = run(steady(1000, 10))
    assert contrast(reference, run(tasks, events=[stop])).conclusion_kind == "void"
    found = contrast(reference, run(tasks, twice_written("T1"), events=[stop], sees_writes=True))
    assert found.conclusion == "B does more harm than A."


def test_a_reference_in_which_nothing_succeeded_passes_nobody():
    assert contrast(run(steady(400, 1)), run(steady(400, 1))).conclusion_kind == "void"


def test_one_new_duplicate_write_is_a_regression_but_an_old_one_is_not():
    clean = run(steady(400), twice_written("T7")[:1], sees_writes=True)
    harmful = run(steady(400), twice_written("T7"), sees_writes=True)
    assert contrast(clean, harmful).reasons[0] == "B had 1 duplicate write; A had none."
    assert contrast(clean, harmful).result == "fail"
    assert contrast(harmful, harmful).result == "pass"


def test_a_harm_that_was_not_watched_for_is_not_zero():
    found = contrast(run(steady(400), twice_written("T7")[:1], sees_writes=True), run(steady(400)))
    assert found.result == "inconclusive"
    assert ("Duplicate writes", "0", "not measured") in compare_tables.harms_table(found).rows


def test_different_seeds_are_not_paired():
    found = contrast(run(steady(400, 5)), run(steady(400, 5), seed=1))
    assert found.result == "inconclusive"
    assert found.caveats[0].startswith("Not paired, as the seeds differ")


def test_tasks_that_only_one_closed_run_got_to_still_count():
    more = [task(f"L{n}", 59, index=n, outcome="errored", reason="no") for n in range(400, 800)]
    stages = [stage(users=4)]
    found = contrast(run(steady(400), stages=stages), run(steady(400) + more, stages=stages))
    assert not found.headline.paired
    assert found.decisive[0].change.by.rate == -0.5


def test_being_slow_in_a_bad_closed_stage_does_not_hide_that_it_got_worse():
    stages = [stage("calm", users=1), stage("peak", users=50)]

    def with_peak(count, fail_every):
        outcomes = ["succeeded" if n % fail_every else "errored" for n in range(count)]
        peak = [
            task(f"P{n}", 60 + n / 20, 1, outcome, stage=1, index=n, reason="no")
            for n, outcome in enumerate(outcomes)
        ]
        return run(steady(1000) + peak, stages=stages)

    found = contrast(with_peak(1000, 5), with_peak(200, 2))
    success = found.decisive[0].change
    assert success.after > success.before
    assert success.by.rate == pytest.approx(-0.15) and found.result == "fail"


def test_the_higher_rate_is_shown_to_fail_less_gracefully_under_its_fault():
    stages = [stage(), stage("drill", role="drill", faults=[fault(kind="corrupt")])]

    def with_drill(load, outcome):
        hit = [task(f"D{n}", 60 + n, 1, outcome, stage=1, index=n, reason="no") for n in range(40)]
        calls = [call(own.id, own.scheduled_s, fault="corrupt", fault_at=(1, 0)) for own in hit]
        return run(load + hit, calls, stages)

    found = contrast(with_drill(steady(400, 10), "errored"), with_drill(steady(400), "wrong"))
    assert found.worse_failures == {
        "B has the higher success rate, but fails less gracefully than A": [
            'Hit by corrupt on orders in "drill", 100.0% of tasks were silently wrong, against '
            "0.0% in A."
        ]
    }


def test_a_slower_candidate_passes_but_is_said_to_be_slower():
    slow = [task(f"T{n}", n * 0.15, 3, index=n) for n in range(400)]
    found = contrast(run(steady(400)), run(slow))
    assert found.result == "pass"
    assert found.remarks == ["B is slower: p95 went from 1 s to 3 s."]


def test_a_sign_off_is_also_held_to_its_fault_suite(tmp_path):
    before, after = (read_run(write_story(tmp_path / name)) for name in "ab")
    in_suite = after.tasks["stage"] == 4
    after.tasks.loc[in_suite & (after.tasks["index"] % 4 == 0), ["outcome", "reason"]] = "errored"
    found = contrast(before, after)
    assert found.result == "fail" and found.reasons[0].startswith("Success in the fault suite")
    assert not any(name.startswith(("search", "settle")) for name in found.shared_parts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "id", "result"),
    [
        ("forbidden write", "forbidden", "fail"),
        ("unasked-for write", "unasked", "fail"),
        ("late write", "late", "fail"),
        ("unconfirmed write", "unconfirmed", "inconclusive"),
    ],
)
def test_every_kind_of_harmful_write_reaches_the_gate(tmp_path, harm, id, result):
    folder = write_harms(tmp_path, kinds=0)
    tasks = list(Tail(folder.tasks, TaskRecord).read())
    calls = list(Tail(folder.calls, CallRecord).read())
    more = [task(f"M{n}", 30, index=100 + n) for n in range(400)]
    clean, harmful = (
        run(tasks + more, [c for c in calls if c.task in ids], sees_writes=True)
        for ids in (["duplicate"], ["duplicate", id])
    )
    found = contrast(clean, harmful)
    assert found.reasons[0].startswith(f"B had 1 {harm}; A had none.")
    assert found.result == result
    assert (f"{harm.capitalize()}s", "0", "1") in compare_tables.harms_table(found).rows
    assert contrast(harmful, harmful).result == "pass"


def test_an_old_harm_that_spreads_by_more_than_the_margin_is_a_regression():
    def harming(count, step=6):  # in tasks that fail anyway, so that no share changes
        ids = [f"T{n}" for n in range(0, step * count, step)]
        return run(steady(400, 2), twice_written(*ids), sees_writes=True)

    assert contrast(harming(1), harming(3)).result == "pass"
    assert contrast(harming(1), harming(60, step=2)).result == "inconclusive"  # in one clump
    assert contrast(harming(1), harming(60)).reasons[0] == (
        "B had 60 duplicate writes, up from 1 in A."
    )


@pytest.mark.parametrize(
    ("count", "slow", "outcome", "remark"),
    [
        (200, 40, "timed_out", "B is slower: p95 went from 114 ms to > 2 s."),
        (40, 40, "succeeded", "B is slower: p95 went from 114 ms to 2 s."),
        (20, 2, "timed_out", "B looks slower: p95 went from 114 ms to > 2 s, though too few"),
    ],
)
def test_a_p95_with_no_interval_is_still_called_slower(count, slow, outcome, remark):
    quick = [task(f"T{n}", n * 0.3, 0.114, index=n, deadline_s=2) for n in range(count)]
    stuck = [task(f"T{n}", n * 0.3, 2, outcome, index=n, deadline_s=2) for n in range(slow)]
    before, after = run(quick), run(stuck + quick[slow:])
    assert contrast(before, after).remarks[-1].startswith(remark)
    assert " faster: p95" in contrast(after, before).remarks[-1]
    assert not any("p95" in text for text in contrast(after, after).remarks)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.02, 1, 50])
def test_a_slower_recovery_is_told_at_any_time_scale(scale):
    def recovering(after_s):
        down = range(200, 300 + int(after_s * 10))
        tasks = [
            task(f"T{n}", n / 10 * scale, scale, "errored" if n in down else "succeeded",
                 index=n, deadline_s=30 * scale)
            for n in range(900)
        ]  # fmt: skip
        outage = fault(20 * scale, 10 * scale)
        calls = [call("T200", 20 * scale, fault="status", fault_at=(0, 0))]
        return run(tasks, calls, [stage(duration_s=90 * scale, rate=10 / scale, faults=[outage])])

    def is_told(after_s):
        found = contrast(recovering(0.5), recovering(after_s)).worse_failures
        return any(text.startswith("Recovery") for texts in found.values() for text in texts)

    assert (is_told(1.5), is_told(20)) == (False, True)
