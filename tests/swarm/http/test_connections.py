"""Client certificates and expiring tokens, held against the servers' own ledgers."""

import asyncio
import base64
import json
import secrets
import ssl
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
import trustme
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from tests.harness import ECHO_TASK, ROOT, finish, profile_for, run, start

STAGES = [{"name": "s", "users": 1, "tasks": 1}]
SECRET = "s3cret/with+signs"


class Guarded:
    """An issuer of tokens at /token, and an agent that wants one and repeats it."""

    def __init__(self, lasts_s, tokens=1000):
        self.lasts_s = lasts_s
        self.tokens = tokens
        self.expiry_s = {}
        self.statuses = Counter()

    async def handle(self, request):
        credentials = request.headers.get("authorization", "")
        if request.path == "/token":
            form = dict(await request.post())
            known = base64.b64decode(credentials[6:]) == b"me:s3cret%2Fwith%2Bsigns"
            if not known or len(self.expiry_s) == self.tokens:
                return web.json_response({"error": "invalid_client"}, status=400)
            assert form == {"grant_type": "client_credentials", "scope": "chat"}
            token = f"tok/{secrets.token_hex(900)}"
            self.expiry_s[token] = time.monotonic() + self.lasts_s
            return web.json_response({"access_token": token, "expires_in": str(self.lasts_s)})
        message = (await request.json())["message"]
        status = 200 if time.monotonic() < self.expiry_s.get(credentials[7:], 0) else 401
        self.statuses[status] += 1
        await asyncio.sleep(0.05)
        if message == "echo":
            return web.json_response({"error": f"you sent {credentials}"}, status=500)
        return web.json_response({"reply": message}, status=status)


def grant(url, secret=SECRET):
    return {
        "token_url": f"{url}/token",
        "client_id": "me",
        "client_secret": secret,
        "scope": "chat",
    }


@pytest.mark.slow
def test_tokens_that_expire_in_mid_run_fail_no_task_and_reach_no_file(tmp_path, serve):
    server = Guarded(lasts_s=3)
    url = serve(server.handle)
    profile = profile_for(url, [{"name": "s", "users": 20, "duration": "4s"}])
    profile["target"]["auth"] = grant(url)
    profile["tasks"] = [ECHO_TASK, {"name": "leak", "turns": [{"say": "echo"}]}]
    ran = run(tmp_path, profile)
    assert {(task["name"], task["outcome"], task.get("detail")) for task in ran.tasks} == {
        ("echo", "succeeded", None),
        ("leak", "errored", "HTTP 500: you sent Bearer [hidden]"),
    }
    assert server.statuses == {200: len(ran.tasks)}
    assert 3 <= len(server.expiry_s) < 20  # one each 1.5 s, and not one for each user
    written = ran.output + "".join(path.read_text() for path in ran.folder.iterdir())
    assert not [text for text in (SECRET, *server.expiry_s) if text[4:20] in written]


@pytest.mark.slow
def test_a_token_that_cannot_be_renewed_voids_the_run_and_blames_no_agent(tmp_path, serve):
    server = Guarded(lasts_s=3, tokens=1)
    url = serve(server.handle)
    profile = profile_for(url, [{"name": "s", "rate": 10, "duration": "4s"}])
    profile["target"]["auth"] = grant(url)
    ran = run(tmp_path, profile)
    assert ran.code == 3
    assert "could not be renewed: token_url answered HTTP 400: invalid_client" in ran.words
    assert {task["outcome"] for task in ran.tasks} <= {"succeeded", "dropped"}
    assert not server.statuses[401]

    refused = run(tmp_path, profile, out="again")
    assert refused.code == 2
    assert "auth: no token: token_url answered HTTP 400: invalid_client" in refused.words


# Equips a worker for each target, and sends to each URL as a user would.
DRIVER = """
import loadgen.swarm
import json, pathlib, sys, time
from loadgen.targets.core.requests import build_request
from loadgen.errors import BadInput, CallError
from loadgen.profile.load import Source, load
from loadgen.swarm.engine.worker_setup import set_up_target
from loadgen.swarm.http.client import Http
from loadgen.wire.core.body_reader import BodyReader

def send(options, url):
    reader = BodyReader()
    try:
        Http(options).send(build_request("GET", url, {}, None), reader, 20)
    except CallError as error:
        return error.kind
    if (reply := reader.finish()).error:
        time.sleep(1.5)
    return reply.text

def attempt(profile, urls):
    loaded = load(Source("p.yaml", json.dumps(profile), "."))
    try:
        _, options = set_up_target(loaded, pathlib.Path.cwd(), loaded.profile.target.ca)
    except BadInput as error:
        return str(error)
    return [send(options, url) for url in urls]

print(json.dumps([attempt(*case) for case in json.loads(sys.argv[1])]))
"""


def attempts(folder, cases):
    """For each target's settings and URLs: what each URL answered, or the refusal."""
    profiles = [profile_for(urls[0], STAGES) for _, urls in cases]
    for profile, (settings, _) in zip(profiles, cases, strict=True):
        profile["target"] |= settings
    given = json.dumps([(each, urls) for each, (_, urls) in zip(profiles, cases, strict=True)])
    command, env = [sys.executable, "-c", DRIVER], {"PYTHONPATH": str(ROOT)}
    return json.loads(finish(start(given, command=command, cwd=folder, env=env)).output)


@pytest.mark.slow
def test_a_commands_token_goes_to_the_target_alone_and_a_401_renews_it(tmp_path, serve):
    seen = []

    async def handle(request):
        seen.append(request.path)
        status = 401 if request.path == "/refuse" else 200
        return web.Response(text=request.headers.get("authorization", "none"), status=status)

    def printing(script):
        return {"auth": {"command": ["sh", "-c", script], "every": "1h"}}

    target, other = serve(handle), serve(handle)
    counted, failed, chatty, missing = attempts(
        tmp_path,
        [
            (printing("echo >> n; grep -c '' n"), [target, other, f"{target}/refuse", target]),
            (printing("echo log in first >&2; exit 1"), [target]),
            (printing("echo your token is abc"), [target]),
            ({"auth": {"command": ["./absent"], "every": "1h"}}, [target]),
        ],
    )
    assert counted == ["Bearer 1", "none", "Bearer 1", "Bearer 2"]
    assert seen.count("/refuse") == 1
    assert "sh exited with 1 (log in first)" in failed
    assert "more than the token alone" in chatty and "abc" not in chatty
    assert "./absent could not be run (No such file or directory)" in missing


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.connection.getpeercert()["subjectAltName"][0][1].encode())

    def log_message(self, *args):
        pass


@pytest.mark.slow
def test_both_transports_present_a_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("client.test")
    for name, pem in {
        "ca": authority.cert_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
        "both": client.private_key_and_cert_chain_pem,
        "other": authority.issue_cert("other.test").private_key_pem,
    }.items():
        pem.write_to_path(tmp_path / name)
    settings = [
        {"cert": "cert", "key": "key"},
        {"cert": "both", "http2": True},
        {},
        {"cert": "cert", "key": "other"},
        {"cert": "cert"},
        {"cert": "cert", "key": "absent"},
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), Greeter) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        try:
            results = attempts(tmp_path, [({"ca": "ca"} | each, [url]) for each in settings])
        finally:
            server.shutdown()
    tuned, stock, anonymous, mismatched, keyless, absent = results
    assert tuned == stock == ["client.test"]
    assert anonymous == ["connection"]
    assert "the key is another's" in mismatched
    assert "needs a certificate and key in PEM" in keyless
    assert "key: no such file" in absent


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"key": "k.pem"}, "add `cert`"),
        ({"auth": {"command": ["x"]}}, 'missing key "every"'),
        ({"auth": {"command": "x y", "every": "5m"}}, "expected a list"),
        ({"auth": {"token_url": "http://127.0.0.1:1", "client_id": "me"}}, '"client_secret"'),
        ({"auth": grant("http://127.0.0.1:1"), "headers": {"Authorization": "x"}}, "remove that"),
    ],
)
def test_half_given_credentials_are_refused(settings, words):
    profile = profile_for("http://127.0.0.1:1", STAGES)
    profile["target"] |= settings
    with pytest.raises(BadInput, match=words):
        load(Source("p.yaml", json.dumps(profile), "."))


class Issuer(Greeter):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": form["audience"][0]}).encode())


@pytest.mark.slow
def test_an_issuer_gets_the_audience_and_may_have_a_usual_certificate(tmp_path, serve, monkeypatch):
    async def handle(request):
        return web.Response(text=request.headers["authorization"])

    usual, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    usual.issue_cert("127.0.0.1").configure_cert(context)
    usual.cert_pem.write_to_path(tmp_path / "usual")
    trustme.CA().cert_pem.write_to_path(tmp_path / "private")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "usual"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        issuer = f"https://127.0.0.1:{server.server_port}"
        settings = {"ca": "private", "auth": grant(issuer) | {"audience": "orders"}}
        try:
            [answers] = attempts(tmp_path, [(settings, [serve(handle), issuer])])
        finally:
            server.shutdown()
    assert answers == ["Bearer orders", "unreachable"]  # other requests trust `ca` alone
