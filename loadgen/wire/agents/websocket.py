"""Reads an agent's WebSocket messages. Each `feed` is one whole message."""

from loadgen.failures import Failure
from loadgen.wire.agents.http import AgentReader, ReceiptReader
from loadgen.wire.core.readers import NOT_JSON, parse_json
from loadgen.wire.core.reply import Progress, Reply, Usage
from loadgen.wire.finder.keys import SampleReply


class MessageReader(AgentReader):
    """Reads one turn's messages as the events of a stream."""

    def _take(self, data: bytes, at_s: float) -> None:
        self._read_event("message", data, at_s)
        whole = self._done is None and (self._answered or not self._answer)
        if whole and self.progress is Progress.OPEN:
            self._mark_done(at_s)

    def _awaits_counts(self) -> bool:
        """A socket stays open, so more parts of a sum are not waited for but read as unasked."""
        return self._lacks_counts()

    def sample(self) -> SampleReply:
        return SampleReply.of_messages(self._received)

    def _conclude(self) -> None:
        self._reply.text = "".join(self._pieces)
        self._end_stream(None)
        self._time_tokens()

    def finish(self) -> Reply:
        reply = super().finish()
        if self._done is None:  # one message is no stream, and has no first token
            reply.first_token_s = reply.first_answer_s = reply.last_token_s = None
        return reply


class UnaskedReader(ReceiptReader):
    """Reads one message that belongs to no turn, for all but an answer."""

    @property
    def failure(self) -> Failure | None:
        return self._reply.failure

    @property
    def usage(self) -> Usage:
        return self._reply.usage

    def _take(self, data: bytes, at_s: float) -> None:
        value = parse_json(data)
        if value is not NOT_JSON:
            self._read_value(value, data, "messages between turns")
        if self._is_done(value, data):
            self.progress = Progress.DONE
