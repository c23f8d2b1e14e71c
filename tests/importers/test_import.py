import json
from pathlib import Path

import pytest
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.importers.detect import draft_from
from loadgen.profile.load import load_file
from tests.harness import finish, lines_of, loadgen, start

HOSTILE = "{{ 7 * 7 }} ${HOME}"


def imported(tmp_path, source):
    if not hasattr(source, "read_text"):
        (path := tmp_path / "source.json").write_text(source)
        source = path
    draft = draft_from(source, tmp_path / "p.yaml", None)
    draft.write()
    return " ".join(draft.found), load_file(tmp_path / "p.yaml").profile


def test_the_tempo_export_gives_its_known_figures(public_data, tmp_path):
    found, profile = imported(tmp_path, public_data / "otel_genai_tempo_export.json")
    assert "1 trace(s) with 86 span(s), over 4,661.3 ms" in found
    assert "2 model call(s) and 1 tool call(s), with 4,648 input and 129 output tokens" in found
    assert profile.target.tools["helm_list_releases"].stub.latency == pytest.approx(0.0756)
    assert lines_of(tmp_path / "p.task-1.jsonl")[0]["turn_1"] == "list all helm releases\n"


def test_a_trace_without_genai_spans_is_described_and_refused(public_data, tmp_path):
    with pytest.raises(BadInput, match=r"no span has GenAI.* 1 span\(s\), over 1,000.0 ms"):
        imported(tmp_path, public_data / "otlp_spec_example_trace.json")


def conversations():
    """Twenty, 2 s apart. Every fourth has a second turn 5 s later; a fifth of lookups fail."""
    for number in range(20):
        for turn in range(2 if number % 4 == 0 else 1):
            trace, at_ms = (
                f"{number:030x}{turn:02x}",
                1_700_000_000_000 + number * 2000 + turn * 6000,
            )
            common = {"gen_ai.conversation.id": f"c{number}", "gen_ai.usage.prompt_tokens": 10}
            said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": HOSTILE}]}])
            yield (
                trace,
                "a",
                None,
                at_ms,
                1000,
                False,
                common | {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": HOSTILE},
            )
            yield (
                trace,
                "b",
                "a",
                at_ms,
                500,
                False,
                common | {"gen_ai.operation.name": "chat", "gen_ai.input.messages": said},
            )
            if turn == 0:
                tool = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": "orders.lookup",
                }
                yield trace, "c", "a", at_ms + 500, 10 * (number + 1), number % 5 == 0, tool


def otlp():
    def line(trace, span, parent, at_ms, ms, failed, attributes):
        typed = [
            {"key": k, "value": {"intValue" if isinstance(v, int) else "stringValue": str(v)}}
            for k, v in attributes.items()
        ]
        span = {"traceId": trace, "spanId": span, "parentSpanId": parent or "", "attributes": typed}
        span |= {
            "startTimeUnixNano": str(at_ms * 10**6),
            "endTimeUnixNano": str((at_ms + ms) * 10**6),
        }
        return json.dumps(
            {
                "resourceSpans": [
                    {"scopeSpans": [{"spans": [span | {"status": {"code": 2 * failed}}]}]}
                ]
            }
        )

    return "\n".join(line(*span) for span in reversed(list(conversations())))


def jaeger():
    spans = [
        {
            "traceID": trace, "spanID": span, "startTime": at_ms * 1000, "duration": ms * 1000,
            "references": [{"refType": "CHILD_OF", "spanID": parent}] if parent else [],
            "tags": [{"key": k, "value": v} for k, v in (attributes | {"error": failed}).items()],
        }
        for trace, span, parent, at_ms, ms, failed, attributes in conversations()
    ]  # fmt: skip
    return json.dumps({"data": [{"spans": spans}]})


@pytest.mark.parametrize("export", [otlp, jaeger])
def test_traces_give_the_mix_depth_arrivals_and_stubs_that_made_them(tmp_path, export):
    found, profile = imported(tmp_path, export())
    assert "25 model call(s) and 20 tool call(s), with 250 input" in found
    assert [(task.weight, task.depth) for task in profile.tasks] == [(15, 1), (5, 2)]
    assert profile.tasks[1].turns[1].think == 5
    stub = profile.target.tools["orders_lookup"].stub
    assert (stub.latency.median, stub.latency.p95, stub.error_rate) == (0.1, 0.19, 0.2)
    assert [row["timestamp"] for row in lines_of(tmp_path / "p.arrivals.jsonl")] == list(
        range(0, 40, 2)
    )
    assert lines_of(tmp_path / "p.task-1.jsonl")[0]["turn_1"] == HOSTILE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "holds no JSON objects"),
        ('{"a": 1}', "is none of"),
        ('{"batches": [{"scopeSpans": [{"spans": [{}]}]}]}', "lacks the field 'traceId'"),
        ('[{"conversations": 3}]', "has a wrong type"),
        ('{"id": 1, "question": [], "function": []}', "--answers"),
        ('{"spans": [{"startTime": Infinity}]}', "has a wrong type"),
        pytest.param(
            json.dumps({"conversations": [{"from": "human", "value": "hi"}] * 10_001}),
            "a profile that cannot run",
            id="too deep",
        ),
    ],
)
def test_what_cannot_be_imported_is_refused_and_writes_nothing(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        imported(tmp_path, text)
    assert [path.name for path in tmp_path.iterdir()] == ["source.json"]


def test_a_folder_is_no_name_for_the_profile(tmp_path):
    (tmp_path / "source.json").write_text(otlp())
    with pytest.raises(BadInput, match="is a folder"):
        draft_from(tmp_path / "source.json", Path(), None)


def run_imported(tmp_path, source, url, *swaps):
    assert loadgen("import", source, "--out", tmp_path / "p.yaml").code == 0
    assert "never overwritten" in loadgen("import", source, "--out", tmp_path / "p.yaml").output
    text = (tmp_path / "p.yaml").read_text() + "generator: {max_lag: 5s}\n"
    for old, new in (("http://127.0.0.1:8001", url), *swaps):
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "p.yaml").write_text(text)
    return finish(start("run", tmp_path / "p.yaml", "--out", tmp_path / "out"), tmp_path / "out")


def completion(message):
    return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


@pytest.mark.slow
def test_sharegpt_conversations_are_said_as_they_were(serve, tmp_path):
    heard = set()

    async def model(request):
        messages = (await request.json())["messages"]
        heard.add(tuple(m["content"].partition(" ")[2] for m in messages if m["role"] == "user"))
        return completion({"role": "assistant", "content": "ok"})

    said = [["one"], [HOSTILE, "two", "three"], []]
    chats = [
        [{"from": who, "value": text} for text in each for who in ("human", "gpt")] for each in said
    ]
    (tmp_path / "chats.json").write_text(json.dumps([{"conversations": chat} for chat in chats]))
    ran = run_imported(
        tmp_path, tmp_path / "chats.json", serve(model), ("duration: 1m", "tasks: 20")
    )
    assert (ran.code, heard) == (
        0,
        {("one",), (HOSTILE,), (HOSTILE, "two"), (HOSTILE, "two", "three")},
    )


def chosen(allowed):
    """The first allowed value of each argument, as a model that knows the answers would give."""
    if isinstance(allowed, dict):
        return {name: chosen(values[0]) for name, values in allowed.items() if values[0] != ""}
    return [chosen(each) for each in allowed] if isinstance(allowed, list) else allowed


@pytest.mark.slow
def test_bfcl_is_scored_unloaded_and_under_load(public_data, serve, tmp_path):
    source = public_data / "bfcl_v4_parallel.json"
    pairs = zip(
        lines_of(source), lines_of(public_data / "bfcl_v4_parallel_answers.json"), strict=True
    )
    truths = {
        task["question"][0][0]["content"]: (n, answer["ground_truth"])
        for n, (task, answer) in enumerate(pairs)
    }

    async def model(request):
        """Right but for every tenth task, where it forgets a call."""
        body = await request.json()
        number, truth = truths[body["messages"][0]["content"]]
        [tool] = [each["function"] for each in body["tools"]]
        assert ("." not in tool["name"], tool["parameters"]["type"]) == (True, "object")
        calls = [
            {
                "id": str(n),
                "function": {"name": tool["name"], "arguments": json.dumps(chosen(args))},
            }
            for n, call in enumerate(reversed(truth[number % 10 == 0 :]))
            for args in call.values()
        ]
        return completion({"role": "assistant", "tool_calls": calls})

    ran = run_imported(tmp_path, source, serve(model), ("rate: 20", "rate: 150"))
    assert "200 task(s) with 540 expected call(s)" in (tmp_path / "p.yaml").read_text()
    assert [(rung["rung"], rung["rate"]) for rung in ran.summary["ladder"]] == [
        ("baseline", 0.9),
        ("load", 0.9),
    ]
