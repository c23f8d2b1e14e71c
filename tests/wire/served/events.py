"""Events as the LangGraph, ADK and AI SDK servers send them, and one good run of each."""

import json

from loadgen.wire.served.adk import AdkReader
from loadgen.wire.served.ai_sdk import AiSdkReader
from loadgen.wire.served.langgraph import LangGraphReader

ARGS = {"order": "A1"}
DONE = "[DONE]"


def framed(events):
    """A pair is an event's name and its data."""
    lines = []
    for event in events:
        if isinstance(event, tuple):
            lines.append(f"event: {event[0]}\r\ndata: {json.dumps(event[1])}\r\n\r\n")
        else:
            lines.append(f"data: {event if event == DONE else json.dumps(event)}\n\n")
    return "".join(lines).encode()


def used(output):
    return {"usage_metadata": {"input_tokens": 10, "output_tokens": output}}


def ai(identity, content="", *tools, **more):
    """Each tool's call has its name as its id."""
    calls = [{"id": tool, "name": tool, "args": ARGS} for tool in tools]
    return {"type": "ai", "id": identity, "content": content, "tool_calls": calls} | more


def tool_message(tool, content="ok", **more):
    return {"type": "tool", "id": f"{tool}-result", "tool_call_id": tool, "content": content} | more


def chunk(identity, content="", **more):
    return "messages", [{"type": "AIMessageChunk", "id": identity, "content": content} | more, {}]


def update(*messages, name="updates"):
    return name, {"node": {"messages": list(messages)}}


def interrupt(value, identity="i"):
    return "updates", {"__interrupt__": [{"id": identity, "value": value}]}


def checkpoint(*messages, following=(), **state):
    return "checkpoints", {"values": {"messages": list(messages)} | state, "next": list(following)}


METADATA = "metadata", {"run_id": "r", "attempt": 1}
HUMAN = {"type": "human", "id": "u", "content": "Hello"}


def adk(*parts, author="shop", output=None, **more):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    if output:
        more["usageMetadata"] = {"promptTokenCount": 10, "candidatesTokenCount": output}
    return {"author": author, "content": {"parts": parts}} | more


def function_call(tool, args=ARGS):
    return {"functionCall": {"id": tool, "name": tool, "args": args}}


def function_response(tool, **response):
    return {"functionResponse": {"id": tool, "name": tool, "response": response}}


def ui(kind, **fields):
    return {"type": kind} | fields


def ui_text(*pieces, kind="text"):
    deltas = [ui(f"{kind}-delta", id="t", delta=piece) for piece in pieces]
    return [ui(f"{kind}-start", id="t"), *deltas, ui(f"{kind}-end", id="t")]


def ui_call(tool):
    return ui("tool-input-available", toolCallId=tool, toolName=tool, input=ARGS)


def ui_result(tool, **more):
    return ui("tool-output-available", toolCallId=tool, output="ok", **more)


def step(*events):
    return [ui("start-step"), *events, ui("finish-step")]


def ui_reader(resumed=()):
    return AiSdkReader({"id": "m", "role": "assistant", "parts": []}, resumed)


READERS = {"langgraph": LangGraphReader, "adk": AdkReader, "ai-sdk": ui_reader}

# Each remarks "Hm", calls cancel and answers "Donè.", in two model calls of 3 and 4 tokens.
_CALLING, _ANSWER = ai("a", "Hm", "cancel", **used(3)), ai("b", "Donè.", **used(4))
RUNS = {
    "langgraph": [
        METADATA,
        checkpoint(HUMAN, following=["agent"]),
        chunk("a", "Hm"),
        chunk("a", **used(3)),
        update(_CALLING),
        update(tool_message("cancel")),
        checkpoint(HUMAN, _CALLING, tool_message("cancel"), following=["agent"]),
        chunk("b", "Donè"),
        chunk("b", "."),
        chunk("b", **used(4)),
        update(_ANSWER),
        checkpoint(HUMAN, _CALLING, tool_message("cancel"), _ANSWER),
    ],
    "adk": [
        {"author": "shop", "actions": {"stateDelta": {"n": 1}}},
        adk("Hm", partial=True),
        adk("Hm", function_call("cancel"), output=3),
        adk(function_response("cancel", result="ok")),
        adk("Donè", partial=True, output=1),
        adk(".", partial=True),
        adk("Donè.", output=4),
    ],
    "ai-sdk": [
        ui("start"),
        *step(*ui_text("Hm"), ui_call("cancel"), ui_result("cancel")),
        *step(*ui_text("Donè", ".")),
        ui("finish", messageMetadata={"usage": {"inputTokens": 20, "outputTokens": 7}}),
    ],
}
