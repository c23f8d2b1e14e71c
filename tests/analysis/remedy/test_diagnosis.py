"""Which failures get guards to try, from made-up records."""

import pytest
from ruamel.yaml import YAML

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.remedy.results import RerunReader
from loadgen.records import TurnRecord
from loadgen.report.remedy.content import profile_yaml
from tests.analysis.builders import build_run, call, stage, task

PROFILE = {"dependencies": {"model": {"kind": "openai"}}}
STAGES = [stage("alone", 20, role="baseline", rate=1), stage("peak", 20)]


def diagnosis_of(loaded, slo, profile=PROFILE, **fields):
    """`loaded` gives the records of each task under load. Unloaded, a call takes a second."""
    records = [(task(f"a{n}", n, 1, index=n), call(f"a{n}", n, 0.99)) for n in range(20)]
    records += [loaded(f"t{n}", n, 20 + n / 10) for n in range(200)]
    tasks, calls = zip(*records, strict=True)
    for number, each in enumerate(calls):
        each.dependency, each.model, each.key = "model", True, f"request {number}"
    run = build_run(tasks, calls, STAGES, slo=slo, profile=profile, **fields)
    return RerunReader(Evidence(run)).diagnosis


def wrong(id, n, at_s):
    outcome = "wrong" if n % 2 else "succeeded"
    return task(id, at_s, 1, outcome, stage=1, index=n), call(id, at_s, 0.99)


def leaking(id, n, at_s):
    return task(id, at_s, 1, stage=1, index=n, leaked=["a1"] if n == 7 else []), call(
        id, at_s, 0.99
    )


def at_a_full_model(id, n, at_s):
    """Five slots serve ten tasks a second, first come first served."""
    took_s = (n // 5) + (n % 5) / 10 + 1 - n / 10
    return task(id, at_s, took_s, stage=1, index=n), call(id, at_s, took_s - 0.01)


def with_few_workers(id, n, at_s):
    waits_s = n / 10
    turns = [TurnRecord(1000 * (waits_s + 1), True, at_s)]
    return task(id, at_s, waits_s + 1, stage=1, index=n, turns=turns), call(
        id, at_s + waits_s, 0.99
    )


@pytest.mark.parametrize(
    ("loaded", "slo", "why"),
    [
        (wrong, {"success": 0.9}, "wrong answer"),
        (leaking, {"success": 0.9}, "mixes up the data"),
        (with_few_workers, {"p90": "3s"}, "too few workers"),
    ],
)
def test_no_guard_is_tried_where_none_can_help(loaded, slo, why):
    found = diagnosis_of(loaded, slo)
    [sentence] = found.beyond_guards
    assert (found.causes, why in sentence) == ([], True), sentence


def test_a_full_model_gets_a_limit_near_its_slots_and_a_queue_that_fits_the_objective():
    [cause] = diagnosis_of(at_a_full_model, {"p90": "3s"}).causes
    [guards] = cause.options  # nothing was retried, so there is no budget to try
    assert 5 <= guards["concurrency"] <= 7
    assert 0 < guards["queue"] <= 5 * 2  # the model serves five a second, and a task can spare two


def test_a_few_slow_calls_do_not_hide_that_the_agent_has_too_few_workers():
    def loaded(id, n, at_s):
        late, _ = with_few_workers(id, n, at_s)
        took_s = 0.99 if n % 8 else 1.8
        late.ended_s += took_s - 0.99
        return late, call(id, at_s + n / 10, took_s)

    found = diagnosis_of(loaded, {"p90": "3s"})
    assert (found.causes, "too few workers" in found.beyond_guards[0]) == ([], True)


@pytest.mark.parametrize(("success", "helps"), [(0.85, True), (0.95, False)])
def test_wrong_answers_rule_guards_out_only_if_they_alone_miss_the_objective(success, helps):
    def loaded(id, n, at_s):  # 14% are wrong, and 12% are turned away
        if n % 50 in range(1, 43, 7):
            failed = call(id, at_s, status=429, error="HTTP 429")
            return task(id, at_s, 0.1, "errored", stage=1, index=n), failed
        outcome = "wrong" if n % 50 in range(4, 50, 7) else "succeeded"
        return task(id, at_s, 1, outcome, stage=1, index=n), call(id, at_s, 0.99)

    assert bool(diagnosis_of(loaded, {"success": success}).causes) is helps


def test_wrong_answers_that_come_only_with_an_overload_get_guards():
    def loaded(id, n, at_s):
        slow, its_call = at_a_full_model(id, n, at_s)
        return task(id, at_s, slow.ended_s - at_s, "wrong", stage=1, index=n), its_call

    assert diagnosis_of(loaded, {"success": 0.9}).causes


def test_work_before_the_first_call_is_not_taken_for_too_few_workers():
    starts_s = range(40)
    tasks = [
        task(str(n), n, 4, stage=n // 20, index=n, turns=[TurnRecord(4000, True, n)])
        for n in starts_s
    ]
    calls = [call(str(n), n + 3, 0.99, dependency="model") for n in starts_s]
    run = build_run(tasks, calls, STAGES, slo={"p90": "3s"}, profile=PROFILE)
    [sentence] = RerunReader(Evidence(run)).diagnosis.beyond_guards
    assert "No dependency was overloaded" in sentence


def test_guards_that_are_already_on_are_not_tried():
    [cause] = diagnosis_of(at_a_full_model, {"p90": "3s"}).causes
    found = diagnosis_of(at_a_full_model, {"p90": "3s"}, guards={"model": cause.options[0]})
    assert (found.causes, "already on" in found.beyond_guards[0]) == ([], True)


@pytest.mark.parametrize("slots", [1, 3, 12])
def test_a_model_that_rejects_gets_its_own_limit_with_no_baseline(slots):
    tasks, calls = [], []
    for n in range(10 * slots):  # two waves, each of five times as many as it has slots
        wave, place = divmod(n, 5 * slots)
        at_s, served = 1.1 * wave + place / 1000, place < slots
        tasks.append(task(str(n), at_s, 1, "succeeded" if served else "errored", index=n))
        refusal = {} if served else {"status": 429, "error": "HTTP 429"}
        calls.append(call(str(n), at_s, 1 if served else 0.02, dependency="model", **refusal))
    run = build_run(tasks, calls, [stage(users=5 * slots)], slo={"success": 0.9}, profile=PROFILE)
    [cause] = RerunReader(Evidence(run)).diagnosis.causes
    assert cause.options[0]["concurrency"] == slots


def test_an_agent_with_no_dependencies_is_told_to_declare_them():
    found = diagnosis_of(at_a_full_model, {"p90": "3s"}, profile={})
    assert (found.causes, "`dependencies`" in found.beyond_guards[0]) == ([], True)


@pytest.mark.parametrize("slo", [{"p90": "60s"}, {"success": 0.9999}, None])
def test_a_run_that_did_not_fail_has_nothing_to_remedy(slo):
    found = diagnosis_of(at_a_full_model, slo)
    assert (found.causes, found.beyond_guards) == ([], [])


@pytest.mark.parametrize("name", ["model", "no", "9", 'a: "b"\n```', "模型 😀", "\x1b[2J"])
def test_the_printed_yaml_reads_back_whatever_the_name(name):
    guards = {"concurrency": 3, "retry_budget": 0.1, "cancel": True}
    text = profile_yaml({name: guards})
    assert YAML(typ="safe").load(text) == {"dependencies": {name: {"guards": guards}}}
    assert text.replace("\n", "").isprintable() and "`" not in text
