"""Writes the first profile for a server: its target, one task and a small load."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path

from ruamel.yaml import YAML

from loadgen.discovery import any_http
from loadgen.discovery.curl import Example
from loadgen.discovery.known_servers import recognise
from loadgen.discovery.message_field import FRESH_UUID, templated, templated_url
from loadgen.discovery.server import QUESTION, Server
from loadgen.discovery.variables import Variables, unexpanded
from loadgen.discovery.websocket import from_websocket
from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.wire.core.readers import Json, object_in

_TASKS = """
tasks:
  # Put a job of your agent's here, and check for something that only real work can give.
  - name: add
    vars:
      a: {int: [100, 499]}
      b: {int: [100, 499]}
"""
_FRESH_ID = "      conversation: {uuid: fresh}   # the target needs this in every task\n"
_THE_REST = """\
    turns:
      - say: "What is {{ a }} plus {{ b }}?"
        expect: [{number: "{{ a + b }}"}]

stages:
  - {name: warm-up, role: warmup, users: 1, tasks: 1}   # a first request may load for a long time
  # It takes 79 tasks with no failure to show 90%. Each one is a real, billed conversation.
  - {name: first, users: 4, tasks: 100}

deadline: 60s
slo: {success: 0.9, p90: 30s}
"""


def write_starter(
    example: Example, path: Path, environ: Mapping[str, str], say: Callable[[str], None]
) -> dict[str, str]:
    """Write a profile for the server. Return the variables to export, and what each must hold."""
    if path.exists() or path.is_symlink():
        raise BadInput(f"{path}: exists, and is never overwritten; move it, or give another DIR")
    variables = Variables(environ)
    server = Server(variables.connection(example), variables, say)
    target = _target_of(server, example)
    text = _text_of({"kind": target["kind"], "url": target["url"]} | server.connection | target)
    try:
        load(Source(str(path), text, str(path.resolve().parent)), variables.values)
    except BadInput as error:
        raise server.error(f"No valid profile can be made for this request: {error}") from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BadInput(
            f"{path}: cannot be written ({error.strerror}); choose another DIR"
        ) from None
    say(f"Wrote {path}, with `kind: {target['kind']}`.")
    return {name: what for name, what in variables.to_export.items() if f"${{{name}}}" in text}


def _target_of(server: Server, example: Example) -> Json:
    key, given = ("body", example.body) if example.form is None else ("form", example.form)
    written = server.variables.fields(given)
    if example.insecure:
        server.say("loadgen checks certificates, whatever -k says. Use --cacert for your own.")
    server.say(
        f"Asking {server.origin} what it is. Unless it is of a known kind, "
        f'it is then sent one message: "{QUESTION}"'
    )
    if server.origin.startswith("ws"):
        return from_websocket(server)
    if known := recognise(server, object_in(written)):
        return known
    request: Json = {"url": server.connection["url"]}
    if example.method != "POST":
        request["method"] = example.method
    if given is None:
        url = templated_url(request["url"])
        return (
            any_http.from_request(server, request | {"url": url})
            if url
            else any_http.from_url(server)
        )
    request[key] = templated(given, written)
    if request[key] is None:
        raise BadInput("--curl: no field of its body holds a message; put a sentence in that field")
    if example.files:
        request["files"] = {name: unexpanded(path) for name, path in example.files.items()}
    return any_http.from_request(server, request)


def _text_of(target: Json) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 4096
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(sequence=4, offset=2)
    plain = json.dumps({"target": target})  # copied through JSON, so that YAML makes no aliases
    yaml.dump(json.loads(plain), text)
    return text.getvalue() + _TASKS + (_FRESH_ID if FRESH_UUID in plain else "") + _THE_REST
