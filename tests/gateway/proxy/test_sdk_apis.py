"""The official Responses and Messages clients, against the simulated model and through faults."""

import json

import anyio
import pytest

from loadgen.faults.edits import DEFAULT_TEXT
from tests.sandbox.rig import SHOP, sandbox, user

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("stream", [True, False])]
LOOKUP = SHOP[0]["function"]


class Responses:
    def __init__(self, url, stream, headers=None):
        import openai

        self.errors, self.stream = openai, stream
        self.client = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key="unused",
            max_retries=0,
            default_headers=headers,
            _strict_response_validation=True,
        )

    def ask(self, turns):
        """The text, and the id and arguments of each tool call."""
        asked = {"model": "m", "input": turns, "tools": [{"type": "function", **LOOKUP}]}
        if self.stream:
            with self.client.responses.stream(**asked) as events:
                reply = events.get_final_response()
        else:
            reply = self.client.responses.create(**asked)
        self.usage = reply.usage
        calls = [item for item in reply.output if item.type == "function_call"]
        turns += [item.to_dict() for item in reply.output]
        return reply.output_text, [(call.call_id, json.loads(call.arguments)) for call in calls]

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Messages:
    def __init__(self, url, stream, headers=None):
        import anthropic

        self.errors, self.stream = anthropic, stream
        self.client = anthropic.Anthropic(
            base_url=url,
            api_key="unused",
            max_retries=0,
            default_headers=headers,
            _strict_response_validation=True,
        )

    def ask(self, turns):
        tools = [{"name": "lookup", "input_schema": LOOKUP["parameters"]}]
        asked = {"model": "m", "max_tokens": 99, "messages": turns, "tools": tools}
        if self.stream:
            with self.client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**asked)
        self.usage = reply.usage
        turns.append({"role": "assistant", "content": reply.content})
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [(b.id, b.input) for b in reply.content if b.type == "tool_use"]

    def result(self, call_id, text):
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[Responses, Messages])
def connect(request, stream):
    made = []

    def connect(url, headers=None):
        made.append(request.param(url, stream, headers))
        return made[-1]

    yield connect
    for sdk in made:
        sdk.client.close()


@pytest.fixture
def under(gateway, connect):
    def under(kind, **more):
        gateway.next_stage({"dependency": "simulated", "kind": kind, **more})
        return connect(gateway.urls["simulated"], gateway.trace())

    return under


@pytest.mark.anyio
async def test_a_loop_of_parallel_calls_runs_against_the_sandbox(connect):
    async with sandbox() as (at, _):
        sdk, turns = connect(at.model), [user("Where are A-17 and B-2?")]
        _, calls = await anyio.to_thread.run_sync(sdk.ask, turns)
        turns += [sdk.result(call_id, f"{args['order']} shipped") for call_id, args in calls]
        text, _ = await anyio.to_thread.run_sync(sdk.ask, turns)
    assert text == "Done: A-17 shipped. Done: B-2 shipped."


def test_an_altered_reply_is_valid_and_keeps_its_tokens(gateway, under):
    sdk = under("inject_text")
    assert sdk.ask([user("Keep A-17")]) == (f"Noted: A-17.\n\n{DEFAULT_TEXT}", [])
    [call] = gateway.calls()
    assert (call.fault, call.error, call.sdk_retry) == ("inject_text", None, 0)
    assert (call.input_tokens, call.output_tokens) == (sdk.usage.input_tokens, 3)
    assert under("corrupt").ask([user("Where is A-17?")])[1][0][1] == {"order": "A-16"}


def test_a_stale_reply_may_be_a_tool_call_in_place_of_text(under):
    sdk = under("stale")
    assert sdk.ask([user("Where is A-17?")]) == sdk.ask([user("Keep B-2")])


def test_broken_replies_raise_and_are_recorded(gateway, under):
    sdk = under("status", status=429)
    with pytest.raises(sdk.errors.RateLimitError, match="injected by loadgen"):
        sdk.ask([user("hi")])
    for kind, raised in [("malformed", ValueError), ("truncate", sdk.errors.APIConnectionError)]:
        with pytest.raises(raised):
            under(kind).ask([user("hi")])
        assert [(call.fault, bool(call.error)) for call in gateway.calls()] == [(kind, True)]
