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
