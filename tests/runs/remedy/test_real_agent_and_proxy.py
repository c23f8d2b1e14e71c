"""A remedy for a real LangGraph agent, and its printed configuration in a real nginx."""

from collections import Counter
from typing import NamedTuple

import pytest

from tests.harness import Ran, free_port, run, serving, wait_for
from tests.nginx import needs_nginx, nginx_running
from tests.runs.remedy.limited_model import MOST_OPEN, LimitedModel, storm_profile

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("langgraph remedy")]


class Search(NamedTuple):
    ran: Ran
    model: LimitedModel
    port: int  # where the gateway listened, and so where nginx will
    ledger: list  # of the first run, which had no guards

    @property
    def remedy(self):
        confirmed = [each for each in self.ran.summary["remedies"] if each["confirmed"]]
        assert len(confirmed) == 1, self.ran.output
        return confirmed[0]


def run_agent(folder, verb, port, upstream):
    env = {"MODEL_URL": f"http://127.0.0.1:{port}/v1"}
    return run(folder, storm_profile(port, upstream), verb=verb, env=env, timeout_s=900)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    model, port = LimitedModel(), free_port()
    with serving(model.handle) as url:
        ran = run_agent(tmp_path_factory.mktemp("remedy"), "remedy", port, url)
        stages = len(ran.summary["stages"])
        first = {task["id"] for task in ran.tasks if task["stage"] < stages}
        attempts = sum(call.get("task") in first for call in ran.calls)
        yield Search(ran, model, port, model.ledger[:attempts])


def test_without_guards_the_stock_retries_keep_the_model_down(search):
    summary, ends = search.ran.summary, Counter(each.end for each in search.ledger)
    assert (search.ran.code, summary["verdict"]) == (1, "fail")
    assert [storm["self_sustaining"] for storm in summary["storms"]] == [True]
    assert set(summary["dependencies"]["model"]["retries_by"]) == {"sdk_count"}
    assert ends["wasted"] > ends["answered"]
    assert max(each.company for each in search.ledger) > MOST_OPEN


def test_a_limit_is_confirmed_as_the_remedy(search):
    remedy = search.remedy
    assert "concurrency" in remedy["guards"]["model"]
    assert remedy["verdict"] == "pass", search.ran.output
    assert remedy["before"]["self_sustaining_storms"] >= 3
    assert remedy["after"]["self_sustaining_storms"] == 0
    assert "up to 3 attempts" in search.ran.words
    assert "max_retries=1" in search.ran.words


@needs_nginx
def test_the_printed_configuration_cures_the_same_storm_in_nginx(search, tmp_path):
    """The gateway stands before nginx with no guards, only to watch."""
    model, limit = search.model, search.remedy["guards"]["model"]["concurrency"]
    assert "ship/model/nginx.conf" in search.ran.words
    text = (search.ran.folder / "ship/model/nginx.conf").read_text()
    wait_for(lambda: not model.open)
    model.ledger.clear()
    with nginx_running(tmp_path, text):
        ran = run_agent(tmp_path, "run", free_port(), f"http://127.0.0.1:{search.port}")

    assert (ran.code, ran.summary["verdict"]) == (0, "pass"), ran.output
    assert not any(storm["self_sustaining"] for storm in ran.summary["storms"])
    assert not any("guard" in call for call in ran.calls)
    assert max(each.company for each in model.ledger) == limit
    succeeded = sum(task["outcome"] == "succeeded" for task in ran.tasks)
    assert succeeded <= len(model.ledger) < 1.25 * succeeded  # hardly any request was in vain
