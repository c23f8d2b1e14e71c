"""The model APIs behind one interface. Each is two modules and a line in `APIS`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from loadgen.wire.core.readers import Json, objects_in, text_in_parts
from loadgen.wire.core.reply import (
    Finish,
    Reader,
    Reply,
    Stream,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from loadgen.wire.llm import (
    anthropic,
    anthropic_server,
    openai,
    openai_server,
    responses,
    responses_server,
)
from loadgen.wire.llm.prompt import Prompt


class ApiClient(Protocol):
    """What a caller sends. In every API a user's turn is `{"role": "user", "content": text}`."""

    PATH: str  # after the base URL that the API's SDK takes
    CONVERSATION: str  # the request's field that holds the turns

    def headers(self, api_key: str | None) -> dict[str, str]: ...

    def request(
        self, system: str | None, turns: list[Any], tools: Sequence[ToolSpec], stream: bool
    ) -> Json:
        """Build a request without the model's name, with None for fields to leave out.

        `turns` may be encoded already.
        """

    def sent_back(self, message: Json) -> list[Json]:
        """The turns that a `Reply.message` adds to the conversation."""

    def results(self, results: Sequence[ToolResult]) -> list[Json]: ...


class ApiServer(Protocol):
    """What a stand-in for a model, or a fault, sends. `finish` follows from the reply if None."""

    def read_request(self, body: bytes) -> Prompt:
        """Parse a request's body. Raises one of JSON_ERRORS."""

    def streams_usage(self, request: Json) -> bool: ...

    def completion(
        self,
        model: str,
        text: str,
        tool_calls: Sequence[ToolCall],
        usage: Usage,
        finish: Finish | None = None,
        fingerprint: str | None = None,
    ) -> bytes: ...

    def stream(
        self,
        model: str,
        pieces: Sequence[str],
        tool_calls: Sequence[ToolCall],
        usage: Usage | None,
        finish: Finish | None = None,
        fingerprint: str | None = None,
    ) -> Stream: ...

    def error(self, status: int, message: str) -> bytes: ...

    def ends(self, event: Json) -> bool:
        """Whether a client that has this event of a stream may take the reply for complete."""

    def reword(self, whole: Json, said: Reply, finish: Finish | None) -> Json:
        """A good reply made to hold `said.message`, with the text and arguments of `said`.

        Ids, usage and the rest are kept, as is the reason for ending if `finish` is None.
        """

    def reword_stream(self, events: list[bytes], said: Reply, finish: Finish | None) -> bytes: ...


class Api(NamedTuple):
    """One model API: its client's side, its server's side and its reader."""

    reader: Callable[[], Reader]
    client: ApiClient
    server: ApiServer

    def url(self, base: str) -> str:
        """Return the URL to post to. `base` may already end with the API's path, or with /v1."""
        base, mark, query = base.partition("?")
        path = self.client.PATH
        base = base.rstrip("/").removesuffix(path)
        if path.startswith("/v1/"):
            base = base.removesuffix("/v1")
        return f"{base}{path}{mark}{query}"

    def user_texts(self, request: Json) -> list[str]:
        """What the user said, oldest first. It takes any request, however odd its other parts."""
        turns = request.get(self.client.CONVERSATION)
        if isinstance(turns, str):
            return [turns]
        said = (turn.get("content") for turn in objects_in(turns) if turn.get("role") == "user")
        # A turn that holds only the results of tools is the user's in name alone.
        return [text for text in map(text_in_parts, said) if text]


APIS = {
    "openai": Api(openai.ChatReader, openai, openai_server),
    "responses": Api(responses.ResponsesReader, responses, responses_server),
    "anthropic": Api(anthropic.MessagesReader, anthropic, anthropic_server),
}


def api_at(path: str) -> Api | None:
    """The API that is posted to at this path, whose /v1 may be left to the upstream's URL."""
    return next((api for api in APIS.values() if f"/v1{path}".endswith(api.client.PATH)), None)
