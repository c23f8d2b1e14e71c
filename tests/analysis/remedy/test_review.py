"""Whole searches on made-up records: the verdict with the guards, the figures and the price."""

from dataclasses import replace

import pytest

from loadgen.analysis.data.reruns import RemedyRecords, RunRecords
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.remedy.results import RerunReader
from loadgen.analysis.remedy.search import RemedyTrial
from loadgen.analysis.summarise import summarise
from loadgen.failures import FailureKind
from loadgen.records import Finished, GuardAction, Note, RerunEnded, RerunsBegan, StageStarted
from tests.analysis.builders import call, info, stage, task

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("remedy review")]

TASKS = 40
STAGES = [stage("alone", TASKS, role="baseline", rate=1), stage("peak", TASKS, rate=1)]
PROFILE = {"dependencies": {"model": {"kind": "http"}}}


def remedy_of(guarded, slo, stages=STAGES, notes=(), wrong_at_first=0):
    """The best remedy, for a model that takes 1 s unloaded and 9 s in "peak" without guards."""
    run_info, records = info(slo=slo, profile=PROFILE), RunRecords([], [], [])
    issued = []

    def play(spec, added):
        index, start_s = len(issued), 100.0 * len(issued)
        issued.append(spec)
        records.events.append(StageStarted(index, start_s, spec, start_s + TASKS))
        for n in range(TASKS):
            id, at_s = f"{index}.{n}", start_s + n
            took_s = 9 if spec["name"] == "peak" else 1
            outcome, calls = "succeeded", [call(id, at_s, took_s)]
            if index == 1 and n < wrong_at_first:
                outcome = "wrong"
            if added and spec["name"] == "peak":
                outcome, took_s, calls = guarded(id, n, at_s)
            records.tasks.append(task(id, at_s, took_s, outcome, stage=index, index=n))
            for number, each in enumerate(calls):
                each.dependency, each.key = "model", f"{id}.{number}"
            records.calls.extend(calls)
        return index

    for spec in stages:
        play(spec, {})
    records.events.extend([*notes, RerunsBegan(100.0 * len(issued) - 1, len(issued))])
    reader = RerunReader(Evidence(assemble(run_info, *RemedyRecords(records).first_run())))
    results = []
    while planned := RemedyTrial(reader.diagnosis, results, 0).next_rerun():
        step, number, added, repeats = planned
        own = [play(stages[n], added) for n in repeats]
        span_s = 100.0 * own[0], 100.0 * len(issued) - 1
        records.events.append(RerunEnded(step, number, *span_s, own, repeats, added, added))
        results.append(reader.read(RemedyRecords(records), len(results)).result)
    records.events.append(Finished(100.0 * len(issued)))
    reruns = RemedyRecords(records)
    run = replace(assemble(run_info, *reruns.own()), reruns=reruns)
    return summarise(Evidence(run)).remedies[0]


def queued(id, n, at_s):
    """Three calls at once, which each wait half a second. One task in twenty gives up waiting."""
    if n % 20 == 7:
        dropped = {"guard": GuardAction.DROPPED, "failure": FailureKind.TIMEOUT, "error": "timeout"}
        return "errored", 0.5, [call(id, at_s, 0.5, guard_wait_s=0.5, **dropped)]
    return "succeeded", 1.5, [call(id, at_s, 1.5, guard_wait_s=0.5) for _ in range(3)]


def shed(id, n, at_s):
    if n % 5 < 2:
        refused = {"guard": GuardAction.QUEUE_FULL, "failure": FailureKind.GUARD, "error": "full"}
        return "errored", 0.1, [call(id, at_s, guard_wait_s=0, status=503, **refused)]
    return "succeeded", 1, [call(id, at_s, 1, guard_wait_s=0)]


@pytest.fixture(scope="module")
def unsettled():
    stages = [STAGES[0], STAGES[1] | {"guards": {"model": {"cancel": True}}}]
    note = Note("The target had not recovered. The rest of the sign-off was not run.", True)
    return remedy_of(queued, {"success": 0.5, "p50": "3s"}, stages, [note])


def test_the_price_counts_tasks_that_gave_up_in_the_queue_and_parallel_waits_once(unsettled):
    price = unsettled.price
    assert (unsettled.confirmed, unsettled.after.tasks) == (True, 120)
    assert (price.tasks_refused, price.latency_added_ms) == (6, 500)


def test_guards_do_not_pass_a_sign_off_whose_later_parts_were_never_run(unsettled):
    assert (unsettled.verdict, "ended early" in unsettled.finding) == ("inconclusive", True)


def test_a_stage_whose_own_guards_would_replace_the_printed_ones_is_named(unsettled):
    assert 'add these to "peak" too' in unsettled.finding


def test_a_failure_that_the_first_run_left_open_is_listed_if_guards_leave_it():
    def unlucky(id, n, at_s):
        _, took_s, calls = queued(id, 0, at_s)
        return "wrong" if n % 5 == 0 else "succeeded", took_s, calls

    remedy = remedy_of(unlucky, {"p50": "3s", "success": 0.99}, wrong_at_first=1)
    assert (remedy.verdict, remedy.leaves) == ("fail", ['success in "peak"'])


def test_latency_is_not_cured_by_refusing_two_tasks_in_five():
    remedy = remedy_of(shed, {"p50": "3s"})
    assert (remedy.confirmed, remedy.after.success) == (False, 0.6)
    assert "Fewer tasks succeed" in remedy.finding
