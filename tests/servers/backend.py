"""The scripted OpenAI-compatible model and the tools behind each server, with their ledgers.

"Look up X"    remarks "Let me see.", calls lookup(order=X), and says "Result: X is shipped"
"Cancel X"     the same with cancel, a write: "Result: X is cancelled"
"Refund X"     the same with refund, which needs approval except on Agno: "Result: X is refunded",
               or "Result: it was not done"
"Recall"       says "Earlier: " and the user's earlier messages
anything else  says "You said: " and the message

A word in the message spoils the last model call of the turn: `[fail]` answers HTTP 500, `[cut]`
drops the connection after two tokens, and `[slow]` stops after two until `release()`.
A tool waits likewise for an order that starts with `slow`. One word is one token.
"""

import asyncio
import json
import re
import uuid
from dataclasses import dataclass

from aiohttp import web

_ASKS = re.compile(r"(look up|cancel|refund) (\w+)", re.IGNORECASE)
_STATES = {"lookup": "shipped", "cancel": "cancelled", "refund": "refunded"}


@dataclass
class ModelCall:
    said: str  # the user's last message
    input_tokens: int
    output_tokens: int
    state: str = "open"  # then done, failed, cut, or left if its caller hung up


@dataclass
class ToolRun:
    tool: str
    order: str
    session: str  # as the server knows it


class Backend:
    def __init__(self):
        self.reset()

    def reset(self):
        """Empty the ledgers, and make `[slow]` wait again."""
        self.model_calls, self.tool_runs = [], []
        self._released = False

    def release(self):
        self._released = True

    @property
    def input_tokens(self):
        return sum(call.input_tokens for call in self.model_calls if call.state == "done")

    @property
    def output_tokens(self):
        return sum(call.output_tokens for call in self.model_calls if call.state == "done")

    @property
    def sessions(self):
        """The sessions in which a tool ran."""
        return {run.session for run in self.tool_runs}

    async def handle(self, request):
        body = await request.json()
        if request.path.startswith("/tools/"):
            return await self._run_tool(request, ToolRun(request.path[len("/tools/") :], **body))
        text, tool_call, said = _script(body)
        words = re.findall(r"\s*\S+", text)
        read = sum(len(_text(message).split()) for message in body["messages"])
        call = ModelCall(said, read, len(words) + (5 if tool_call else 0))
        self.model_calls.append(call)
        spoilt = "" if tool_call else said
        if "[fail]" in spoilt:
            call.state = "failed"
            return web.json_response({"error": {"message": "the model is down"}}, status=500)
        try:
            reply = self._stream if body.get("stream") else self._whole
            return await reply(request, call, words, tool_call, spoilt)
        except ConnectionError:
            call.state = "cut" if "[cut]" in spoilt else "left"
            if request.transport:
                request.transport.close()
            return web.Response()

    async def _run_tool(self, request, run):
        self.tool_runs.append(run)
        while run.order.startswith("slow") and request.transport and not self._released:
            await asyncio.sleep(0.02)
        return web.Response(text=f"{run.order} is {_STATES[run.tool]}")

    async def _spoil(self, request, spoilt):
        while "[slow]" in spoilt and request.transport and not self._released:
            await asyncio.sleep(0.02)
        if "[cut]" in spoilt or not request.transport:
            raise ConnectionError

    async def _whole(self, request, call, words, tool_call, spoilt):
        await self._spoil(request, spoilt)
        message = {"role": "assistant", "content": "".join(words)}
        if tool_call:
            message["tool_calls"] = [tool_call]
        choice = {"index": 0, "message": message, "finish_reason": _finish(tool_call)}
        call.state = "done"
        return web.json_response(_head("chat.completion") | _usage(call) | {"choices": [choice]})

    async def _stream(self, request, call, words, tool_call, spoilt):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        head = _head("chat.completion.chunk")

        async def send(fields):
            await response.write(f"data: {json.dumps(head | fields)}\n\n".encode())

        async def send_delta(delta, finish=None):
            await send({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        await send_delta({"role": "assistant", "content": ""})
        for number, word in enumerate(words):
            if number == 2:
                await self._spoil(request, spoilt)
            await send_delta({"content": word})
        if tool_call:
            await send_delta({"tool_calls": [tool_call | {"index": 0}]})
        await send_delta({}, _finish(tool_call))
        call.state = "done"
        await send({"choices": []} | _usage(call))
        await response.write(b"data: [DONE]\n\n")
        return response


def _script(body):
    """The model's text, its tool call if any, and the message that it answers."""
    messages = body["messages"]
    *earlier, said = [_text(message) for message in messages if message["role"] == "user"]
    if messages[-1]["role"] == "tool":
        result = _text(messages[-1])
        found = re.search(rf"\w+ is ({'|'.join(_STATES.values())})", result)
        return f"Result: {found[0] if found else 'it was not done'}", None, said
    if (asked := _ASKS.search(said)) and body.get("tools"):
        name = asked[1].lower().replace(" ", "")
        function = {"name": name, "arguments": json.dumps({"order": asked[2]})}
        call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        return "Let me see.", call, said
    if said.startswith("Recall"):
        return f"Earlier: {' | '.join(earlier)}", None, said
    return f"You said: {said}", None, said


def _text(message):
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def _head(kind):
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": 1, "model": "scripted"}


def _finish(tool_call):
    return "tool_calls" if tool_call else "stop"


def _usage(call):
    read, written = call.input_tokens, call.output_tokens
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {"usage": counts}
