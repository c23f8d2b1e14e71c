import msgspec
import pytest

from loadgen.sandbox.speech import speak
from loadgen.wire.llm.prompt import Prompt
from tests.sandbox.rig import SHOP, TEXT, body, tool, user

OTHERS = [
    tool("cancel_order", "Cancel an order.", order_id=TEXT),
    tool("getOrder", "Returns an order's details.", order_id=TEXT),
    tool("issue_refund", "Pay money back.", order_id=TEXT, amount={"type": "number"}),
    tool("get_weather", "Weather in a city.", city=TEXT, unit={"enum": ["celsius", "kelvin"]}),
    tool("add", "Add two numbers.", a={"type": "integer"}, b={"type": "integer"}),
]


def said(*messages, **fields):
    messages = [user(each) if isinstance(each, str) else each for each in messages]
    return speak(msgspec.json.decode(body(*messages, **fields), type=Prompt))


def calls(*messages, **fields):
    return [(name, *arguments.values()) for name, arguments in said(*messages, **fields).calls]


def result(content):
    return {"role": "tool", "tool_call_id": "1", "content": content}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Where is order A-17?", [("lookup", "A-17")]),
        ("Where is order 42?", [("lookup", "42")]),
        ("Please refund order ZQABCDEFGHJKMN.", [("refund", "ZQABCDEFGHJKMN")]),
        ("What is the status of the refund for A-17?", [("lookup", "A-17")]),
        ("Find A-17, B-2 and C-3", [("lookup", "A-17"), ("lookup", "B-2"), ("lookup", "C-3")]),
        ("Check A-17 and refund B-2.", [("lookup", "A-17"), ("refund", "B-2")]),
        ("Look up A-17, then refund it.", [("lookup", "A-17"), ("refund", "A-17")]),
        ("Where is A-17? Do not refund it.", [("lookup", "A-17")]),
        ("Remember order A-17.", []),
        ("Refund it.", []),
    ],
)
def test_it_calls_the_tools_that_are_asked_for(message, expected):
    assert calls(message, tools=SHOP) == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Where is order A-17?", ("getOrder", "A-17")),
        ("Cancel order A-17.", ("cancel_order", "A-17")),
        ("Refund 12.50 on order A-17.", ("issue_refund", "A-17", 12.5)),
        ("What is the weather in New York, in kelvin?", ("get_weather", "New York", "kelvin")),
        ("Add 2 and 40.", ("add", 2, 40)),
    ],
)
def test_arguments_follow_the_schema_of_tools_it_has_never_seen(message, expected):
    assert calls(message, tools=OTHERS) == [expected]


@pytest.mark.parametrize(
    "schema",
    [
        {"required": 5},
        {"required": ["a", 1], "properties": []},
        {"required": ["a"], "properties": {"a": {"type": [{}], "enum": 3}}},
    ],
)
def test_a_malformed_schema_still_gets_a_call(schema):
    assert calls("Refund A-17", tools=[{"function": {"name": "refund", "parameters": schema}}])


def test_it_means_the_id_that_the_user_mentioned_last():
    receipt = {"role": "assistant", "content": "Your receipt is R-9."}
    assert calls("A-17", "B-2", receipt, "Refund it.", tools=SHOP) == [("refund", "B-2")]


def test_with_results_it_quotes_them_and_calls_no_more():
    speech = said("Where is A-17?", result('{"order": "A-17", "total": 9.5}'), tools=SHOP)
    assert speech == ("Done: order is A-17, total is 9.5.", ())


@pytest.mark.parametrize("error", ['{"error": "A-17 is gone"}', "Error: A-17", "HTTP 503: A-17"])
def test_after_a_tool_error_it_says_it_could_not(error):
    text = said("Refund A-17", result(error), tools=SHOP).text
    assert "could not" in text
    assert "A-17" not in text


def test_without_a_tool_it_repeats_ids_and_recalls_them_when_asked():
    assert "K-42" in said("My code is K-42.").text
    assert "K-42" not in said("My code is K-42.", "Nice day.").text
    assert "K-42" in said("My code is K-42.", "Nice day.", "What was my code?", tools=SHOP).text


def test_tool_choice_forbids_or_forces_a_call():
    named = {"type": "function", "function": {"name": "refund"}}
    assert calls("Refund A-17", tools=SHOP, tool_choice="none") == []
    assert calls("Hello A-17", tools=SHOP, tool_choice="required") == [("lookup", "A-17")]
    assert calls("Where is A-17?", tools=SHOP, tool_choice=named) == [("refund", "A-17")]
