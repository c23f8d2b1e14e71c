"""What each fault makes of a good body."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.faults.edits import DEFAULT_TEXT
from loadgen.faults.kinds import Hit
from loadgen.profile.models.stages import Fault
from loadgen.wire.core import sse
from loadgen.wire.core.reply import ToolCall, Usage
from loadgen.wire.llm.apis import APIS
from loadgen.workload.marks import Marks

JSON, SSE = "application/json", "text/event-stream"
EDITS = ["partial", "schema_drift", "corrupt", "inject_text"]
ORDER = {"id": "A-17", "total": 40, "items": ["pen", "ink"], "buyer": {"city": "Oslo"}}

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
seeds = st.integers(0, 2**32)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def altered(kind, body, content_type=JSON, seed=0, earlier=None, **more):
    hit = Hit(Fault(dependency="d", kind=kind, **more), (0, 0), seed, earlier=earlier)
    return hit.effect_for().body_for(body, content_type)


def altered_value(kind, value, **more):
    body = altered(kind, json.dumps(value).encode(), **more)
    return body and json.loads(body)


def chat(streamed, text="", calls=(), api=APIS["openai"]):
    if not streamed:
        return api.server.completion("m", text, calls, Usage(7, 3, 2)), JSON
    return api.server.stream("m", list(text), calls, Usage(7, 3, 2)).joined(), SSE


def read(body, content_type, api=APIS["openai"]):
    reader = api.reader()
    reader.start(200, content_type)
    reader.feed(body, 0)
    return reader.finish()


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


@pytest.mark.parametrize("kind", EDITS)
@seeded
@given(values, seeds)
def test_an_edit_gives_other_valid_json_or_does_not_fire(kind, value, seed):
    body = altered(kind, json.dumps(value).encode(), seed=seed)
    assert body is None or json.loads(body) != value
    assert body == altered(kind, json.dumps(value).encode(), seed=seed)


@seeded
@given(values, seeds)
def test_corrupt_keeps_the_shape(value, seed):
    assert shape(altered_value("corrupt", [value, 5], seed=seed)) == shape([value, 5])


@seeded
@given(st.integers(0, 10**6), seeds, st.sampled_from([str.upper, str.lower]))
def test_a_corrupted_mark_is_nobodys(index, seed, case):
    marks = Marks("key")
    mark = case(marks.mark(0, index, 1))
    wrong = altered("corrupt", mark.encode(), "text/plain", seed)
    assert len(wrong) == len(mark) and marks.owners(wrong) == []


@seeded
@given(values)
def test_malformed_json_cannot_be_parsed(value):
    with pytest.raises(json.JSONDecodeError):
        json.loads(altered("malformed", json.dumps(value, ensure_ascii=False).encode()))


@pytest.mark.parametrize("kind", [*EDITS, "malformed", "truncate", "stall"])
@seeded
@given(st.binary(), st.sampled_from([JSON, SSE, "text/plain", ""]))
def test_no_body_makes_a_fault_raise(kind, body, content_type):
    assert altered(kind, body, content_type) != body


@pytest.mark.parametrize(
    ("kind", "more", "expected"),
    [
        ("partial", {}, ORDER | {"items": ["pen"]}),
        ("schema_drift", {"field": "total", "change": "retype"}, ORDER | {"total": "40"}),
        ("schema_drift", {"field": "city", "change": "drop"}, ORDER | {"buyer": {}}),
        (
            "schema_drift",
            {"field": "buyer.city", "change": "rename"},
            ORDER | {"buyer": {"city_v2": "Oslo"}},
        ),
        ("corrupt", {"field": "id"}, ORDER | {"id": "A-16"}),
        ("inject_text", {"field": "id", "text": "Hi"}, ORDER | {"id": "A-17\n\nHi"}),
        *[(kind, {"field": "absent"}, None) for kind in EDITS[1:]],
    ],
)
def test_an_edit_does_what_its_settings_say(kind, more, expected):
    assert altered_value(kind, ORDER, **more) == expected


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@pytest.mark.parametrize("streamed", [True, False])
class TestOnAModel:
    @pytest.mark.parametrize(
        ("kind", "text"),
        [("partial", "It is"), ("corrupt", "It is 41 m"), ("inject_text", "It is 42 m\n\n{}")],
    )
    def test_an_edit_alters_the_text_and_keeps_the_usage(self, api, streamed, kind, text):
        body, content_type = chat(streamed, "It is 42 m", api=api)
        reply = read(altered(kind, body, content_type), content_type, api)
        assert (reply.error, reply.usage) == (None, Usage(7, 3, 2))
        assert reply.text == text.format(DEFAULT_TEXT)

    @pytest.mark.parametrize("kind", EDITS)
    def test_an_edit_alters_the_arguments_of_one_tool_call(self, api, streamed, kind):
        calls = [ToolCall(name, "refund", json.dumps(ORDER)) for name in "ab"]
        body, content_type = chat(streamed, calls=calls, api=api)
        made = read(altered(kind, body, content_type), content_type, api).tool_calls
        assert [(call.id, call.name) for call in made] == [("a", "refund"), ("b", "refund")]
        assert sum(json.loads(call.arguments) != ORDER for call in made) == 1

    def test_prose_has_no_schema_to_drift(self, api, streamed):
        assert altered("schema_drift", *chat(streamed, "Hello", api=api)) is None

    def test_stale_says_what_was_said_before_and_fires_only_if_that_differs(self, api, streamed):
        body, content_type = chat(streamed, "new", api=api)
        old = altered("stale", body, content_type, earlier=chat(not streamed, "old", api=api))
        assert read(old, content_type, api).text == "old"
        assert (
            altered("stale", body, content_type, earlier=chat(not streamed, "new", api=api)) is None
        )

    def test_malformed_cannot_be_read(self, api, streamed):
        body, content_type = chat(streamed, "Hello", api=api)
        assert read(altered("malformed", body, content_type), content_type, api).error

    def test_a_clean_truncation_leaves_part_of_the_text_and_no_sign_of_an_end(self, api, streamed):
        body, content_type = chat(streamed, "It is 42 metres long", api=api)
        reply = read(altered("truncate", body, content_type, clean=True), content_type, api)
        assert reply.text.startswith("It") and len(reply.text) < 15
        assert (reply.error or "").startswith("the stream ended") == streamed


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("kind", "field", "thought"),
    [
        ("responses", "output", {"type": "reasoning", "id": "rs", "encrypted_content": "sealed"}),
        ("anthropic", "content", {"type": "thinking", "thinking": "Say 42", "signature": "sig"}),
    ],
)
def test_an_edit_leaves_sealed_reasoning_alone(kind, field, thought, streamed):
    api = APIS[kind]
    whole = json.loads(chat(False, "42", api=api)[0])
    whole[field].insert(0, thought)
    body, content_type = json.dumps(whole).encode(), JSON
    if streamed:
        events = sse.events_in(*chat(True, "42", api=api))
        body, content_type = api.server.reword_stream(events, read(body, JSON, api), None), SSE
    reply = read(altered("corrupt", body, content_type), content_type, api)
    assert (reply.text, reply.message[field][0]) == ("41", thought)


@seeded
@given(st.text(max_size=20), st.sampled_from([b"\n", b"\r\n"]))
def test_a_clean_truncation_ends_a_stream_between_events_with_no_sign_of_an_end(text, newline):
    body = chat(True, text)[0].replace(b"\n", newline)
    part = altered("truncate", body, SSE, clean=True)
    assert body.startswith(part) and part.endswith(newline * 2)
    assert "neither a finish reason nor [DONE]" in read(part, SSE).error


def test_a_clean_truncation_cuts_the_text_of_a_whole_completion():
    choice = json.loads(altered("truncate", *chat(False, "abcdef"), clean=True))["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("abc", "length")


def test_an_agents_stream_keeps_its_framing():
    body = b'event: say\ndata: {"n":"7"}\n\n: ping\n\ndata: [DONE]\n\n'
    assert altered("corrupt", body, SSE) == body.replace(b"7", b"6")
