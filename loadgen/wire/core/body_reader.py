"""Reads any reply whole: the body as it came, and its value when it is JSON."""

from typing import Any

from loadgen.failures import FailureKind
from loadgen.wire.core.readers import NOT_JSON, WholeReader, shown
from loadgen.wire.core.reply import Reply


class BodyReader(WholeReader):
    @property
    def body(self) -> bytes:
        return bytes(self._body)

    def finish(self) -> Reply:
        reply = super().finish()
        reply.text = self._text()  # also for a failure, whose body the model is shown
        return reply

    def _read_whole(self, body: bytes, value: Any) -> None:
        bodiless = not body and self._status in (204, 205)
        if value is NOT_JSON and self._claims_json() and not bodiless:
            self._fail(FailureKind.MALFORMED, "the reply is not valid JSON", shown(body))
