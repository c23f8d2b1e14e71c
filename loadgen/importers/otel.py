"""A profile from OpenTelemetry GenAI traces: task mix, depth, arrivals, and stubs of the tools."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import median
from typing import Any

from loadgen.importers.draft import SANDBOX, Draft, NotImportable, plain, tool_name
from loadgen.importers.genai import TracedTurn, tool_of, traced_turn_of
from loadgen.importers.spans import Span

_MAX_TASKS = 30
_FEWEST_ARRIVALS = 10  # fewer conversations than this say nothing of a rate
_Conversation = list[TracedTurn]


def from_spans(draft: Draft, spans: Iterable[Span]) -> None:
    traces: defaultdict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        traces[span.trace][span.id] = span  # exports that overlap repeat spans
    turns = [traced_turn_of(list(trace.values())) for trace in traces.values()]
    draft.found += _describe(turns, sum(map(len, traces.values())))
    turns = [each for each in turns if each.model_calls or each.tool_calls]
    if not turns:
        raise NotImportable(
            f"no span has GenAI attributes; instrument the model calls. {draft.found[0]}"
        )
    by_id: defaultdict[str, _Conversation] = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: turn.start_ns):
        by_id[turn.conversation].append(turn)
    conversations = list(by_id.values())
    longest_s = (
        max(sum(turn.end_ns - turn.start_ns for turn in each) for each in conversations) / 1e9
    )
    draft.profile = {
        "deadline": f"{max(30, math.ceil(3 * longest_s))}s",
        "target": _target(turns),
        "tasks": _tasks(draft, conversations),
        "stages": [_stage(draft, conversations)],
    }


def _describe(turns: list[TracedTurn], spans: int) -> list[str]:
    start_ns = min((each.start_ns for each in turns), default=0)
    span_ms = (max((each.end_ns for each in turns), default=0) - start_ns) / 1e6
    models, tools = (
        sum(len(getattr(turn, kind)) for turn in turns) for kind in ("model_calls", "tool_calls")
    )
    read, written = (
        sum(getattr(turn, kind) for turn in turns) for kind in ("input_tokens", "output_tokens")
    )
    return [
        f"Found {len(turns):,} trace(s) with {spans:,} span(s), over {span_ms:,.1f} ms.",
        f"They hold {models:,} model call(s) and {tools:,} tool call(s), "
        f"with {read:,} input and {written:,} output tokens.",
    ]


def _target(turns: list[TracedTurn]) -> dict[str, Any]:
    calls = [span for turn in turns for span in turn.model_calls]
    models = Counter(name for span in calls if (name := span.first("gen_ai.request.model")))
    target: dict[str, Any] = dict(SANDBOX)
    if models:
        target["model"] = plain(str(models.most_common(1)[0][0]))
    if any(turn.system for turn in turns):
        target["system"] = "{{ system }}"
    tools: defaultdict[str, list[Span]] = defaultdict(list)
    for turn in turns:
        for span in turn.tool_calls:
            tools[tool_name(tool_of(span) or "")].append(span)
    if tools:
        target["tools"] = {name: _tool(name, spans) for name, spans in tools.items()}
    return target


def _tool(name: str, spans: list[Span]) -> dict[str, Any]:
    times_ms = sorted(max(span.duration_s * 1000, 0.1) for span in spans)
    middle, high = (f"{times_ms[math.ceil(share * len(spans)) - 1]:.1f}ms" for share in (0.5, 0.95))
    stub: dict[str, Any] = {
        "latency": middle if middle == high else {"median": middle, "p95": high}
    }
    if failed := sum(span.failed for span in spans):
        stub["error_rate"] = round(failed / len(spans), 4)
    description = next((text for s in spans if (text := s.first("gen_ai.tool.description"))), None)
    return {"description": plain(str(description or _in_words(name))), "stub": stub}


def _in_words(name: str) -> str:
    return re.sub(r"[_-]+", " ", name)


def _tools_of(turns: Iterable[TracedTurn]) -> tuple[str, ...]:
    return tuple(sorted({tool_name(tool_of(s) or "") for turn in turns for s in turn.tool_calls}))


def _tasks(draft: Draft, conversations: list[_Conversation]) -> list[dict[str, Any]]:
    """A task for each agent, depth and set of tools, weighted by how often it was seen."""
    kinds: defaultdict[tuple[str, int, tuple[str, ...]], list[_Conversation]] = defaultdict(list)
    for each in conversations:
        kinds[each[0].agent, len(each), _tools_of(each)].append(each)
    commonest = sorted(kinds.items(), key=lambda kind: -len(kind[1]))
    if rare := sum(len(alike) for _, alike in commonest[_MAX_TASKS:]):
        draft.found.append(f"{rare:,} conversation(s) of rare kinds were left out.")
    if not all(turn.said for each in conversations for turn in each):
        draft.found.append("Some prompts were not recorded, so words that name the tools stand in.")
    tasks = []
    for number, ((agent, depth, tools), alike) in enumerate(commonest[:_MAX_TASKS], 1):
        task = {
            "name": f"{plain(agent)} {number}",
            "weight": len(alike),
            "data": draft.add_rows(f"task-{number}", [_row(each) for each in alike]),
            "turns": [_turn(alike, place) for place in range(depth)],
        }
        if tools:
            task["expect_calls"] = [{"tool": tool} for tool in tools]
        tasks.append(task)
    return tasks


def _row(conversation: _Conversation) -> dict[str, str]:
    row = {"system": conversation[0].system}
    for number, turn in enumerate(conversation, 1):
        wanted = " and ".join(map(_in_words, _tools_of([turn]))) or "answer briefly"
        row[f"turn_{number}"] = turn.said or f"Please {wanted}."
    return row


def _turn(alike: list[_Conversation], place: int) -> dict[str, str]:
    turn = {"say": f"{{{{ turn_{place + 1} }}}}"}
    if place:
        gap_s = median(each[place].start_ns - each[place - 1].end_ns for each in alike) / 1e9
        if gap_s >= 0.01:
            turn["think"] = f"{gap_s:.2f}s"
    return turn


def _stage(draft: Draft, conversations: list[_Conversation]) -> dict[str, Any]:
    starts_ns = [each[0].start_ns for each in conversations]
    if len(starts_ns) < _FEWEST_ARRIVALS or all(a == b for a, b in pairwise(starts_ns)):
        draft.found.append("There are too few conversations to show a rate; set your own.")
        return {"name": "steady", "rate": 1, "duration": "30s"}
    rows = [{"timestamp": round((start_ns - starts_ns[0]) / 1e9, 6)} for start_ns in starts_ns]
    trace = {"trace": draft.add_rows("arrivals", rows), "unit": "s", "speed": 1}
    return {"name": "replay", "arrivals": trace}
