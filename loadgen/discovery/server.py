"""The one server that `init` may speak to. Each request is announced before it is sent."""

import json
import ssl
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from loadgen.discovery.variables import Variables
from loadgen.errors import BadInput
from loadgen.profile.templates import render_json, render_url
from loadgen.wire.core.readers import NOT_JSON, Json, parse_json, server_message

QUESTION, ANSWER = "What is 217 plus 346? Answer in one sentence.", "563"
REPLY_S = 60.0
_LOOK_S = 10.0  # for a request that runs no agent
_MAX_BYTES = 8 * 2**20
_SHOWN_CHARS = 600


class Heard(NamedTuple):
    """One reply."""

    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def ok(self) -> bool:
        return self.status < 300

    @property
    def json(self) -> Any:
        value = parse_json(self.body)
        return None if value is NOT_JSON else value


class Server:
    """Sends requests in the profile's own terms, to the origin that the user gave."""

    def __init__(self, connection: Json, variables: Variables, say: Callable[[str], None]) -> None:
        self.connection = connection
        self.variables = variables
        parts = urlsplit(connection["url"])
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self.path = connection["url"].removeprefix(self.origin).partition("?")[0]
        self.query = f"?{parts.query}" if parts.query else ""
        self._say = say
        self._values = {
            "message": QUESTION,
            "history": [{"role": "user", "content": QUESTION}],
            "task_id": f"loadgen-init-{uuid.uuid4().hex[:8]}",
            "conversation": str(uuid.uuid4()),
            "turn": 1,
        }

    def say(self, text: str) -> None:
        self._say(self.variables.mask(text))

    def error(self, text: str) -> BadInput:
        return BadInput("".join(c if c.isprintable() else " " for c in self.variables.mask(text)))

    def shown(self, text: bytes | str) -> str:
        """The server's words, masked and then shortened."""
        if isinstance(text, bytes):
            text = text[: 20 * _SHOWN_CHARS].decode(errors="replace")
        masked = " ".join(self.variables.mask(text).split()) or "(empty)"
        return masked if len(masked) <= _SHOWN_CHARS else f"{masked[:_SHOWN_CHARS]}..."

    def refusal(self, what: str, heard: Heard) -> BadInput:
        """The error for a reply that is no success."""
        mend = "give a request that works with --curl"
        if heard.status in (401, 403):
            mend = "give its credentials with --curl, as in -H 'Authorization: Bearer ...'"
            if self.variables.values:
                mend = "check that the credentials are right and have not expired"
        elif heard.status == 429 or heard.status > 501:
            mend = "the server is busy or down, so try again later"
        elif heard.status in (404, 405):
            mend = "give the URL that takes a message, with ws:// if it is a WebSocket"
        elif heard.status < 400:
            elsewhere = self.shown(heard.headers.get("location", "").partition("?")[0])
            return self.error(f"{what} redirects to {elsewhere}; give that URL, if it is the agent")
        words = self.shown(server_message(heard.body))
        return self.error(f"{what} answered HTTP {heard.status} ({words}); {mend}")

    def url(self, path: str) -> str:
        return f"{self.origin}{path}{self.query}"

    def filled(self, template: Any) -> Any:
        """A part of the profile, as it would be sent for the sample question."""
        return render_json(self.variables.expand(template), self._values)

    def filled_url(self, template: str) -> str:
        return render_url(self.variables.expand(template), self._values)

    def tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(
                cafile=self.variables.expand(self.connection.get("ca"))
            )
        except OSError as error:
            raise self.error(
                f"--cacert cannot be read ({error.strerror}); name a PEM file"
            ) from None

    def look(self, path: str) -> Any:
        """The JSON at a path, or None if there is none."""
        heard = self.send({"method": "GET", "url": self.url(path)}, _LOOK_S, required=False)
        return heard.json if heard.ok else None

    def send(self, request: Json, within_s: float = REPLY_S, required: bool = True) -> Heard:
        """Send a request that has a target's keys. A redirect is followed only to add a slash."""
        heard = self._send_once(request, within_s, required)
        path, mark, query = request["url"].partition("?")
        other = path.removesuffix("/") if path.endswith("/") else f"{path}/"
        moved_to = urlsplit(heard.headers.get("location", "")).path
        if heard.status in (307, 308) and moved_to == urlsplit(self.filled_url(other)).path:
            request["url"] = other + mark + query
            return self._send_once(request, within_s, required)
        return heard

    def _send_once(self, request: Json, within_s: float, required: bool) -> Heard:
        method, url = request.get("method", "POST"), self.filled_url(request["url"])
        assert request["url"].startswith(self.origin)
        payload = {key: self.filled(request[key]) for key in ("body", "form") if key in request}
        sent = "".join(f" {json.dumps(each, ensure_ascii=False)}" for each in payload.values())
        self.say(f"  {method} {url}{sent and ' ' + self.shown(sent)}")
        headers = self.filled(self.connection.get("headers", {}))
        verify = self.tls() if url.startswith("https") else False
        files = {}
        for name, path in self.variables.expand(request.get("files", {})).items():
            with open(path, "rb") as file:  # noqa: PTH123
                files[name] = (path.rpartition("/")[2], file.read())
        try:
            with (
                httpx.Client(trust_env=False, verify=verify, timeout=within_s) as client,
                client.stream(
                    method,
                    url,
                    headers=headers,
                    json=payload.get("body"),
                    data=payload.get("form"),
                    files=files or None,
                ) as response,
            ):
                heard = Heard(response.status_code, response.headers, _read(response, within_s))
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            mend = (
                "add --cacert FILE to --curl" if "CERTIFICATE" in str(error) else "start it first"
            )
            raise self.error(f"{self.origin} cannot be reached ({error}); {mend}") from None
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
            if not required:
                return Heard(599, httpx.Headers(), b"")
            late = isinstance(error, httpx.TimeoutException | TimeoutError)
            cause = f"no whole reply came within {within_s:g} s" if late else str(error)
            raise self.error(f"{method} {url} failed ({cause}); see the server's log") from None
        if method != "GET" or required:  # not `openapi.json`, whose schemas have such names
            self.variables.mask_those_in(heard.json)
        return heard


def _read(response: httpx.Response, within_s: float) -> bytes:
    body, until_s = bytearray(), time.monotonic() + within_s
    for piece in response.iter_bytes():
        body += piece
        if len(body) > _MAX_BYTES:
            raise httpx.ReadError(f"the reply is larger than {_MAX_BYTES // 2**20} MiB")
        if body[-64:].rstrip().endswith(b"data: [DONE]"):  # its server may keep the stream open
            break
        if time.monotonic() > until_s:
            raise TimeoutError
    return bytes(body)
