"""`retry_budget`, held against the upstream's own ledger."""

from collections import Counter

import pytest

from tests.gateway.rig import until

COMPLETIONS = "/v1/chat/completions"


def chat(words):
    return {"model": "m", "messages": [{"role": "user", "content": words}]}


def test_an_outage_is_multiplied_only_by_the_reserve_and_the_share(run, ledger):
    run.guard("model", {"retry_budget": 0.25})
    for task in range(13):
        for attempt in range(4):  # no two of them alike
            name = "retry" if attempt else "first"
            last = run.call(COMPLETIONS, chat(f"{task} {attempt}"), task, "503", name).answer()
    # The bucket starts full, with 10. Each first attempt after the first adds a quarter.
    assert Counter(ledger.arrived) == {"first": 13, "retry": 10 + 12 // 4}
    assert (last.status, last.headers["x-should-retry"]) == (503, "false")
    assert "retry budget" in last.json()["error"]["message"]
    seen = Counter((call.guard, call.failure) for call in run.calls())
    assert seen == {(None, "status"): 26, ("over_budget", "guard"): 26}


def test_calls_that_follow_no_failure_are_not_retries(run, ledger):
    run.guard("shop", {"retry_budget": 0})
    together = [run.call("/orders/1", do="wait") for _ in range(2)]
    until(lambda: ledger.at_work == 2)
    ledger.go_on.set()
    assert [caller.answer().status for caller in together] == [200, 200]
    assert run.call("/orders/1").answer().status == 200
    assert run.call("/orders/1?q=a", do="404").answer().status == 404
    assert run.call("/orders/1?q=b", do="503").answer().status == 503
    assert run.call("/orders/2").answer().status == 200  # another route
    assert run.call("/orders/1", task=1).answer().status == 200  # another task
    assert len(ledger.arrived) == 7


def test_each_sign_of_a_retry_is_known(run, ledger):
    run.guard("shop", {"retry_budget": 0})
    run.call("/orders/1", task=0, headers={"x-stainless-retry-count": 1}).answer()
    for task, do in enumerate(["429", "404", "decline"], 1):
        run.call("/refunds", {"order": 1}, task, do, "first").answer()
        run.call("/refunds", {"order": 1}, task).answer()
    impatient = run.call("/orders/1", task=9, do="watch", name="first")
    until(lambda: ledger.at_work)
    impatient.leave()
    run.settle()
    run.call("/orders/1", task=9).answer()
    assert ledger.arrived == ["first"] * 4
    assert Counter(call.guard for call in run.calls()) == {None: 4, "over_budget": 5}


def test_a_request_of_no_task_is_not_shut_out_for_ever(run, ledger):
    run.guard("shop", {"retry_budget": 0})
    answers = [run.call("/orders/7", task=None, do=do).answer() for do in ("500", "", "")]
    assert [answer.status for answer in answers] == [500, 503, 200]


def test_an_mcp_call_is_refused_in_json_rpc(run, ledger):
    run.guard("mcp", {"retry_budget": 0})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "look"}}
    run.call("/mcp", call, do="503").answer()
    refused = run.call("/mcp", call | {"id": 2}).answer()
    assert (refused.status, refused.json()["id"]) == (200, 2)
    assert refused.json()["error"]["code"] == -32603
    assert [call.failure for call in run.calls()] == ["status", "guard"]
    assert len(ledger.arrived) == 1


def test_the_second_round_of_an_mcp_call_is_no_retry(run, ledger):
    run.guard("mcp", {"retry_budget": 0, "dedupe": True})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay"}}
    assert run.call("/mcp", call, do="ask").answer().json()["result"]["requestState"] == "s"
    assert run.call("/mcp", call | {"id": 2}).answer().status == 200
    assert len(ledger.commits) == 1


@pytest.mark.slow
def test_the_openai_sdk_stops_retrying_when_it_is_refused(run, ledger):
    import openai

    run.guard("model", {"retry_budget": 0})
    url = f"http://127.0.0.1:{run.dependencies['model']['listen']}/v1"
    with (
        openai.OpenAI(base_url=url, api_key="none", max_retries=5) as client,
        pytest.raises(openai.InternalServerError, match="retry budget is spent"),
    ):
        client.chat.completions.create(**chat("hi"), extra_headers={"x-do": "500"})
    assert [call.guard for call in run.calls()] == [None, "over_budget"]
    assert len(ledger.arrived) == 1
