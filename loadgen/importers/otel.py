"""A profile from OpenTelemetry GenAI traces: task mix, depth, arrivals, and stubs of the tools."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import median
from typing import Any

from loadgen.importers.draft import SANDBOX, Draft, Unusable, plain, tool_name
from loadgen.importers.genai import TracedTurn, exchange_of, tool_of
from loadgen.importers.spans import Span

_MAX_TASKS = 30
_FEWEST_ARRIVALS = 10  # fewer conversations than this say nothing of a rate
_Conversation = list[TracedTurn]


def from_spans(draft: Draft, spans: Iterable[Span]) -> None:
    traces: defaultdict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        traces[span.trace][span.id] = span  # exports that overlap repeat spans
    exchanges = [exchange_of(list(trace.values())) for trace in traces.values()]
    draft.found += _describe(exchanges, sum(map(len, traces.values())))
    exchanges = [each for each in exchanges if each.model_calls or each.tool_calls]
    if not exchanges:
        raise Unusable(
            f"no span has GenAI attributes; instrument the model calls. {draft.found[0]}"
        )
    by_id: defaultdict[str, _Conversation] = defaultdict(list)
    for exchange in sorted(exchanges, key=lambda exchange: exchange.start_ns):
        by_id[exchange.conversation].append(exchange)
    conversations = list(by_id.values())
    longest_s = max(sum(e.end_ns - e.start_ns for e in each) for each in conversations) / 1e9
    draft.profile = {
        "deadline": f"{max(30, math.ceil(3 * longest_s))}s",
        "target": _target(exchanges),
        "tasks": _tasks(draft, conversations),
        "stages": [_stage(draft, conversations)],
    }


def _describe(exchanges: list[TracedTurn], spans: int) -> list[str]:
    start_ns = min((each.start_ns for each in exchanges), default=0)
    span_ms = (max((each.end_ns for each in exchanges), default=0) - start_ns) / 1e6
    models, tools = (
        sum(len(getattr(e, kind)) for e in exchanges) for kind in ("model_calls", "tool_calls")
    )
    read, written = (
        sum(getattr(e, kind) for e in exchanges) for kind in ("input_tokens", "output_tokens")
    )
    return [
        f"Found {len(exchanges):,} trace(s) with {spans:,} span(s), over {span_ms:,.1f} ms.",
        f"They hold {models:,} model call(s) and {tools:,} tool call(s), "
        f"with {read:,} input and {written:,} output tokens.",
    ]


def _target(exchanges: list[TracedTurn]) -> dict[str, Any]:
    calls = [span for exchange in exchanges for span in exchange.model_calls]
    models = Counter(name for span in calls if (name := span.first("gen_ai.request.model")))
    target: dict[str, Any] = dict(SANDBOX)
    if models:
        target["model"] = plain(str(models.most_common(1)[0][0]))
    if any(exchange.system for exchange in exchanges):
        target["system"] = "{{ system }}"
    tools: defaultdict[str, list[Span]] = defaultdict(list)
    for exchange in exchanges:
        for span in exchange.tool_calls:
            tools[tool_name(tool_of(span) or "")].append(span)
    return target | (
        {"tools": {name: _tool(name, spans) for name, spans in tools.items()}} if tools else {}
    )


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


def _tools_of(exchanges: Iterable[TracedTurn]) -> tuple[str, ...]:
    return tuple(sorted({tool_name(tool_of(s) or "") for e in exchanges for s in e.tool_calls}))


def _tasks(draft: Draft, conversations: list[_Conversation]) -> list[dict[str, Any]]:
    """A task for each agent, depth and set of tools, weighted by how often it was seen."""
    kinds: defaultdict[tuple[str, int, tuple[str, ...]], list[_Conversation]] = defaultdict(list)
    for each in conversations:
        kinds[each[0].agent, len(each), _tools_of(each)].append(each)
    commonest = sorted(kinds.items(), key=lambda kind: -len(kind[1]))
    if rare := sum(len(alike) for _, alike in commonest[_MAX_TASKS:]):
        draft.found.append(f"{rare:,} conversation(s) of rare kinds were left out.")
    if not all(exchange.said for each in conversations for exchange in each):
        draft.found.append("Some prompts were not recorded, so words that name the tools stand in.")
    tasks = []
    for number, ((agent, depth, tools), alike) in enumerate(commonest[:_MAX_TASKS], 1):
        task = {
            "name": f"{plain(agent)} {number}",
            "weight": len(alike),
            "data": draft.add_rows(f"task-{number}", [_row(each) for each in alike]),
            "turns": [_turn(alike, place) for place in range(depth)],
        }
        tasks.append(task | ({"expect_calls": [{"tool": tool} for tool in tools]} if tools else {}))
    return tasks


def _row(conversation: _Conversation) -> dict[str, str]:
    row = {"system": conversation[0].system}
    for number, exchange in enumerate(conversation, 1):
        wanted = " and ".join(map(_in_words, _tools_of([exchange]))) or "answer briefly"
        row[f"turn_{number}"] = exchange.said or f"Please {wanted}."
    return row


def _turn(alike: list[_Conversation], place: int) -> dict[str, str]:
    turn = {"say": f"{{{{ turn_{place + 1} }}}}"}
    if place:
        gap_s = median(each[place].start_ns - each[place - 1].end_ns for each in alike) / 1e9
        turn |= {"think": f"{gap_s:.2f}s"} if gap_s >= 0.01 else {}
    return turn


def _stage(draft: Draft, conversations: list[_Conversation]) -> dict[str, Any]:
    starts_ns = [each[0].start_ns for each in conversations]
    if len(starts_ns) < _FEWEST_ARRIVALS or all(a == b for a, b in pairwise(starts_ns)):
        draft.found.append("There are too few conversations to show a rate; set your own.")
        return {"name": "steady", "rate": 1, "duration": "30s"}
    rows = [{"timestamp": round((start_ns - starts_ns[0]) / 1e9, 6)} for start_ns in starts_ns]
    trace = {"trace": draft.add_rows("arrivals", rows), "unit": "s", "speed": 1}
    return {"name": "replay", "arrivals": trace}
