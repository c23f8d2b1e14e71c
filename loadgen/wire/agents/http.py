"""Reads the reply of a deployed agent, whose shape the profile describes in JMESPath."""

from functools import cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.parser import ParsedResult

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    NOT_JSON,
    StreamReader,
    as_text,
    message_in,
    parse_json,
    server_message,
    shown,
    token_count,
)
from loadgen.wire.core.reply import Progress, Usage

_EVENT_PREFIX = "event:"


@cache
def _compiled(path: str) -> ParsedResult:
    return jmespath.compile(path)


class AgentReader(StreamReader):
    """Reads a reply by applying each path to its JSON body, or to each event of a stream.

    `done` marks the last event of a stream: a path that is truthy there, or `event:NAME`.
    """

    def __init__(
        self,
        answer: str | None = None,
        error: str | None = None,
        done: str | None = None,
        input_tokens: str | None = None,
        output_tokens: str | None = None,
    ) -> None:
        super().__init__()
        self._answer = answer
        self._error = error or "error"
        self._done = done
        self._ends_plainly = done is None
        self._done_path = done
        self._done_event = None
        if done and done.startswith(_EVENT_PREFIX):
            self._done_path, self._done_event = None, done.removeprefix(_EVENT_PREFIX).strip()
        self._input_tokens = input_tokens
        self._output_tokens = output_tokens
        self._answered = False
        self._saw_done = False
        self._last_data = b""

    def _read_whole(self, body: bytes, value: Any) -> None:
        if value is not NOT_JSON:
            self._read_value(value, body, "reply")
        elif self._answer or (body and self._claims_json()):
            self._fail(FailureKind.MALFORMED, "the reply is not valid JSON", shown(body))
            return
        if not self._answer:
            self._reply.text = self._text()
        elif (found := self._find(self._answer, value)) is not None:
            self._reply.text = as_text(found)
        else:
            self._fail(
                FailureKind.MALFORMED,
                f'the answer path "{self._answer}" finds nothing in',
                shown(body),
            )

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        self._saw_done = name == self._done_event
        if data.strip() == END_OF_STREAM:
            self.progress = Progress.DONE
            return
        self._last_data = data or self._last_data
        value = parse_json(data)
        if value is not NOT_JSON:
            self._reply.data = value
            self._read_value(value, data, "stream")
        if self._reply.failure is not None:
            return
        if self._answer:
            found = self._find(self._answer, value)
        else:
            found = None if self._saw_done else data.decode(errors="replace")
        if found is not None:
            self._answered = True
            if piece := as_text(found):
                self._count_delta(piece, at_s)
        if self._saw_done or self._find(self._done_path, value):
            self._saw_done = True
            self.progress = Progress.DONE

    def _end_stream(self, unfinished: bytes | None) -> None:
        if unfinished is not None and unfinished.strip() != END_OF_STREAM:
            self._fail(
                FailureKind.ENDED_EARLY,
                "the stream ended in the middle of an event",
                shown(unfinished),
            )
        elif self._done and not self._saw_done:
            self._fail(
                FailureKind.ENDED_EARLY, f'the stream ended before "{self._done}" marked it done'
            )
        elif self._answer and not self._answered:
            summary = f'the answer path "{self._answer}" finds nothing in any event; the last was'
            self._fail(FailureKind.MALFORMED, summary, shown(self._last_data))

    def _read_value(self, value: Any, raw: bytes, place: str) -> None:
        if self._input_tokens or self._output_tokens:
            before = self._reply.usage
            read = token_count(self._find(self._input_tokens, value))
            written = token_count(self._find(self._output_tokens, value))
            self._reply.usage = Usage(
                before.input if read is None else read,
                before.output if written is None else written,
            )
        if error := self._find(self._error, value):
            self._fail(
                FailureKind.REPORTED,
                f"error in the {place}",
                message_in(error) or server_message(raw),
            )

    def _find(self, path: str | None, value: Any) -> Any:
        if not path or value is NOT_JSON:
            return None
        try:
            return _compiled(path).search(value)
        except JMESPathTypeError:
            # A function was given a field that this event lacks.
            return None
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            self._fail(FailureKind.MALFORMED, f'the path "{path}" cannot be applied', str(error))
            return None
