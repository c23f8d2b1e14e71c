from random import Random

import pytest

from loadgen.analysis.calls.attempts import DependencyFigures, dependency_figures, group_calls
from loadgen.analysis.data.tables import RunTables
from loadgen.records import CallRecord
from tests.analysis.builders import build_run, call, stage, task
from tests.analysis.resilience.simulator import Scenario, Simulation


def attempts_of(*calls: CallRecord) -> list[int]:
    return list(group_calls(build_run([task("a", 0, 9), task("b", 0, 9)], calls))["attempt"])


def figures_of(run: RunTables) -> DependencyFigures:
    (figures,) = dependency_figures(group_calls(run)).values()
    return figures


def test_a_run_without_calls_has_no_figures() -> None:
    assert dependency_figures(group_calls(build_run())) == {}


def test_a_repeat_is_a_retry_after_a_failure_and_a_new_call_after_a_success() -> None:
    assert attempts_of(call("a", 0, error="503"), call("a", 1), call("a", 2)) == [1, 2, 1]


def test_a_repeat_while_unanswered_is_a_retry_until_any_attempt_has_succeeded() -> None:
    hedged = [call("a", 0, 1.5), call("a", 1, 5, error="hung up"), call("a", 2)]
    assert attempts_of(*hedged) == [1, 2, 1]


@pytest.mark.parametrize(
    "other", [call("b", 1), call("a", 1, key="x", tool="x"), call("a", 1, dependency="x")]
)
def test_another_task_tool_or_dependency_is_another_call(other: CallRecord) -> None:
    assert attempts_of(call("a", 0, error="503"), other) == [1, 1]


def test_loadgens_own_numbering_overrules_the_request() -> None:
    calls = [call("a", at_s, error="503", call=number) for at_s, number in enumerate([0, 0, 1])]
    assert attempts_of(*calls, call("b", 4, call=0)) == [1, 2, 1, 1]


@pytest.mark.parametrize(("failing", "amplification"), [(0.1, 1.11), (0.5, 1.75), (0.9, 2.71)])
def test_three_attempts_amplify_as_theory_says(failing: float, amplification: float) -> None:
    figures = figures_of(Simulation(Scenario([stage(rate=100)], flaky=failing)).run)
    assert figures.amplification == pytest.approx(amplification, rel=0.015)
    assert figures.failed_calls / figures.calls == pytest.approx(failing**3, abs=0.015)


def untraced(tasks: int, gap_s: float, counts: list[int | None], identical: bool) -> RunTables:
    """Each task fails once for each of `counts`, which are its SDK's retry headers."""
    random = Random(1)
    records, calls = [], []
    for number in range(tasks):
        at_s = start_s = number * gap_s
        for count in counts:
            at_s += random.uniform(0.3, 0.6) if count else random.uniform(0.02, 1)
            key = "same" if identical else str(number)
            calls.append(call(None, at_s, key=key, error="503", sdk_retry=count))
        records.append(task(str(number), start_s, at_s + 0.02 - start_s, "errored"))
    return build_run(records, calls)


@pytest.mark.parametrize("identical", [False, True])
@pytest.mark.parametrize(("tasks", "gap_s"), [(1, 0), (2, 0), (8, 0), (5, 10), (60, 0.1)])
@pytest.mark.parametrize(
    "counts",
    [[None], [0], [None] * 3, [0, 1, 2], [0, 1, 2] * 3],
    ids=["once", "sdk once", "plain retries", "openai", "langgraph"],
)
def test_untraced_retries_are_counted_exactly_under_constant_failure(
    counts: list[int | None], tasks: int, gap_s: float, identical: bool
) -> None:
    figures = figures_of(untraced(tasks, gap_s, counts, identical))
    assert (figures.calls, figures.failed_calls) == (tasks, tasks)
    assert figures.amplification == len(counts)
    assert figures.unattributed == 1
    assert figures.uncertain == (identical and tasks > 1)


def test_one_shared_request_among_distinct_ones_is_no_retry_even_if_tasks_time_out() -> None:
    tasks = [task(str(n), n, 2, "timed_out") for n in range(50)]
    shared = [call(None, n + 0.1, error="503") for n in range(50)]
    own = [call(None, n + at_s, key=str(n), error="503") for n in range(50) for at_s in (0.2, 3)]
    figures = figures_of(build_run(tasks, shared + own))
    assert (figures.calls, figures.attempts) == (100, 150)


def test_with_no_tasks_on_record_only_the_sdks_count_makes_a_retry() -> None:
    calls = [call(None, at_s, error="503", sdk_retry=at_s % 3) for at_s in range(9)]
    assert figures_of(build_run([], calls)).amplification == 3


def test_a_call_belongs_whole_to_the_stage_of_its_first_attempt() -> None:
    calls = [call(None, 59.5, error="503"), call(None, 60.5)]
    run = build_run([task("a", 59, 2)], calls, [stage("one"), stage("two")])
    assert list(group_calls(run)["stage"]) == [0, 0]


def test_tokens_are_wasted_by_all_but_the_useful_attempt_of_each_call() -> None:
    calls = [
        call("a", 0, error="cut", input_tokens=10, tool="ask"),
        call("a", 1, input_tokens=10, output_tokens=5, tool="ask"),
        call("b", 0, error="cut", input_tokens=100, output_tokens=1),
    ]
    figures = figures_of(build_run([], calls))
    assert (figures.wasted_tokens, figures.failed_attempts, figures.failed_calls) == (111, 2, 1)
    assert {tool: own.amplification for tool, own in figures.tools.items()} == {"ask": 2}
    assert figures_of(build_run([], [call("a", error="503")])).wasted_tokens is None
