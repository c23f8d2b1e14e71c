"""Reads the reply of a deployed agent, whose shape the profile describes in JMESPath."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.core.json_lines import LineDecoder
from loadgen.wire.core.line_reader import LineStreamReader
from loadgen.wire.core.paths import PATH_ERRORS, picker
from loadgen.wire.core.readers import (
    END_OF_STREAM,
    NOT_JSON,
    as_text,
    message_in,
    parse_json,
    server_message,
    shown,
    token_count,
    whole_characters,
)
from loadgen.wire.core.reply import Progress, Reply, Usage
from loadgen.wire.core.token_timing import Deltas, agent_token_ms
from loadgen.wire.finder.keys import SampleReply

_EVENT_PREFIX = "event:"
# One word, such as ping, keep-alive or [END], which servers send between their JSON events.
_SIGNAL = re.compile(
    rb"(?i)\s*(?!\S*(error|fail|abort|cancel|timed?.?out))([\w.:<>|/-]*|\[[\w-]+\])\s*"
)
_BODILESS = (202, 204, 205)  # Accepted, No Content and Reset Content
_JSON_OPENINGS = (b"{", b"[", b'"')


class AgentReply(Reply):
    saved: dict[str, Any] = {}  # the last value that each path of `save` found
    pending: bool = False  # it was polled for, and is not the last reply


class AgentReader(LineStreamReader):
    """Reads a reply by applying each path to its JSON body, or to each event of a stream.

    `done` marks a whole reply, or a stream's last event: a path that is true there, or
    `event:NAME`. With `polled`, a reply that lacks the mark is pending, and no failure.
    """

    _reply: AgentReply

    def __init__(
        self,
        answer: str | None = None,
        error: str | None = None,
        done: str | None = None,
        input_tokens: str | None = None,
        output_tokens: str | None = None,
        *,
        save: Mapping[str, str] | None = None,
        cumulative: bool = False,
        sum_tokens: bool = False,
        polled: bool = False,
    ) -> None:
        super().__init__()
        self._reply = AgentReply()
        self._answer = answer
        self._error = error or "error"
        self._done = done
        # Where tokens are timed, any read may be the one that ends a pause for a tool.
        self._ends_plainly = done is None and not output_tokens
        self._expects_json = bool(answer or done)
        self._done_path = done
        self._done_event = None
        if done and done.startswith(_EVENT_PREFIX):
            self._done_path, self._done_event = None, done.removeprefix(_EVENT_PREFIX).strip()
        self._input_tokens = input_tokens
        self._output_tokens = output_tokens
        self._save = save
        self._cumulative = cumulative
        self._sum_tokens = sum_tokens
        self._polled = polled
        self._answered = False
        self._saw_done = False
        self._done_s: float | None = None
        self._has_halves = False  # of surrogate pairs, in the pieces
        self._last_data = b""
        self._call_tokens: int | None = None  # of one model call, in the event being read

    @property
    def saved(self) -> dict[str, Any]:
        """What `save` has found so far, even in a reply that is then cut short."""
        return self._reply.saved

    @property
    def last_data(self) -> bytes:
        """The whole body, or the last event of a stream."""
        return self._last_data

    def sample(self) -> SampleReply | None:
        """The reply as it came, if it was one that should hold the answer."""
        if self._status >= 300 or self._reply.pending:
            return None
        return SampleReply.of_body(b"".join(self._received), self._content_type)

    def _read_whole(self, body: bytes, value: Any) -> None:
        self._last_data = body
        if value is not NOT_JSON:
            self._read_value(value, body, "reply")
        elif self._polled and not body.strip():  # as 202 Accepted often is
            self._leave_pending()
            return
        elif self._answer or (body and self._claims_json()):
            self._fail(FailureKind.MALFORMED, "the reply is not valid JSON", shown(body))
            return
        if self._reply.failure is None and self._done and not self._is_done(value, body):
            if self._polled:
                self._leave_pending()
            else:
                summary = f'"{self._done}" does not mark the reply done'
                self._fail(FailureKind.ENDED_EARLY, summary, shown(body))
            return
        if not self._answer:
            self._reply.text = self._text()
        elif (found := self._find(self._answer, value)) is not None:
            self._reply.text = as_text(found)
        else:
            summary = f'the answer path "{self._answer}" finds nothing in'
            self._fail(FailureKind.MALFORMED, summary, shown(body))
        if self._answer or self._status not in _BODILESS:
            self._refuse_empty()

    def _read_event(self, name: str, data: bytes, at_s: float) -> None:
        if self._saw_done:
            self._read_after_done(data)
            return
        self._saw_done = name == self._done_event
        value = parse_json(data)
        if value is NOT_JSON:
            self._read_text(name, data, at_s)
            return
        self._last_data = data
        self._reply.data = value
        self._read_value(value, data, "stream")
        if self._reply.failure is not None:
            return
        if not self._answer:
            if not self._saw_done:
                self._add_raw(data, at_s)
        elif (found := self._find(self._answer, value)) is not None and found != []:
            self._answered = True  # [] is what a filter gives where nothing matches
            piece = as_text(found)
            self._add(self._with_halves(piece, data) if "\ufffd" in piece else piece, at_s)
        if self._sum_tokens:
            self._note_model_call()
        if self._saw_done or (self._done_path and self._find(self._done_path, value)):
            self._mark_done(at_s)

    def _note_model_call(self) -> None:
        if self._call_tokens is not None:
            self._end_model_call(self._call_tokens)
            self._call_tokens = None

    def _token_ms(self, deltas: Deltas, tokens: int) -> float | None:
        if self._cumulative:  # only the whole text is kept, so the deltas are taken to be even
            text, total = self._reply.text, deltas.total
            cuts = [len(text) * place // total for place in range(total + 1)]
            deltas = Deltas(deltas.reads, [text[a:b] for a, b in pairwise(cuts)])
        return agent_token_ms(deltas, tokens)

    def _mark_done(self, at_s: float) -> None:
        """End the answer. The reply stays open for token counts, which often come last of all."""
        self._saw_done, self._done_s = True, at_s
        waits = self._reply.failure is None and self._awaits_counts()
        self.progress = Progress.FINISHED if waits else Progress.DONE

    def _read_after_done(self, data: bytes) -> None:
        self._read_value(parse_json(data), data, "stream")
        self._note_model_call()
        if data.strip() == END_OF_STREAM or not self._awaits_counts():
            self.progress = Progress.DONE

    def _awaits_counts(self) -> bool:
        return self._sum_tokens or self._lacks_counts()

    def _lacks_counts(self) -> bool:
        usage = self._reply.usage
        lacks_input = self._input_tokens and usage.input is None
        return bool(lacks_input or (self._output_tokens and usage.output is None))

    def _read_text(self, name: str, data: bytes, at_s: float) -> None:
        """Read an event that is not JSON: an end mark, a piece of a plain answer, or a mistake."""
        self._saw_done = self._saw_done or self._is_done(NOT_JSON, data)
        if data.strip() == END_OF_STREAM:
            self.progress = Progress.DONE
            return
        if self._saw_done:
            self._mark_done(at_s)
            return
        self._last_data = data or self._last_data
        if not self._answer and not isinstance(self._decoder, LineDecoder):
            self._add_raw(data, at_s)
        elif _SIGNAL.fullmatch(data):
            return
        elif name == "message" or data.lstrip().startswith(_JSON_OPENINGS):
            self._fail(FailureKind.MALFORMED, "an event is not valid JSON", shown(data))

    def _is_done(self, value: Any, data: bytes) -> bool:
        """Whether the path of `done` is true. Text that is not JSON is tested as a string."""
        if not self._done_path:
            return False
        if value is not NOT_JSON:
            return bool(self._find(self._done_path, value))
        # A test such as `state != 'running'` is true of every string, and so marks none.
        text = data.decode(errors="replace").strip()
        return bool(self._find(self._done_path, text)) and not self._find(self._done_path, "\0")

    def _add_raw(self, data: bytes, at_s: float) -> None:
        text = data.decode(errors="replace")
        self._add(text + "\n" if isinstance(self._decoder, LineDecoder) else text, at_s)

    def _add(self, piece: str, at_s: float) -> None:
        if not self._cumulative:
            if piece:
                self._count_delta(piece, at_s)
        elif piece and self._pieces != [piece]:
            self._count_delta(piece, at_s)
            del self._pieces[:-1]

    def _with_halves(self, piece: str, data: bytes) -> str:
        """The piece with its lone surrogates, as JavaScript may cut an emoji between two events."""
        with suppress(ValueError, RecursionError):
            if isinstance(exact := self._find(self._answer, json.loads(data)), str):
                self._has_halves = True
                return exact
        return piece

    def _end_stream(self, unfinished: bytes | None) -> None:
        if self._has_halves:
            self._reply.text = whole_characters(self._reply.text)
        if self._done_s is not None:  # what came later is no part of the latency
            self._reply.ended_s, unfinished = self._done_s, None
        if unfinished is not None and unfinished.strip() != END_OF_STREAM:
            summary = "the stream ended in the middle of an event"
            self._fail(FailureKind.ENDED_EARLY, summary, shown(unfinished))
        elif self._done and not self._saw_done and self._polled:
            self._leave_pending()
        elif self._done and not self._saw_done:
            summary = f'the stream ended before "{self._done}" marked it done'
            self._fail(FailureKind.ENDED_EARLY, summary, f"it ended on {shown(self._last_data)}")
        elif self._answer and not self._answered:
            summary = f'the answer path "{self._answer}" finds nothing in any event; the last was'
            self._fail(FailureKind.MALFORMED, summary, shown(self._last_data))
        else:
            self._refuse_empty()

    def _refuse_empty(self) -> None:
        if not self._reply.text.strip():
            detail = f"the reply was {shown(self._last_data)}"
            self._fail(FailureKind.NO_ANSWER, "the answer is empty", detail)

    def _leave_pending(self) -> None:
        self._reply.pending = True
        if self._reply.failure is None:
            self._reply.usage = Usage()  # the last reply will count these tokens again

    def _read_value(self, value: Any, raw: bytes, place: str) -> None:
        if self._input_tokens or self._output_tokens:
            read = self._find(self._input_tokens, value)
            written = self._find(self._output_tokens, value)
            if read is not None or written is not None:
                if self._sum_tokens:
                    self._call_tokens = token_count(written)
                usage = self._reply.usage
                self._reply.usage = Usage(
                    self._counted(usage.input, read), self._counted(usage.output, written)
                )
        if self._save:
            for name, path in self._save.items():
                if (found := self._find(path, value)) not in (None, ""):
                    self._reply.saved[name] = found
        if error := self._find(self._error, value):
            detail = message_in(error) or server_message(raw)
            self._fail(FailureKind.REPORTED, f"error in the {place}", detail)

    def _counted(self, before: int | None, found: Any) -> int | None:
        count = token_count(found)
        if count is None:
            return before
        return count + (before or 0) if self._sum_tokens else count

    def _find(self, path: str | None, value: Any) -> Any:
        if not path or value is NOT_JSON:
            return None
        try:
            return picker(path)(value)
        except PATH_ERRORS as error:
            self._fail(FailureKind.MALFORMED, f'the path "{path}" cannot be applied', str(error))
            return None


class ReceiptReader(AgentReader):
    """Reads a reply that holds no answer, such as the one that starts a job which is polled."""

    def sample(self) -> None:
        """Give none."""

    def _add(self, piece: str, at_s: float) -> None:
        """Count no token."""

    def _refuse_empty(self) -> None:
        """Accept it."""
