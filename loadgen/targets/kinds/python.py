"""An agent in the generator's own process: one call of a Python object a turn.

The call stands where a server would, so timeouts, retries, faults and records are the usual ones.
"""

import errno
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel

from loadgen.errors import CallError
from loadgen.failures import Failure, FailureKind
from loadgen.profile.load import Loaded, import_named
from loadgen.profile.models.targets.agents import PythonTarget
from loadgen.profile.models.targets.base import AGENT
from loadgen.targets.core.attempt import Call, deliver
from loadgen.targets.core.caller import Caller
from loadgen.targets.core.requests import Request, Response, address_of
from loadgen.targets.core.target import Target
from loadgen.targets.kinds.python_frameworks import Conversation, Kind, Misfit, Said, kind_of
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.reply import Reader, Reply

_RAISED = "text/x-python-exception"
_UNSEEN = "loadgen cannot see this function's calls; declare the tool in `dependencies`"
_URL = address_of("python:/")
_WHOLE_RUN = ("all_messages", "to_input_list")  # of pydantic-ai's result, and the Agents SDK's
_SECOND_LOOP = re.compile(r"running event loop|loop is (already )?running|Already running asyncio")


@dataclass(frozen=True)
class Raised:
    error: BaseException


# Does a job, async or not, within this many seconds. Gives what it returned, or `Raised`;
# raises CallError when the time is up.
Execute = Callable[[Callable[[], Any], bool, float], Any]


@dataclass(frozen=True)
class Imported:
    """The target, ready to be called. A worker keeps it among `Loaded.functions`."""

    kind: Kind
    execute: Execute

    def __call__(self, message: str, conversation: Conversation, timeout_s: float) -> Any:
        job = partial(self.kind.take_turn, message, conversation)
        return self.execute(job, self.kind.is_async, timeout_s)


def import_target(target: PythonTarget, loaded: Loaded) -> Kind:
    """Raises BadInput."""
    try:
        kind = kind_of(import_named(target.function, loaded.source))
    except (Exception, SystemExit) as error:
        cause = f"cannot load {target.function} ({_cause(error, target.function)})"
        raise loaded.document.error(("target", "function"), loaded.secrets.mask(cause)) from None
    if not kind.reveals_calls:
        _refuse_unseen_calls(loaded)
    return kind


def _cause(error: BaseException, reference: str) -> str:
    if isinstance(error, Misfit):
        return str(error)
    name = Path(reference.rpartition(":")[0]).name
    frames = traceback.extract_tb(error.__traceback__)
    places = [f", at {name}:{f.lineno}" for f in frames if Path(f.filename).name == name]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"


def _refuse_unseen_calls(loaded: Loaded) -> None:
    """A forbidden call that nobody can see would always pass."""
    dependencies = loaded.profile.dependencies.values()
    if loaded.profile.target.revealed_writes:
        raise loaded.document.error(("target", "writes"), _UNSEEN)
    if any(each.kind == "mcp" for each in dependencies):
        return
    for t, task in enumerate(loaded.profile.tasks):
        for c, call in enumerate(task.expect_calls):
            if not any(call.tool in each.tools for each in dependencies):
                raise loaded.document.error(("tasks", t, "expect_calls", c), _UNSEEN)


class _Reader(AgentReader):
    """Reads an answer, or what a fault has made of it, or an exception."""

    def __init__(self) -> None:
        super().__init__("answer", input_tokens="input", output_tokens="output")
        self._raised: bytes | None = None

    def start(self, status: int, content_type: str) -> None:
        self._raised = b"" if content_type == _RAISED else None
        super().start(status, content_type)

    def feed(self, data: bytes, at_s: float) -> None:
        if self._raised is None:
            super().feed(data, at_s)
        else:
            self._raised += data

    def finish(self) -> Reply:
        if self._raised is not None:
            name, message = msgspec.json.decode(self._raised)
            return Reply(failure=Failure(FailureKind.RAISED, name, message))
        return msgspec.structs.replace(super().finish(), data=None)


class PythonAgent(Target[PythonTarget]):
    def __init__(self, settings: PythonTarget, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._conversation = Conversation(caller.job.owner.id, self._reveal)
        self._state: Any = None  # of the last attempt

    def take_turn(self, message: str, values: Mapping[str, Any]) -> Reply:
        conversation = self._conversation
        content = f"{conversation.task_id} {len(conversation.history)} {message}"
        request = Request("POST", _URL, content=content.encode(errors="replace"))
        stub = partial(self._attempt, message)
        reply = self.caller.answer(Call(AGENT, request, _Reader, self.settings.function, stub=stub))
        conversation.state = self._state
        conversation.history += [
            {"role": "user", "content": message},
            {"role": "assistant", "content": reply.text},
        ]
        return reply

    def _reveal(
        self,
        tool: str,
        args: dict[str, Any],
        started_s: float,
        ended_s: float,
        failure: FailureKind | None,
        result: str | None,
    ) -> None:
        writes = tool in self.settings.writes
        if writes or failure is not FailureKind.TIMEOUT:  # a cancelled write may yet have run
            self.caller.reveal(tool, args, started_s, ended_s, failure, result, writes)

    def _attempt(
        self, message: str, request: Request, reader: Reader, timeout_s: float
    ) -> Response:
        imported = self.caller.shared.loaded.functions[self.settings.function]
        result = imported(message, self._conversation, timeout_s)
        if isinstance(result, Raised):
            return _failed(result.error, reader)
        said = result if isinstance(result, Said) else Said(result)
        if said.value is None:
            raise CallError(FailureKind.MALFORMED, "the agent returned None")
        self._state = said.state
        fields = {"answer": _text(said.value), **msgspec.structs.asdict(said.usage)}
        headers = {"content-type": "application/json"}
        return deliver(reader, 200, headers, msgspec.json.encode(fields))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, bytes):  # as JSON it would be base64, in which no check finds anything
        return value.decode(errors="replace")
    # Never `str()`: a framework's result prints the question too, and would pass a check for it.
    try:
        if any(hasattr(value, name) for name in _WHOLE_RUN):  # a dataclass, so it would encode
            raise TypeError
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except (TypeError, ValueError, RecursionError):
        raise Misfit(
            f"the target returned a {type(value).__name__}; return the answer, as text or JSON data"
        ) from None


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel) and not hasattr(value, "lc_attributes"):  # LangChain's messages
        return value.model_dump(mode="json")
    raise TypeError


def _failed(error: BaseException, reader: Reader) -> Response:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RuntimeError) and _SECOND_LOOP.search(str(error)):
        raise Misfit(
            "the target needs an event loop, and a worker has one; make it `async def`, "
            "or serve the agent over HTTP if its framework starts the loop"
        )
    if _lacks_descriptors(error):
        raise CallError(FailureKind.GENERATOR, "this machine ran out of file descriptors")
    status = getattr(error, "status_code", None)  # as the SDKs have it, for `retry.statuses`
    name, message = type(error).__name__, str(error).encode(errors="replace").decode()
    if not isinstance(status, int):
        raise CallError(FailureKind.RAISED, name, message)
    return deliver(reader, status, {"content-type": _RAISED}, msgspec.json.encode([name, message]))


def _lacks_descriptors(error: BaseException) -> bool:
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return any(getattr(each, "errno", None) in (errno.EMFILE, errno.ENFILE) for each in chain)
