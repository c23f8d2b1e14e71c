"""Fetches one bearer token, by an OAuth client-credentials grant or from a command."""

import base64
import math
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote_plus

import msgspec

from loadgen.errors import CallError
from loadgen.profile.models.targets.connections import Auth
from loadgen.profile.secrets import Secrets
from loadgen.recording.digests import FORM
from loadgen.swarm.http.client import Http, HttpOptions
from loadgen.swarm.http.token_refresh import NoToken, Token
from loadgen.targets.core.requests import build_request
from loadgen.wire.core.body_reader import BodyReader

_TIMEOUT_S = 20.0


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


def fetch_token(auth: Auth, options: HttpOptions, folder: Path, secrets: Secrets) -> Token:
    """Fetch a token, and add it to the secrets to mask. Raises NoToken."""
    try:
        token = (
            _token_from_command(auth.command, folder)
            if auth.command
            else _token_from_grant(auth, options, secrets)
        )
    except NoToken as error:
        raise NoToken(secrets.excerpt(str(error))) from None
    if not re.fullmatch(r"[!#-~]+", token.value):
        raise NoToken("what came is empty, or is more than the token alone")
    secrets.add(token.value)
    return Token(token.value, min(token.lasts_s, auth.every or math.inf))


def _token_from_grant(auth: Auth, options: HttpOptions, secrets: Secrets) -> Token:
    # RFC 6749, 2.3.1: every issuer takes the client's credentials this way.
    pair = f"{quote_plus(auth.client_id or '')}:{quote_plus(auth.client_secret or '')}"
    basic = base64.b64encode(pair.encode()).decode()
    secrets.add(basic)
    form = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
    request = build_request(
        "POST",
        auth.token_url or "",
        {"authorization": f"Basic {basic}", "accept": "application/json", "content-type": FORM},
        {name: value for name, value in form.items() if value},
    )
    # A private target's issuer may be a public service, or be as private as the target.
    http, reader = Http(replace(options, usual_cas_too=True)), BodyReader()
    try:
        http.send(request, reader, _TIMEOUT_S)
    except CallError as error:
        raise NoToken(f"token_url did not answer ({error})") from None
    finally:
        http.close()
    reply = reader.finish()
    if reply.error:
        raise NoToken(f"token_url answered {reply.error}")
    try:
        grant = msgspec.json.decode(reply.text, type=_Grant, strict=False)  # "3599" is common
    except (ValueError, RecursionError):
        raise NoToken("token_url did not answer with JSON that has an access_token") from None
    if grant.expires_in is not None and not grant.expires_in > 0:
        raise NoToken("token_url gave a token that has expired")
    return Token(grant.access_token, grant.expires_in or math.inf)


def _token_from_command(command: list[str], folder: Path) -> Token:
    try:
        ran = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=folder if folder.is_dir() else None,  # a remote worker may have no such folder
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise NoToken(f"{command[0]} did not end within {_TIMEOUT_S:g} s") from None
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise NoToken(f"{command[0]} could not be run ({why})") from None
    if ran.returncode:
        said = ran.stderr.decode(errors="replace").strip().splitlines() or ["it said nothing"]
        raise NoToken(f"{command[0]} exited with {ran.returncode} ({said[-1]})")
    return Token(ran.stdout.decode(errors="replace").strip(), math.inf)
