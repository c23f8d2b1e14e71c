"""No secret reaches a recording, wherever it stood."""

import base64
import json

import msgspec
import pytest

from loadgen.cassettes.masking import credentials_in_headers, masked_calls
from loadgen.profile.secrets import Secrets
from tests.cassettes.recordings import OLD, Chat, tool_call

SECRET = "Tr0ub4dor-horse/battery"
KINDS = {"model": "model", "shop": "http"}


def stored(calls, known=None, presented=()):
    calls = masked_calls(calls, KINDS, known or Secrets({}), presented)
    return calls, msgspec.json.encode(calls).decode()


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_a_secret_that_a_stream_splits_is_masked_and_the_stream_stays_valid(api):
    chat = Chat(api)
    call = chat.call(0, [f"Use {SECRET}"], f"It is {SECRET}, you said", {"with": SECRET})
    [masked], text = stored([call], Secrets({SECRET: "${KEY}"}))
    reply = chat.read(masked.parts)
    assert reply.text == "It is ${KEY}, you said"
    assert json.loads(reply.tool_calls[0].arguments) == {"with": "${KEY}"}
    assert len(masked.parts) == len(call.parts) and "horse" not in text


@pytest.mark.parametrize(
    "later",
    [
        tool_call(1, "POST", "/login", {"session": {"access_token": SECRET}}),
        tool_call(1, "POST", "/login", {}, {"user": "ann", "password": SECRET}),
        tool_call(1, "GET", f"/orders?api_key={SECRET}", {}),
        tool_call(1, "GET", "/", {}, headers={"location": f"/next?sig={SECRET}"}),
        tool_call(1, "GET", "/", {"text": json.dumps({"client_secret": SECRET})}),
        Chat().call(1, [f"My password is {SECRET}."], "Thanks"),
        Chat().call(1, ["Hi"], f"Send Authorization: Bearer {SECRET}"),
        Chat().call(1, ["Hi"], "", {"api_key": SECRET}),
        *(tool_call(1, "GET", "/", {name: SECRET}) for name in ("idToken", "pwd", "passphrase")),
        tool_call(1, "POST", "/login", {"sessionId": SECRET}),
        tool_call(1, "GET", f"/orders?session_id={SECRET}&page=2", {}),
        tool_call(1, "GET", "/", {"credentials": {"value": SECRET}}),
        tool_call(1, "GET", "/", [{"name": "DB_PASSWORD", "value": SECRET}]),
        Chat().call(1, [f"Your API key is {SECRET}"], "Thanks"),
        Chat().call(1, [f"STRIPE_KEY={SECRET}"], "Thanks"),
    ],
)
def test_a_secret_that_a_later_call_shows_is_masked_in_an_earlier_one(later):
    chat = Chat()
    (earlier, _), text = stored([chat.call(0, ["Hi"], f"Try {SECRET} now"), later])
    assert chat.read(earlier.parts).text == "Try [hidden] now" and "horse" not in text


@pytest.mark.parametrize(
    "header",
    [
        ("Authorization", f"Bearer {SECRET}"),
        ("Authorization", f"Basic {base64.b64encode(f'ann:{SECRET}'.encode()).decode()}"),
        ("X-Api-Key", SECRET),
        ("Cookie", f"theme=dark; sid={SECRET}"),
        ("Set-Cookie", f"sid={SECRET}; Path=/orders; SameSite=Strict"),
    ],
)
def test_what_a_header_presents_is_masked_in_bodies(header):
    call = tool_call(0, "GET", "/orders", {"saw": SECRET, "theme": "dark"})
    [masked], _ = stored([call], presented=credentials_in_headers([header]))
    assert json.loads(masked.parts[0][1]) == {"saw": "[hidden]", "theme": "dark"}
    assert masked.target == "/orders"


def test_numbers_and_binary_bodies_are_masked_too():
    number = tool_call(0, "GET", "/", {"pin": 48151623})
    binary = tool_call(0, "GET", "/", None, binary=True)
    binary.parts = [(0.0, base64.b64encode(b"\xff 48151623 \x00").decode())]
    (number, binary), _ = stored([number, binary], presented=["48151623"])
    assert json.loads(number.parts[0][1]) == {"pin": "[hidden]"}
    assert base64.b64decode(binary.parts[0][1]) == b"\xff [hidden] \x00"


@pytest.mark.parametrize(
    "start", ["hf_", "glpat-", "Authorization: Basic ", "https://hooks.slack.com/services/"]
)
def test_a_token_in_a_well_known_form_is_masked(start):
    assert "horse" not in stored([Chat().call(0, [f"Use {start}{'horse7' * 5}"], "So")])[1]


def test_an_ordinary_key_and_its_value_are_no_secrets():
    reply = {"key": "SHOP-1234", "value": "shipped", "nextPageToken": "page-two"}
    [masked], _ = stored([tool_call(0, "GET", "/", reply)])
    assert json.loads(masked.parts[0][1]) == reply


def test_a_mark_and_ordinary_words_are_no_secrets():
    said = f"The secret: {OLD.mark(0, 0, 1)}. A password is required."
    [masked], _ = stored([Chat().call(0, [said], said)])
    assert Chat().read(masked.parts).text == said
