"""The `target` for an agent whose requests and replies the profile describes."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, model_validator

from loadgen.profile.models.requests import RequestSpec, Saves
from loadgen.profile.models.targets.base import Endpoint
from loadgen.profile.models.values import (
    Headers,
    JmesPath,
    Model,
    Span,
    Text,
    UrlTemplate,
    added_key,
    check_url_template,
    valid_jmespath,
    wrong,
)


def _done(value: str) -> str:
    return value if value.startswith("event:") else valid_jmespath(value)


EndMark = Annotated[Text, AfterValidator(_done)]


class Poll(Model):
    """How to ask again, with GET, until an agent's job has ended."""

    url: UrlTemplate
    """Its templates can also use `reply`, the JSON of the turn's first reply."""
    until: EndMark
    """True of the last reply, which holds the answer."""
    every: Span = 0.5
    """The wait before each request. Latency is rounded up to this step."""
    headers: Headers = {}
    """Sent with each poll, beside the target's."""


class DescribedTarget(Endpoint):
    """What `kind: http` and `kind: websocket` share."""

    body: Any = {"conversation": "{{ task_id }}", "message": "{{ message }}"}
    """What each turn sends. Its templates can also use `message` and `history`."""
    answer: JmesPath | None = None
    """Picks the answer from the reply, or each piece of it from the events of a stream."""
    error: JmesPath | None = None
    """Finds a failure inside a good reply. The default is a top-level `error`."""
    done: EndMark | None = None
    """True of a whole reply or a stream's last event, or `event:NAME`. If none is, it errored."""
    cumulative: bool = added_key(False)
    """Each event holds the whole answer so far, and not just the next piece."""
    input_tokens: JmesPath | None = None
    """Picks the agent's own count of tokens read."""
    output_tokens: JmesPath | None = None
    """Picks the agent's own count of tokens written."""
    tokens: Literal["last", "sum"] = added_key("last")
    """Whether a stream's last counts are its total, or each model call has counts of its own."""
    save: Saves = added_key({})
    """Values to take from any event of a reply, by name, for later requests."""
    open: list[RequestSpec] = added_key([])
    """Requests that start a conversation. They count toward the task's latency, but are no turn."""
    close: list[RequestSpec] = added_key([])
    """Requests that end it. They are sent off the clock, however the task ended."""

    @property
    def saved_names(self) -> set[str]:
        """The variables that `open` and the turns' replies give."""
        return {*self.save, *(name for request in self.open for name in request.save)}


class HttpTarget(DescribedTarget, RequestSpec):
    """A deployed agent that answers with JSON, text, server-sent events or JSON lines."""

    kind: Literal["http"]
    method: Literal["POST", "PUT", "PATCH", "GET"] = "POST"
    """GET sends no body."""
    poll: Poll | None = None
    """For an agent that starts a job, and must be asked for its result."""

    @model_validator(mode="before")
    @classmethod
    def _a_form_replaces_the_default_body(cls, data: Any) -> Any:
        if isinstance(data, dict) and ("form" in data or data.get("files")):
            return {"body": None} | data
        return data

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if self.poll and self.done:
            raise wrong("`poll.until` says when the reply is done; remove `done`", "done")
        return self


class WebSocketTarget(DescribedTarget):
    """A deployed agent behind a WebSocket, with one connection for each conversation."""

    takes_faults: ClassVar[bool] = False

    kind: Literal["websocket"]
    url: Annotated[str, AfterValidator(partial(check_url_template, schemes=("ws", "wss")))]
    """Starts with ws:// or wss://."""
    headers: Headers = {}
    """Sent with the handshake."""
    done: JmesPath | None = None
    """True of a reply's last message. Without it, the first message with an answer is the reply."""
    greeting: JmesPath | None = None
    """True of the last message that the agent sends unasked. The first turn waits for it."""

    @model_validator(mode="after")
    def _asks_for_nothing_that_would_be_ignored(self) -> Self:
        if self.retry:
            raise wrong("a message on a WebSocket is never sent again; remove this", "retry")
        if self.proxy:
            raise wrong("loadgen opens no WebSocket through a proxy; remove this", "proxy")
        if self.http2:
            raise wrong("loadgen opens a WebSocket over HTTP/1.1 only; remove this", "http2")
        if self.done is None and self.cumulative:
            raise wrong("a reply of several messages needs `done`; add it", "cumulative")
        if self.body is None:
            raise wrong("each turn must send something; give it a value or remove it", "body")
        for name, source in self.save.items():
            if source.startswith("header:"):
                raise wrong("a message has no headers; write JMESPath", "save", name)
        return self
