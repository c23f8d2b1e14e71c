"""A profile from GenAI or OpenInference traces: task mix, depth, arrivals and tool stubs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from statistics import median
from typing import Any

from loadgen.importers.draft import SANDBOX, Draft, NotImportable, plain, tool_names
from loadgen.importers.genai import TracedTurn, tool_of, traced_turn_of, without_echoes
from loadgen.importers.openinference import as_genai
from loadgen.importers.spans import Span
from loadgen.profile.files.times import DAY_S, stray_in

_MAX_TASKS = 30
_FEWEST_ARRIVALS = 10  # fewer conversations than this say nothing of a rate
_LONGEST_TRACE_DAYS = 30
_Conversation = list[TracedTurn]


def from_spans(draft: Draft, spans: Iterable[Span]) -> None:
    # Exports that overlap repeat spans.
    distinct = list({(span.trace, span.id): as_genai(span) for span in spans}.values())
    kept = without_echoes(distinct)
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    for span in kept:
        traces[span.trace].append(span)
    for trace in traces.values():
        _refuse_stray_time(trace)
    turns = list(map(traced_turn_of, traces.values()))
    draft.found += _describe(turns, len(kept))
    if echoes := len(distinct) - len(kept):
        draft.found.append(f"{echoes:,} model call(s) were recorded twice, and count once.")
    turns = [each for each in turns if each.model_calls or each.tool_calls]
    if not turns:
        raise NotImportable(
            "no span has GenAI or OpenInference attributes of a model call or a tool call; "
            f"export those spans too, or instrument the calls. {draft.found[0]}"
        )
    by_id: defaultdict[str, _Conversation] = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: turn.start_ns):
        by_id[turn.conversation].append(turn)
    conversations = list(by_id.values())
    longest_s = (
        max(sum(turn.end_ns - turn.start_ns for turn in each) for each in conversations) / 1e9
    )
    names = tool_names(_tools_of(turns))
    draft.profile = {
        "deadline": f"{max(30, math.ceil(3 * longest_s))}s",
        "target": _target(turns, names),
        "tasks": _tasks(draft, conversations, names),
        "stages": [_stage(draft, conversations)],
    }


def _refuse_stray_time(trace: list[Span]) -> None:
    times = sorted((ns, span.id) for span in trace for ns in (span.start_ns, span.end_ns))
    if times[-1][0] - times[0][0] > _LONGEST_TRACE_DAYS * DAY_S * 10**9:
        middle_ns = times[len(times) // 2][0]
        _, stray = max(times[0], times[-1], key=lambda time: abs(time[0] - middle_ns))
        raise NotImportable(
            f'span "{stray}" makes its trace last over {_LONGEST_TRACE_DAYS} days, so its start or '
            f'end is wrong or was never set; remove trace "{trace[0].trace}"'
        )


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


def _target(turns: list[TracedTurn], names: dict[str, str]) -> dict[str, Any]:
    calls = [span for turn in turns for span in turn.model_calls]
    models = Counter(str(name) for span in calls if (name := span.first("gen_ai.request.model")))
    target: dict[str, Any] = dict(SANDBOX)
    if models:
        target["model"] = plain(models.most_common(1)[0][0])
    if any(turn.system for turn in turns):
        target["system"] = "{{ system }}"
    tools: defaultdict[str, list[Span]] = defaultdict(list)
    for turn in turns:
        for span in turn.tool_calls:
            tools[tool_of(span) or ""].append(span)
    if tools:
        target["tools"] = {names[name]: _tool(name, spans) for name, spans in tools.items()}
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
    return re.sub(r"[_.-]+", " ", name)


def _tools_of(turns: Iterable[TracedTurn]) -> tuple[str, ...]:
    return tuple(sorted({tool_of(s) or "" for turn in turns for s in turn.tool_calls}))


def _tasks(
    draft: Draft, conversations: list[_Conversation], names: dict[str, str]
) -> list[dict[str, Any]]:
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
            task["expect_calls"] = [{"tool": names[tool]} for tool in tools]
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
    steady = {"name": "steady", "rate": 1, "duration": "30s"}
    if len(starts_ns) < _FEWEST_ARRIVALS or starts_ns[-1] - starts_ns[0] < 10**6:
        draft.found.append("There are too few conversations to show a rate; set your own.")
        return steady
    if stray := stray_in([Decimal(start_ns) / 10**9 for start_ns in starts_ns]):
        days = abs(stray[0] - stray[1]) / DAY_S
        draft.warnings.append(
            f"A conversation starts {days:,.0f} days from the rest, so their pace is not replayed. "
            "Set your own rate, or import a shorter period."
        )
        return steady
    rows = [{"timestamp": round((start_ns - starts_ns[0]) / 1e9, 6)} for start_ns in starts_ns]
    trace = {"trace": draft.add_rows("arrivals", rows), "unit": "s", "speed": 1}
    return {"name": "replay", "arrivals": trace}
