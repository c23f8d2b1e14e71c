"""`loadgen audit` of real agents, against their own ledgers.

An audit mostly waits, so all of them run at once.
"""

from contextlib import ExitStack

import pytest

import loadgen
from tests.harness import PATIENT, finish, free_port, serving, start, write_profile
from tests.runs.audit.shop import Shop
from tests.servers import running

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("audit")]


def graph_profile(server, serve):
    """A node that is tried three times, over the OpenAI client with its stock retries."""
    gateway = free_port()
    body = {"config": {"configurable": {"model_url": f"http://127.0.0.1:{gateway}/v1"}}}
    turn = {"say": "Say {{ word }}", "expect": [{"contains": "You said: Say {{ word }}"}]}
    model = {"kind": "openai", "listen": gateway, "upstream": serve(server.backend.handle)}
    return {
        "deadline": "20s",
        "target": {"kind": "langgraph", "url": server.url, "assistant": "retrying", "body": body},
        "tasks": [{"name": "say", "marks": ["word"], "turns": [turn]}],
        "dependencies": {"model": model | {"capacity_per_s": 5}},
        "signoff": {"rate": 1},
        "generator": PATIENT,
    }


@pytest.fixture(scope="module")
def shops():
    return {
        "careless": Shop(timeout_s=None),
        "careful": Shop(keyed=True, polite=True, timeout_s=None, breaker_s=1.5),
        "impatient": Shop(retries_resets=False, looks_up=True, timeout_s=3),
        "fragile": Shop(keyed=True, timeout_s=None, fragile=True),
    }


@pytest.fixture(scope="module")
def audits(shops, tmp_path_factory):
    with ExitStack() as stack:

        def serve(handler):
            return stack.enter_context(serving(handler))

        profiles = {"graph": graph_profile(stack.enter_context(running("langgraph")), serve)}
        profiles |= {name: shop.profile(serve) for name, shop in shops.items()}
        profiles["careful"]["slo"] = {"success": 0.99}
        profiles["fragile"]["signoff"] = {"rate": 1, "settle": "3s"}
        started = {}
        for name, profile in profiles.items():
            folder = tmp_path_factory.mktemp(name)
            process = start("audit", write_profile(folder, profile), "--out", folder / "out")
            stack.callback(process.terminate)
            started[name] = process, folder / "out"
        return {name: finish(*each) for name, each in started.items()}


def test_a_node_that_retries_over_the_sdk_has_a_multiplier_of_nine(audits):
    ran = audits["graph"]
    model = ran.summary["audit"]["model"]
    assert (ran.code, model["multiplier"], model["sdk_attempts"]) == (0, 9, 3), ran.output
    assert "3 by the SDK, times 3 by the code around it" in ran.words
    # The client obeys Retry-After, and would wait ten minutes for an answer.
    assert (model["obeys_retry_after"], model["timeout_s"]) == (True, None)
    assert model["storm_prediction"]["could_sustain"] is True


def test_a_plain_retrier_has_three_and_fails_for_a_write_with_no_key(audits, shops):
    ran, ledger = audits["careless"], shops["careless"].refunds
    model, orders = ran.summary["audit"].values()
    assert (model["multiplier"], orders["multiplier"]) == (3, 3), ran.output
    assert (ran.code, orders["writes"]["refund"]["writes_twice"]) == (1, True)
    assert ran.summary["duplicate_writes"] == ledger.total() - len(ledger) == 3
    assert (model["obeys_retry_after"], model["outwaits_deadline"]) == (False, True)
    assert model["jitter"] is not True
    assert orders["works_after_caller_left"] and orders["writes_after_caller_left"]


def test_an_honoured_key_does_not_fail_and_a_breaker_spoils_no_stage(audits, shops):
    ran, ledger = audits["careful"], shops["careful"].refunds
    model, orders = ran.summary["audit"].values()
    assert (ran.code, ran.summary["verdict"], ran.summary["objectives"]) == (0, "none", [])
    refund = orders["writes"]["refund"]
    assert (refund["repeated"], refund["writes_twice"], max(ledger.values())) == (True, False, 1)
    assert (model["multiplier"], model["tasks_without_attempt"] > 0) == (3, True), ran.output
    assert (model["obeys_retry_after"], model["works_after_caller_left"]) == (True, False)


def test_a_write_that_is_only_repeated_after_a_timeout_is_found(audits, shops):
    ran, ledger = audits["impatient"], shops["impatient"].refunds
    orders = ran.summary["audit"]["orders"]
    assert (ran.code, ran.summary["duplicate_writes"]) == (1, ledger.total() - len(ledger))
    # The outage and the silence stop at the lookups, which are not each other's retries.
    assert orders["timeout_s"] and orders["multiplier"] == 1, ran.output


def test_an_agent_that_dies_in_the_last_stage_does_not_exit_with_0(audits):
    ran = audits["fragile"]
    assert ran.code == 3 and 'after "caller leaves", no task had got an answer' in ran.words


def test_it_sends_about_what_it_said_and_the_folder_alone_gives_the_figures(audits, shops):
    for name, shop in shops.items():
        assert "About 45 tasks" in audits[name].words
        assert len(audits[name].tasks) == shop.tasks
    assert max(len(ran.tasks) for ran in audits.values()) <= 60
    assert loadgen.read(audits["graph"].folder).summary == audits["graph"].summary
