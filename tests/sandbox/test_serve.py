import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from loadgen.errors import BadInput
from loadgen.sandbox.serve import serve
from loadgen.wire.llm.openai import ChatReader
from tests.sandbox.rig import body, sandbox, settings, user

SERVE = """
from loadgen.sandbox.serve import Settings, serve
ports = Settings(agent_port=0, model_port=0, tools_port=0)
serve(ports, lambda addresses: print(addresses.agent, flush=True), until_stdin_closes=True)
"""


@pytest.mark.anyio
async def test_every_reply_is_labelled_errors_too():
    async with sandbox() as (at, http):
        cases = [("GET", f"{url}/health", 200) for url in (at.agent, at.model, at.tools)] + [
            ("GET", f"{at.model}/v1/models", 200),
            ("GET", f"{at.model}/nowhere", 404),
            ("GET", f"{at.agent}/chat", 405),
            ("POST", f"{at.agent}/chat", 400),
            ("POST", f"{at.model}/v1/chat/completions", 400),
            ("POST", f"{at.tools}/refunds", 400),
        ]
        for method, url, status in cases:
            async with http.request(method, url) as response:
                assert response.status == status
                assert response.headers.getall("x-loadgen-simulated") == ["true"]


@pytest.mark.anyio
@pytest.mark.parametrize("stream", [False, True])
async def test_the_model_answers_over_a_socket(stream):
    reader, request = ChatReader(), body(user("Keep A-17"), stream=stream)
    async with sandbox() as (at, http):
        response = await http.post(f"{at.model}/v1/chat/completions", data=request)
        reader.start(response.status, response.content_type)
        reader.feed(await response.read(), 0)
    reply = reader.finish()
    assert (reply.error, reply.text, bool(reply.deltas)) == (None, "Noted: A-17.", stream)


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(BadInput, match=f"tools .* port {port} is taken"):
            serve(settings(tools_port=port), pytest.fail)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "stdin"])
def test_it_ends_quietly_on_a_signal_or_when_stdin_closes(ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", SERVE], cwd=root, text=True, **pipes) as child:
        try:
            assert httpx.get(
                f"{child.stdout.readline().strip()}/health", trust_env=False
            ).is_success
            if ending == "stdin":
                child.stdin.close()
            else:
                child.send_signal(ending)
            assert (child.wait(20), child.stderr.read()) == (0, "")
        finally:
            child.kill()
