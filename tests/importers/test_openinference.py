import gzip

import pytest

from loadgen.errors import BadInput
from tests.harness import lines_of
from tests.importers.exports import EXPORTS, SAID, START_MS, frame, model_call, otlp, sessions, span
from tests.importers.test_import import imported


@pytest.mark.parametrize(
    "export", [*EXPORTS, "gzip", pytest.param("Parquet", marks=pytest.mark.slow)]
)
def test_every_export_gives_the_traffic_that_made_it(tmp_path, export):
    source = tmp_path / "source"
    if export == "Parquet":
        pytest.importorskip("pyarrow")
        frame(sessions()).to_parquet(source)
    elif export == "gzip":
        source.write_bytes(gzip.compress(otlp(sessions()).encode()))
    else:
        source.write_text(EXPORTS[export](sessions()))
    found, profile = imported(tmp_path, source)
    assert "16 model call(s) and 12 tool call(s), with 256 input and 80 output" in found
    assert [(t.name, t.weight, t.depth) for t in profile.tasks] == [
        ("shop 1", 8, 1),
        ("shop 2", 4, 2),
    ]
    assert (profile.target.model, profile.tasks[1].turns[1].think) == ("m", 4)
    tool = profile.target.tools["orders_find"]
    assert (tool.description, tool.stub.latency, tool.stub.error_rate) == (SAID, 0.25, 0.25)
    assert lines_of(tmp_path / "p.task-1.jsonl")[0] == {"system": "Be brief.", "turn_1": SAID}
    assert [row["timestamp"] for row in lines_of(tmp_path / "p.arrivals.jsonl")] == [
        *range(0, 24, 2)
    ]


@pytest.mark.parametrize(
    ("root", "call", "said"),
    [
        ({"input.value": "Hello"}, {}, "Hello"),
        ({}, {"llm.prompts.0.prompt.text": "Once"}, "Once"),
        ({"input.value": "[1]", "input.mime_type": "application/json"}, {}, None),
        (
            {"input.value": "__REDACTED__"},
            {"llm.input_messages": [{"message.role": "user", "message.content": "__REDACTED__"}]},
            None,
        ),
    ],
)
def test_a_prompt_is_only_what_someone_said(tmp_path, root, call, said):
    spans = [span(1, 1, None, 0, 9, "CHAIN", root), span(1, 2, 1, 0, 5, "LLM", call)]
    imported(tmp_path, otlp(spans))
    assert lines_of(tmp_path / "p.task-1.jsonl")[0]["turn_1"] == (said or "Please answer briefly.")


@pytest.mark.parametrize(("name", "calls"), [("ChatCompletion", 1), ("ChatOpenAI", 2)])
def test_a_call_that_two_instrumentations_record_counts_once(tmp_path, name, calls):
    call = model_call({"session.id": "s"})
    spans = [
        span(1, 1, None, 0, 900, "CHAIN", {}),
        span(1, 2, 1, 10, 500, "LLM", call, name="ChatOpenAI"),
        span(2, 1, None, 20, 480, "LLM", call, name=name),
    ]
    found, profile = imported(tmp_path, otlp(spans))
    assert f"{calls} model call(s) and 0 tool call(s), with {16 * calls} input" in found
    assert profile.tasks[0].depth == calls


@pytest.mark.parametrize("convention", ["tool.name", "gen_ai.tool.name"])
def test_no_tool_is_invented_and_no_two_are_merged(tmp_path, convention):
    names = ["(merged tools)", "a.b", "a_b", "查询", "退款"]
    kind = "TOOL" if convention == "tool.name" else "UNKNOWN"
    spans = [span(1, n, None, n, n, kind, {convention: name}) for n, name in enumerate(names, 1)]
    found, profile = imported(tmp_path, otlp(spans))
    assert "4 tool call(s)" in found
    tools = profile.target.tools
    assert sorted(tool.stub.latency for tool in tools.values()) == [0.002, 0.003, 0.004, 0.005]
    assert tools["a_b"].stub.latency == 0.003
    assert {each.tool for each in profile.tasks[0].expect_calls} == tools.keys()


def test_a_span_with_no_start_is_refused(tmp_path):
    spans = list(sessions(2))
    spans[2]["start"] = 0
    with pytest.raises(BadInput, match=f'span "{spans[2]["id"]}" makes its trace last over'):
        imported(tmp_path, otlp(spans))


def test_a_trace_from_long_before_the_rest_does_not_set_the_pace(tmp_path):
    stray = span(99, 1, None, -START_MS, 5, "LLM", {})
    _, profile = imported(tmp_path, otlp([*sessions(), stray]))
    assert (profile.stages[0].replay, profile.stages[0].duration) == (None, 30)
