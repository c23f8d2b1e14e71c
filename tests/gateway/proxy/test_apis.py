"""Every model API through the gateway, whatever the dependency's `kind`."""

import pytest

from loadgen.wire.core.reply import ToolResult
from loadgen.wire.llm.apis import APIS
from tests.gateway.rig import MARKS
from tests.wire.reading import read

every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)


def ask(client, url, api, turns, stream=False, **options):
    body = api.client.request(None, turns, [], stream)
    response = client.post(api.url(f"{url}/v1"), json=body, **options)
    content_type = response.headers["content-type"]
    return response, read(api.reader(), [response.content], content_type, response.status_code)


def user(text):
    return {"role": "user", "content": text}


@every_api
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("name", "text"), [("parrot", "You said Keep A-17"), ("simulated", "Noted: A-17.")]
)
def test_stand_ins_answer_and_tokens_are_recorded(gateway, client, api, stream, name, text):
    _, reply = ask(client, gateway.urls[name], api, [user("Keep A-17")], stream)
    [call] = gateway.calls()
    assert (reply.text, call.error, call.model) == (text, None, True)
    assert (call.input_tokens, call.output_tokens) == (reply.usage.input, -(-len(text) // 4))


@every_api
@pytest.mark.parametrize("stream", [True, False])
def test_an_error_inside_a_200_is_a_failed_attempt(gateway, client, api, stream):
    ask(client, gateway.urls["model"], api, [user("hi")], stream, headers={"x-do": "200"})
    assert [(call.status, call.error) for call in gateway.calls()] == [(200, "error in the reply")]


@every_api
def test_the_newest_user_message_owns_the_call_and_a_tools_result_does_not(gateway, client, api):
    old, new, found = (MARKS.mark(gateway.stage, index) for index in range(3))
    turns = [user(old), user(new), *api.client.results([ToolResult("c", found, False)])]
    ask(client, gateway.urls["parrot"], api, turns)
    [call] = gateway.calls()
    assert (call.task, call.leaked) == (new, [old, found])


def test_an_injected_status_has_the_shape_of_the_api_that_was_called(gateway, client):
    gateway.next_stage({"dependency": "parrot", "kind": "status", "status": 529})
    url = gateway.urls["parrot"]
    response, _ = ask(client, url, APIS["anthropic"], [user("hi")], headers=gateway.trace())
    assert response.json()["error"]["type"] == "overloaded_error"


def said(client, url, reply):
    client.post(url, json={"reply": reply}, headers={"x-do": "say"})


def test_an_aborted_reply_is_a_failed_attempt_whose_tokens_count(gateway, client):
    choice = {"message": {"content": "half"}, "finish_reason": "abort"}
    usage = {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}
    usage["prompt_tokens_details"] = {"cache_write_tokens": 9}
    url = f"{gateway.urls['model']}/v1/chat/completions"
    said(client, url, {"choices": [choice], "usage": usage})
    [call] = gateway.calls()
    assert (call.failure, call.output_tokens, call.cache_write_tokens) == ("no_answer", 996, 9)


@pytest.mark.parametrize("size", [3, 300_000])
def test_embeddings_are_counted_however_long_their_reply(gateway, client, size):
    reply = {"data": [{"embedding": [0.25] * size}], "usage": {"prompt_tokens": 8}}
    said(client, f"{gateway.urls['model']}/v1/embeddings", reply)
    [call] = gateway.calls()
    assert (call.input_tokens, call.output_tokens, call.uncounted) == (8, 0, None)
