"""Works out the target for an agent behind a WebSocket, by sending it one message."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Subprotocol

from loadgen.discovery.message_field import MESSAGE
from loadgen.discovery.reading import keys_for, prove
from loadgen.discovery.server import ANSWER, QUESTION, REPLY_S, Server
from loadgen.discovery.variables import unexpanded
from loadgen.wire.agents.websocket import MessageReader
from loadgen.wire.core.paths import picker
from loadgen.wire.core.readers import NOT_JSON, Json, object_in
from loadgen.wire.finder.fields import equals, jmespath_of, kind_of
from loadgen.wire.finder.keys import SampleReply, end_mark, find_keys

GREETING_S = 1.0  # the silence that shows that the server has no more to say unasked
QUIET_S = 3.0  # the silence that ends a reply which has an answer and no end mark
_CONNECT_S = 10.0
_MOST_MESSAGES = 10_000
_BODIES = ({"message": MESSAGE}, {"text": MESSAGE}, {"type": "message", "content": MESSAGE})


def from_websocket(server: Server) -> Json:
    """Try the usual shapes of a message, each on its own connection, until one is answered."""
    for body in _BODIES:
        with _connected(server) as connection:
            greeting = _listen(connection, lambda _: GREETING_S)
            text = json.dumps(server.filled(body))
            server.say(f"  send {text}")
            with suppress(ConnectionClosed):
                connection.send(text)
            messages = _listen(connection, _patience_s)
        if messages and not _is_error(SampleReply.of_messages(messages[-1:]).events[0].value):
            break
    if not messages:
        raise server.error(
            "The WebSocket gave no reply; write the profile by hand, with its `body`"
        )
    sample = SampleReply.of_messages(messages)
    keys = keys_for(server, sample)
    target = {"kind": "websocket", "url": server.connection["url"], "body": body}
    target |= prove(server, keys, MessageReader, messages, "")
    if "done" not in keys and _has_pieces(sample, keys):
        raise server.error(
            "The reply comes in pieces, and nothing marks the last; "
            "write the profile by hand, with `done`"
        )
    return target | ({"greeting": unexpanded(_mark(greeting[-1]))} if greeting else {})


def _connected(server: Server) -> ClientConnection:
    url = server.filled_url(server.connection["url"])
    parts, headers = urlsplit(url), server.filled(server.connection.get("headers", {}))
    offered = headers.pop("sec-websocket-protocol", "").replace(",", " ").split()
    secure = parts.scheme == "wss"
    server.say(f"  connect to {url}")
    try:
        # On a socket of ours, so that neither a proxy nor a redirect leads to another host.
        address = (parts.hostname, parts.port or (443 if secure else 80))
        return connect(
            url,
            sock=socket.create_connection(address, _CONNECT_S),
            ssl=server.tls() if secure else None,
            additional_headers=headers,
            subprotocols=list(map(Subprotocol, offered)) or None,
            proxy=None,
            open_timeout=_CONNECT_S,
        )
    except InvalidStatus as error:
        status = error.response.status_code
        mend = "check the path, and give any credentials with --curl"
        raise server.error(f"{url} refused the WebSocket with HTTP {status}; {mend}") from None
    except (OSError, ValueError, WebSocketException) as error:
        raise server.error(f"{server.origin} cannot be reached ({error}); start it first") from None


def _listen(
    connection: ClientConnection, patience_s: Callable[[list[bytes]], float]
) -> list[bytes]:
    """The messages that come, until the socket closes or is silent for `patience_s`."""
    messages: list[bytes] = []
    until_s = time.monotonic() + REPLY_S
    with suppress(TimeoutError, ConnectionClosed):
        while len(messages) < _MOST_MESSAGES and (left_s := until_s - time.monotonic()) > 0:
            message = connection.recv(min(left_s, patience_s(messages)))
            messages.append(message.encode() if isinstance(message, str) else message)
    return messages


def _patience_s(messages: list[bytes]) -> float:
    if not messages:
        return REPLY_S
    # The last few are enough to tell, and each new message asks again.
    sample = SampleReply.of_messages(messages[-20:])
    if end_mark(sample.events) or _is_error(sample.events[-1].value):
        return GREETING_S  # a further mark may follow
    answered = not sample.has_json or "answer" in find_keys(sample, QUESTION, ANSWER)
    return QUIET_S if answered else REPLY_S


def _is_error(value: object) -> bool:
    kind = kind_of(value)
    return bool(object_in(value).get("error") or (kind and "error" in kind[1].lower()))


def _has_pieces(sample: SampleReply, keys: Json) -> bool:
    """Whether more than one message holds a part of the answer."""
    if "answer" not in keys:
        return len(sample.events) > 1
    pick = picker(keys["answer"])
    return sum(bool(pick(e.value)) for e in sample.events if e.value is not NOT_JSON) > 1


def _mark(message: bytes) -> str:
    """A path that is true of this message."""
    value = SampleReply.of_messages([message]).events[0].value
    if kind := kind_of(value):
        return equals(*kind)
    if keys := [key for key, item in object_in(value).items() if item]:
        return jmespath_of((keys[0],))
    return equals(
        "@", value if isinstance(value, str) else message.decode(errors="replace").strip()
    )
