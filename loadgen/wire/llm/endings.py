"""Decides whether a model's reply is an answer, from why it ended and what it holds.

Only the good endings are listed. Servers keep inventing bad ones.
"""

from collections.abc import Mapping
from enum import Enum, auto

from loadgen.failures import Failure, FailureKind
from loadgen.wire.core.reply import Reply

_MAX_REASON_CHARS = 100


class Ending(Enum):
    STOP = auto()  # the model has had its say, and any tool calls are to be run
    ANSWER = auto()  # the same, but no tool is to be run
    TOOLS = auto()  # it waits for the results of its tool calls
    LIMIT = auto()  # it has written as many tokens as the request allows
    PAUSE = auto()  # it goes on when its reply is sent back


# Compatible servers often pass on the word of the engine behind them. OpenAI itself says "stop"
# after a forced tool call, and Gemini after any.
CHAT = {
    **dict.fromkeys(["", "stop", "stop_sequence", "end_turn", "complete"], Ending.STOP),
    **dict.fromkeys(["completed", "eos", "eos_token"], Ending.STOP),
    **dict.fromkeys(["tool_calls", "tool_call", "tool_use", "function_call"], Ending.TOOLS),
    **dict.fromkeys(["length", "max_tokens"], Ending.LIMIT),
}
RESPONSES = {"": Ending.STOP, "max_output_tokens": Ending.LIMIT, "max_tokens": Ending.LIMIT}
MESSAGES = {
    **dict.fromkeys(["", "end_turn", "stop_sequence"], Ending.ANSWER),
    "tool_use": Ending.TOOLS,
    "max_tokens": Ending.LIMIT,
    **dict.fromkeys(["pause_turn", "compaction"], Ending.PAUSE),
}


def judge_ending(
    reply: Reply,
    endings: Mapping[str, Ending],
    reason: str,
    explanation: str | None = None,
    other_output: bool = False,
) -> Failure | None:
    """Return why a reply is no answer, or None. `reason` is empty if the server gave none.

    `other_output` says that it holds something which loadgen does not read, such as an image.
    """
    ending = endings.get(reason.lower())
    ended = f'ended with "{reason[:_MAX_REASON_CHARS]}"' if reason else "gave no stop reason"
    if ending is None:
        return _no_answer(f"the reply {ended}", explanation or reply.text or None)
    if ending is Ending.PAUSE:
        return None
    if reply.tool_calls:
        if ending in (Ending.STOP, Ending.TOOLS):
            return None
        names = ", ".join(call.name for call in reply.tool_calls)
        return _no_answer(f"the reply {ended}, so its tool calls were not run", names)
    if ending is Ending.LIMIT:
        mend = "raise the limit, which reasoning counts toward"
        return None if reply.text else _no_answer("the token limit came before any answer", mend)
    if other_output:
        return None
    if ending is Ending.TOOLS:
        return _no_answer(f"the reply {ended}, and has no tool call", reply.text or None)
    if not reply.text or reply.text.isspace():
        return _no_answer("the reply is empty", "it has no answer and no tool call")
    return None


def _no_answer(summary: str, detail: str | None) -> Failure:
    return Failure(FailureKind.NO_ANSWER, summary, detail)
