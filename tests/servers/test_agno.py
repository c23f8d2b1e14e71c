"""The real Agno server, driven with the general keys of `kind: http` as the guide shows them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.discovery.trial import init
from tests.docs.test_other_servers import example
from tests.harness import PATIENT, run, wait_for
from tests.servers import running
from tests.targets.bench import perform

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("agno")]


@pytest.fixture(scope="module")
def started():
    with running("agno") as server:
        yield server


@pytest.fixture
def server(started):
    started.start()
    started.backend.reset()
    return started


def test_sessions_calls_and_tokens_equal_the_servers_ledger(server, tmp_path):
    turns = [
        {"say": "Look up {{ order }}", "expect": [{"contains": "{{ order }} is shipped"}]},
        {"say": "Recall", "expect": [{"equals": "Earlier: Look up {{ order }}"}]},
    ]
    profile = example("Agno", server.url) | {
        "tasks": [{"name": "lookup", "marks": ["order"], "turns": turns}],
        "stages": [{"name": "load", "users": 4, "tasks": 12}],
        "generator": PATIENT,
        "deadline": "3m",
    }
    ran, backend = run(tmp_path, profile), server.backend
    assert [task["outcome"] for task in ran.tasks] == ["succeeded"] * 12, ran.output
    assert backend.sessions == {task["id"] for task in ran.tasks}
    assert [each.tool for each in backend.tool_runs] == ["lookup"] * 12
    assert len(backend.model_calls) == 36
    tokens = ran.summary["tokens"]
    assert (tokens["input"], tokens["output"]) == (backend.input_tokens, backend.output_tokens)
    assert all(turn["ttft_ms"] < turn["ms"] for task in ran.tasks for turn in task["turns"])
    assert server.open_sessions() == []


def test_init_finds_the_keys_by_itself_and_leaves_no_session(server, tmp_path):
    sessions = server.open_sessions()
    target = init(tmp_path, f"{server.url}/agents/shop/runs").profile()["target"]
    server.backend.reset()
    turn = {"say": "Look up A1", "expect": [{"contains": "A1 is shipped"}]}
    (record,), _ = perform(target, {"turns": [turn]}, deadline="2m")
    assert (record.outcome, record.output_tokens) == ("succeeded", server.backend.output_tokens)
    assert server.open_sessions() == sessions


@pytest.mark.parametrize("message", ["Look up A1 [fail]", "Look up A1 [cut]", "Hello there [cut]"])
def test_a_model_that_fails_or_is_cut_is_an_error(server, message):
    [record], _ = perform(example("Agno", server.url)["target"], {"turns": [{"say": message}]})
    assert server.backend.model_calls[-1].state in ("failed", "cut")
    assert (record.outcome, record.failure) == ("errored", "reported")
    assert "RunError" not in record.detail, "it gives the server's sentence, not the whole event"


def test_a_server_that_is_killed_in_mid_run_gives_errors(server):
    target, task = example("Agno", server.url)["target"], {"turns": [{"say": "Hello there [slow]"}]}
    with ThreadPoolExecutor() as pool:
        playing = pool.submit(perform, target, task, 3, at_once=True)
        wait_for(lambda: len(server.backend.model_calls) == 3)
        server.kill()
    records, _ = playing.result()
    assert [(each.outcome, each.failure) for each in records] == [("errored", "connection")] * 3
    assert all(each.unclosed for each in records)
